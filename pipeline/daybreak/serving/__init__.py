"""Load a version from the registry, score requests or files with it, and hand it to other systems."""
