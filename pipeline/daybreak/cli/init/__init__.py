"""`daybreak init`: a commented config, inferred from the first rows of a log."""
