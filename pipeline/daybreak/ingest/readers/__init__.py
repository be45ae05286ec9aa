"""Bytes become columns. `formats` is the way in; each format's module has `inspect`, `split` and `read`."""
