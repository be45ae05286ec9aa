"""Stored holdouts, lineage and hashed features rest on these values. A failure here is never mended in the test."""

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from daybreak.hashing import GOLDEN, hash_text, mix, seeded, to_unit


def test_mix_gives_the_published_first_output_of_splitmix64():
    assert mix(np.array([GOLDEN], np.uint64)).tolist() == [0xE220A8397B1DCDAF]


def test_text_hashes_never_change():
    texts = pa.array(["", "7", "007", "é", "exactly8", "longer than sixteen bytes"])

    assert hash_text(texts).tolist() == [
        0,
        7004796942581083551,
        13841857662679090833,
        5991978166745739459,
        2678400571199311183,
        6805736360743082578,
    ]


def test_seeded_hashes_never_change():
    assert seeded(np.array([0, 1], np.uint64), 7, "holdout").tolist() == [4347566869687751248, 16659207526946913128]


def by_the_formula(data):
    def mixed(number):
        return int(mix(np.array([number % 2**64], np.uint64))[0])

    words = [int.from_bytes(data[at : at + 8], "little") for at in range(0, len(data), 8)]
    return mixed(len(data) + sum(mixed(word + number * GOLDEN) for number, word in enumerate(words, 1)))


@given(st.lists(st.none() | st.binary(max_size=40)), st.integers(0, 3))
def test_a_hash_follows_its_formula_whatever_its_neighbours(values, skipped):
    hashes = hash_text(pa.array(values, pa.binary())[skipped:])

    assert hashes.tolist() == [by_the_formula(value or b"") for value in values[skipped:]]


def test_consecutive_ids_spread_evenly_and_independently_for_each_seed():
    hashes = hash_text(pa.chunked_array([[str(number) for number in range(at, at + 10_000)] for at in (0, 10_000)]))

    first, second = (to_unit(seeded(hashes, seed, "holdout")) for seed in (0, 1))

    assert len(set(hashes)) == 20_000
    assert np.abs(np.histogram(first, 10, (0, 1))[0] - 2000).max() < 150
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03
    assert to_unit(np.array([2**64 - 1], np.uint64))[0] < 1
