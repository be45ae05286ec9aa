import pyarrow as pa
import pytest

from daybreak.rows.ids import characters_in


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
def test_characters_are_found_in_every_chunk_and_not_outside_a_slice(kind):
    text = pa.array(["a.b", None, "", "c–d", "e,f"], kind)

    assert characters_in(text[1:4], ".,–") == {"–"}
    assert characters_in(pa.chunked_array([text[:1], text[:0], text[4:]]), ".,–") == {".", ","}
    assert characters_in(pa.nulls(2, kind), ".") == set()
