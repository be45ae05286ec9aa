"""A vocabulary that is stored as a chain is the one that a single file would hold."""

from datetime import timedelta

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from daybreak.config.features import CategoricalFeature
from daybreak.features.mapped_vocabulary import MappedVocabulary
from daybreak.features.schema import Input, Schema
from daybreak.features.vocabulary import (
    COUNTS,
    count_values,
    extend_vocabulary,
    new_values,
    open_lookups,
    read_vocabulary,
    write_vocabulary,
)
from daybreak.storage.uris import locate
from tests.encoded import DAY

VALUES = [*"abcdefghijklmnop", "7.0", "7", "é", "a" * 20]
FEATURE = CategoricalFeature(name="id", min_count=2, max_size=12, max_age_days=2)


def stored(versions, days, suffixes):
    """Extend a vocabulary day by day, and yield each day's file."""
    before = None
    for number, (values, suffix) in enumerate(zip(days, suffixes, strict=False)):
        day, file = DAY + timedelta(number), versions / f"{number}/features/id{suffix}"
        inherited = read_vocabulary(before) if before else COUNTS.empty_table()
        counts = count_values(pa.array(values, pa.string()), day)
        write_vocabulary(file, extend_vocabulary(inherited, counts, FEATURE, day), before)
        yield (before := file)


def seen_in(file):
    schema = Schema(inputs=(Input(name="id", kind="categorical", rows=99, vocabulary=file.name),))
    rows = open_lookups(schema, file.parent)[file.name](pa.chunked_array([[*VALUES, "never"]], pa.large_string()))
    new = sorted(value for batch in new_values(file, 3) for value in batch["value"].to_pylist())
    return read_vocabulary(file).sort_by("value").to_pylist(), rows.tolist(), new


@given(
    st.lists(st.lists(st.sampled_from(VALUES), min_size=1, max_size=8), max_size=6),
    st.lists(st.sampled_from([".json"] * 5 + [".parquet"]), min_size=7, max_size=7),
    st.booleans(),
)
def test_counts_rows_and_lookups_are_the_same_in_either_form_though_hashes_collide(
    tmp_path_factory, monkeypatch, days, suffixes, collides
):
    folder, days = locate(tmp_path_factory.mktemp("vocabulary")), [VALUES[:17] * 2, *days]
    with monkeypatch.context() as patched:
        if collides:
            patched.setattr(
                "daybreak.features.mapped_vocabulary.hash_text", lambda each: np.zeros(len(each), np.uint64)
            )
        whole, chained = stored(folder / "a", days, [".parquet"] * 7), stored(folder / "versions", days, suffixes)

        assert list(map(seen_in, chained)) == list(map(seen_in, whole))


def test_a_day_stores_the_values_that_it_saw_and_those_that_it_forgets(tmp_path):
    many = [f"id {number}" for number in range(50)]
    files = list(stored(locate(tmp_path), [[*many, "rare"], many[:2], many, many[:1]], [".json"] * 4))

    assert [[link.entries for link in MappedVocabulary(file).links] for file in files] == [[51], [51, 2], [51], [51, 2]]
    assert "rare" not in read_vocabulary(files[-1])["value"].to_pylist()
