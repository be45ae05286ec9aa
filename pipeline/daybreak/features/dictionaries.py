"""Ids repeat, so they are counted and looked up by the entries of their files' dictionaries, and not row by row."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def entries_and_places(values: pa.Array | pa.ChunkedArray) -> tuple[pa.ChunkedArray, NDArray[np.int32]]:
    """Each value is the entry at its place; a missing one's is past the last. Entries may repeat, or be unused."""
    if not pa.types.is_dictionary(values.type):
        values = pa.chunked_array(values if isinstance(values, pa.ChunkedArray) else [values])
        values = values.cast(pa.large_string()).combine_chunks().dictionary_encode()
    chunks = values.chunks if isinstance(values, pa.ChunkedArray) else [values]
    entries = pa.chunked_array([chunk.dictionary for chunk in chunks], values.type.value_type).cast(pa.large_string())
    places, start = [np.zeros(0, np.int32)], 0
    for chunk in chunks:
        places.append(np.asarray(chunk.indices.fill_null(len(entries) - start)) + start)
        start += len(chunk.dictionary)
    return entries, np.concatenate(places)
