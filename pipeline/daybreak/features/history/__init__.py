"""Features made from earlier rows: what is kept of each day, and the values that rows and callers get from it."""
