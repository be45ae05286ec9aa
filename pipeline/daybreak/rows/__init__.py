"""Column names, types and values: what ingest, features and serving share."""
