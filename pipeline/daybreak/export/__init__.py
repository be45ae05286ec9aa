"""Write a SavedModel and its signature, and score rows with one."""
