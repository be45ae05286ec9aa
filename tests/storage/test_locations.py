"""A folder and S3 keep the same promises."""

import os
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from daybreak.errors import PermanentError, TransientError
from daybreak.storage.artifacts import checksums, copy_files, damaged_files
from daybreak.storage.location import ConflictError
from daybreak.storage.uris import locate


def test_a_file_exists_from_its_writing_to_its_deletion(store):
    file = store / "a b/é.txt"
    (store / "a b/é.txt2").write(b"")
    file.write(b"data")
    assert (file.exists(), file.read(), file.parent.exists()) == (True, b"data", False)

    file.delete()
    file.delete()

    assert not file.exists()
    for read in (file.read, file.open):
        with pytest.raises(FileNotFoundError):
            read()


def test_a_write_that_fails_leaves_the_old_content(store):
    (store / "file").write(b"old")

    with suppress(InterruptedError), (store / "file").create() as file:
        file.write(b"half")
        raise InterruptedError

    assert [entry.location.read() for entry in store.walk()] == [b"old"]


def test_reads_and_seeks_give_the_files_bytes(store):
    data = random.Random(0).randbytes(600_000)
    (store / "file").write(data)

    with (store / "file").open() as file:
        assert b"".join(file.read(1000) for _ in range(300)) == data[:300_000]
        assert (file.tell(), file.read()) == (300_000, data[300_000:])
        file.seek(-10, os.SEEK_END)
        assert file.read(99) == data[-10:]
        file.seek(5)
        assert file.read(200_000) == data[5:200_005]
        file.seek(290_000)
        assert file.read() == data[290_000:]


def test_a_range_is_what_a_slice_would_be(store):
    (store / "file").write(data := b"0123456789")

    for span in ((0, None), (2, 5), (4, None), (8, 99), (10, 12), (5, 5), (5, 2), (-3, None), (-99, None)):
        assert (store / "file").read_range(*span) == data[slice(*span)], span


def test_a_conditional_write_needs_the_current_tag(store):
    file = store / "pointer"
    file.write_if(b"one", None)
    tag = file.read_tagged()[1]
    file.write_if(b"two", tag)

    for target, stale in ((file, None), (file, tag), (store / "absent", tag)):
        with pytest.raises(ConflictError):
            target.write_if(b"three", stale)
    assert [entry.location.read() for entry in store.walk()] == [b"two"]


def test_one_of_many_racing_writes_to_a_folder_wins(tmp_path):
    file = locate(tmp_path / "pointer")

    def attempt(content):
        with suppress(ConflictError):
            file.write_if(content, None)
            return content

    with ThreadPoolExecutor(8) as pool:
        winners = list(filter(None, pool.map(attempt, [b"%d" % number for number in range(8)])))

    assert winners == [file.read()]


@pytest.mark.parametrize("store", ["folder", pytest.param("s3", marks=pytest.mark.slow)], indirect=True)
def test_a_listing_has_all_of_1001_files_and_none_of_a_longer_prefix(store):
    names = {f"day=1/part-{number}" for number in range(1001)}
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: (store / name).write_if(b"", None), [*names, "day=10/part-0"]))

    for entries in ((store / "day=1").walk(), store.glob("day=1")):
        assert {entry.location.relative_to(store) for entry in entries} == names


def test_a_copy_is_verified_by_content(store, tmp_path):
    source = locate(tmp_path / "model")
    for name in ("a", "b/c", "d"):
        (source / name).write(name.encode())
    expected = checksums(source)
    copy_files(source, store / "copy", list(expected))
    with (store / "copy").as_local_folder() as folder:
        assert checksums(locate(folder)) == expected

    (store / "copy/a").write(b"x")
    (store / "copy/d").delete()

    assert damaged_files(store / "copy", expected) == ["a", "d"]


def test_an_object_that_is_replaced_while_being_read_is_not_mixed(bucket):
    (bucket / "file").write(b"old")

    with (bucket / "file").open() as file:
        (bucket / "file").write(b"new")
        with pytest.raises(ConflictError):
            file.read()


def test_a_missing_bucket_is_an_error_and_not_a_missing_file():
    file = locate("s3://no-such-bucket/champion.json")

    for look in (file.exists, file.read, file.open):
        with pytest.raises(PermanentError, match=r"bucket .* does not exist"):
            look()


def test_a_path_through_a_file_and_an_unknown_scheme_are_explained(tmp_path):
    (tmp_path / "file").touch()

    with pytest.raises(PermanentError, match="Correct the path"):
        locate(tmp_path / "file/below").write(b"")
    with pytest.raises(PermanentError, match="give a path or an s3:// address"):
        locate("gs://bucket/logs")


def test_pruning_removes_only_folders_without_files(tmp_path):
    for name in ("kept/rows", "emptied/inner/.plan.json.lock"):
        locate(tmp_path / name).write(b"")
    locate(tmp_path).prune()

    assert [path.name for path in tmp_path.iterdir()] == ["kept"]


def test_a_full_disk_names_the_file_and_leaves_the_old_content(tmp_path):
    (file := locate(tmp_path / "a")).write(b"old")

    with pytest.raises(TransientError, match=f"no space left for {file}"), file.create():
        Path("/dev/full").write_bytes(b"new")

    assert (file.read(), len(list(tmp_path.iterdir()))) == (b"old", 1)
