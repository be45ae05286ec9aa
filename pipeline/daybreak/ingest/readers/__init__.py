"""One module for each format of source file. Each has `inspect`, `split` and `read`."""
