from collections import Counter

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from daybreak.features.vocabulary import count_values, entries_and_places
from tests.encoded import DAY

FILES = st.lists(st.lists(st.none() | st.sampled_from(["a", "b", "007", "é"]), max_size=6), max_size=4)


def column_of(files, as_dictionaries):
    """Each file has its own dictionary, with an entry that only a row before the cutoff had."""
    chunks = [pa.array(["cut off", *values], pa.string()) for values in files]
    if as_dictionaries:
        kind = pa.dictionary(pa.int32(), pa.string())
        return pa.chunked_array([chunk.dictionary_encode()[1:] for chunk in chunks], kind)
    return pa.chunked_array([chunk[1:] for chunk in chunks], pa.string())


@given(FILES, st.booleans())
def test_entries_and_places_give_back_the_values(files, as_dictionaries):
    entries, places = entries_and_places(column_of(files, as_dictionaries))

    assert [[*entries.to_pylist(), None][place] for place in places] == [value for each in files for value in each]


@given(FILES, st.booleans())
def test_each_value_is_counted_once_over_all_files(files, as_dictionaries):
    counts = count_values(column_of(files, as_dictionaries), DAY)

    expected = Counter(value for each in files for value in each if value)
    assert sorted((row["value"], row["count"]) for row in counts.to_pylist()) == sorted(expected.items())
