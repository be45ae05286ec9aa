"""Joins and the user's SQL, in Spark."""
