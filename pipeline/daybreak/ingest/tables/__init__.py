"""Table formats, whose log says which of a folder's files are current, and which of their rows."""
