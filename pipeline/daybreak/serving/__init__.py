"""Load a version from the registry, and score requests or files with it."""
