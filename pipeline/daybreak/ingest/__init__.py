"""Raw logs become clean Parquet, and each day's data is checked."""
