import threading
import time

import numpy as np
import pyarrow as pa
import pytest

from daybreak.errors import PermanentError
from daybreak.features import examples
from daybreak.loading.batch import Examples, batch_of, join_batches
from daybreak.loading.loader import Loader, prefetched, reader_for
from daybreak.loading.readers import fetched_ahead
from daybreak.loading.shards import plan_shards
from daybreak.storage.location import DamagedError
from daybreak.storage.uris import locate
from tests.encoded import encoded
from tests.storage.relay import Cut

READERS = [("parquet", "arrow"), ("parquet", "petastorm"), ("tfrecord", "arrow")]
ROWS = 1011
LISTS = [[], ["7"], ["1", "2", "3"], None, ["1", None]]
COLUMNS = {
    "row": np.arange(float(ROWS)),
    "a price": [None if row % 3 else row / 7 for row in range(ROWS)],
    "id": [None if row % 11 == 0 else str(row % 300) for row in range(ROWS)],
    "tags": [LISTS[row % 5] for row in range(ROWS)],
    "shares": [LISTS[row % 5] and [row / 2] * len(LISTS[row % 5]) for row in range(ROWS)],
}
FEATURES = {
    "numeric": [{"name": "row", "transform": "none"}, "a price"],
    "categorical": ["id"],
    "multi_hot": [{"name": "tags", "weights": "shares"}],
}


@pytest.fixture(autouse=True)
def small_groups(monkeypatch):
    monkeypatch.setattr(examples, "GROUP_ROWS", 100)


def loader_for(work, form="parquet", reader="arrow", cache=None, batch_size=64):
    result = encoded(work, COLUMNS, FEATURES, form=form)
    plan = plan_shards([rows for file in result.encoding.files for rows in file.group_rows], 4, batch_size)
    read = reader_for(reader, result.schema if form == "tfrecord" else None)
    return Loader(plan, result.groups(cache), Examples(result.schema), read, seed=0, prefetch_bytes=5000)


def rows_by_step(loader, ranks, epoch=0):
    steps = zip(*(loader.batches(rank, ranks, epoch) for rank in range(ranks)), strict=True)
    return [sorted(join_batches(parts).dense[:, 0]) for parts in steps]


@pytest.mark.parametrize("store", ["disk", "s3"])
@pytest.mark.parametrize(("form", "reader"), READERS)
def test_every_reader_delivers_the_same_batches(tmp_path, bucket, store, form, reader):
    expected = join_batches(list(loader_for(locate(tmp_path)).batches(0, 1, 1)))
    found = join_batches(list(loader_for(bucket if store == "s3" else locate(tmp_path), form, reader).batches(0, 1, 1)))

    np.testing.assert_equal(found, expected)
    rows, (bag,) = found.dense[:, 0].astype(int), found.bags
    assert sorted(rows) == list(range(ROWS))
    assert np.diff(bag.offsets).tolist() == [[0, 1, 3, 0, 1][row % 5] for row in rows]
    assert bag.weights.tolist() == np.repeat(rows / 2, np.diff(bag.offsets)).tolist()


@pytest.mark.parametrize("batch_size", [2, 64, 5000])
def test_a_batch_is_the_same_on_any_number_of_ranks(tmp_path, batch_size):
    loader = loader_for(locate(tmp_path), batch_size=batch_size)

    assert rows_by_step(loader, 1) == rows_by_step(loader, 3) == rows_by_step(loader, 4)


def test_each_epoch_has_its_own_repeatable_order(tmp_path):
    loader = loader_for(locate(tmp_path))

    assert rows_by_step(loader, 1, epoch=0) != rows_by_step(loader, 1, epoch=1) == rows_by_step(loader, 2, epoch=1)


