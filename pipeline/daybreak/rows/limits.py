"""Limits on input, well above real use. Past them a file or row is refused before it can fill memory."""

MAX_RECORD_BYTES = 4 << 20
MAX_PACKED_BLOCK_BYTES = 64 << 20
"""Of a compressed block that is unpacked at once, as Avro's and Hadoop's are."""
MAX_COLUMNS = 10_000
MAX_NESTING = 32
MAX_LIST_ITEMS = 10_000
MAX_BLOCK_CELLS = 8_000_000
"""Rows times columns. Sparse records take far more room as a table than in their file, so their blocks end early."""
