import json
from contextlib import contextmanager
from datetime import date
from unittest import mock

import pytest

from daybreak.errors import PermanentError, TransientError
from daybreak.registry import decisions
from daybreak.registry.store import Registry
from daybreak.storage.artifacts import damaged_files
from daybreak.storage.uris import locate
from tests.registry.stores import promoted, trained


def test_the_pointer_has_its_documented_form(registry, tmp_path):
    (name,) = promoted(registry, tmp_path, 1)
    document = json.loads((registry.root / "champion.json").read())

    assert (document["format_version"], document["champion"]) == (1, name)
    assert (registry.root / document["saved_model"] / "saved_model.pb").read() == b"weights" + name.encode()


def test_a_lost_pointer_is_not_an_empty_registry(registry, tmp_path):
    assert registry.pointer().champion is None
    promoted(registry, tmp_path, 1)
    (registry.root / "champion.json").delete()

    with pytest.raises(PermanentError, match="has been lost"):
        registry.pointer()


def test_a_store_that_ignores_conditions_is_refused_at_promotion(registry):
    with (
        mock.patch.object(type(registry.root), "write_if", lambda file, data, _: file.write(data)),
        pytest.raises(PermanentError, match="ignores conditional writes"),
    ):
        decisions.promote(registry, "2026-03-01-abc", registry.pointer())

    assert registry.pointer().champion is None


def test_a_store_that_keeps_checksum_framing_gets_no_version_until_it_is_mended(registry, tmp_path):
    (version, source), create = trained(tmp_path, 1), type(registry.root).create

    @contextmanager
    def framed(location):
        with create(location) as file:
            yield file
            file.write(b"\r\n0\r\nx-amz-checksum-crc32:AAAAAA==\r\n")

    with mock.patch.object(type(registry.root), "create", framed), pytest.raises(TransientError, match="differs"):
        registry.store(version, source)
    assert not (registry.folder(version.version) / "version.json").exists()

    registry.store(version, source)
    assert not damaged_files(registry.folder(version.version), registry.version(version.version).files)


def test_storing_again_restores_a_file_that_was_damaged_since(registry, tmp_path):
    version, source = trained(tmp_path, 1)
    registry.store(version, source)
    (registry.folder(version.version) / "checkpoint/state").write(b"rot")
    registry.store(version, source)

    assert not damaged_files(registry.folder(version.version), version.files)


@pytest.mark.parametrize("registry", ["s3"], indirect=True)
def test_a_large_file_is_uploaded_in_parts(registry, tmp_path):
    version, source = trained(tmp_path, 1, content=bytes(9 << 20))
    registry.store(version, source)

    assert (registry.folder(version.version) / "checkpoint/state").read_tagged()[1].endswith('-2"')


def test_a_key_that_a_later_release_added_to_the_pointer_is_kept(tmp_path):
    registry, file = Registry(locate(tmp_path)), tmp_path / "champion.json"
    file.write_text(json.dumps({"format_version": 1, "later": 1, "history": [{"action": "unpin", "ticket": 7}]}))

    decisions.exclude(registry, date(2026, 3, 1), "")

    stored = json.loads(file.read_text())
    assert (stored["later"], stored["history"][0]["ticket"], stored["history"][1]["action"]) == (1, 7, "exclude")