@pytest.mark.parametrize(("form", "reader"), READERS)
def test_with_a_cache_the_store_is_read_once_and_without_one_a_lost_file_is_named(tmp_path, bucket, form, reader):
    cached = loader_for(bucket, form, reader, cache=tmp_path)
    uncached, first = loader_for(bucket, form, reader), rows_by_step(cached, 1)
    for entry in list(bucket.walk()):
        entry.location.delete()

    assert rows_by_step(cached, 1) == first
    with pytest.raises(PermanentError, match=f"{form} is missing or damaged"):
        rows_by_step(uncached, 1)


@pytest.mark.parametrize(("form", "reader"), READERS)
def test_an_epoch_fetches_no_byte_twice_though_lanes_share_groups(bucket, relay, form, reader):
    loader = loader_for(bucket, form, reader)
    sizes = [entry.size for entry in bucket.walk() if "/examples/" in entry.location.uri]
    relay.requests.clear()

    assert sum(batch.size for batch in loader.batches(0, 1, 0)) == ROWS
    assert len(relay.requests) == len(loader.groups) + 2 * len(sizes) * (form == "parquet")
    # A Parquet file's last eight bytes are read again with its footer, and its first four not at all.
    assert sum(request.reply_bytes for request in relay.requests) == sum(sizes) + 4 * len(sizes) * (form == "parquet")


@pytest.mark.parametrize(("form", "reader"), READERS)
def test_groups_are_fetched_many_at_once_and_outlast_cut_replies(bucket, relay, form, reader):
    loader = loader_for(bucket, form, reader)
    expected, together, seen = rows_by_step(loader, 1), threading.Barrier(len(loader.groups), timeout=60), set()

    def hold_and_cut(request):
        """Answer the first request for a group only when all of them have come, and then badly."""
        start, _, end = request.headers["Range"].removeprefix("bytes=").partition("-")
        if start and end not in seen:
            seen.add(end)
            together.wait()
            return Cut(50)
        return None

    relay.decide = hold_and_cut
    assert rows_by_step(loader, 1) == expected
    assert (len(seen), together.broken) == (11, False)


def test_no_more_than_sixteen_groups_are_fetched_ahead():
    started = []
    arriving = fetched_ahead(lambda group: started.append(group) or group, range(100))

    for used, group in enumerate(arriving):
        assert (group, len(started) <= used + 16) == (used, True)


@pytest.mark.parametrize("kept", [slice(0), slice(-9), slice(500, None)], ids=["empty", "no end", "no start"])
def test_a_damaged_file_of_examples_is_named(tmp_path, kept):
    loader = loader_for(locate(tmp_path))
    (file := loader.groups[0].source).write(file.read()[kept])

    with pytest.raises(DamagedError, match=f"{file} is missing or damaged"):
        rows_by_step(loader, 1)


def test_plain_tf_data_reads_the_tfrecords(tmp_path):
    import tensorflow as tf

    parquet, records = (encoded(locate(tmp_path), COLUMNS, FEATURES, form=form) for form in ("parquet", "tfrecord"))
    dataset = tf.data.TFRecordDataset(records.groups()[0].fetch().uri)
    parsed = [tf.train.Example.FromString(record).features.feature for record in dataset.as_numpy_iterator()]

    assert [list(row["tags"].int64_list.value) for row in parsed] == parquet.table()["tags"].to_pylist()
    assert [row["row"].float_list.value[0] for row in parsed] == parquet.table()["row"].to_pylist()


def test_reading_ahead_of_a_slow_consumer_is_bounded_in_bytes_and_ends_with_it(tmp_path):
    result = encoded(locate(tmp_path), COLUMNS, FEATURES)
    batch, read, ended = batch_of(pa.concat_tables([result.table()]), result.schema), [], threading.Event()

    def endless():
        try:
            while True:
                read.append(batch)
                yield batch
        finally:
            ended.set()

    batches = prefetched(endless(), max_bytes=3 * batch.nbytes)
    for used in range(1, 21):
        next(batches)
        time.sleep(0.005)
        assert len(read) - used <= 3
    batches.close()
    del batches
    assert ended.wait(10)
