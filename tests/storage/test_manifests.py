"""Manifests, and the probe of conditional writes."""

import pytest

from daybreak.errors import PermanentError
from daybreak.storage.manifests import Manifest, once, read_manifest, require_manifest
from daybreak.storage.probe import require_conditional_writes


class Note(Manifest):
    text: str


def test_work_is_done_once(store):
    first = once(store / "note.json", Note, lambda: Note(text="first"))

    assert once(store / "note.json", Note, lambda: pytest.fail("done again")) == first == Note(text="first")


def test_of_two_racing_runs_the_first_to_finish_stands(store):
    def overtaken():
        once(store / "note.json", Note, lambda: Note(text="quick"))
        return Note(text="slow")

    assert once(store / "note.json", Note, overtaken) == read_manifest(store / "note.json", Note) == Note(text="quick")


def test_an_absent_manifest_is_none_unless_it_is_required(store):
    assert read_manifest(store / "note.json", Note) is None
    with pytest.raises(PermanentError, match=r"note\.json is missing"):
        require_manifest(store / "note.json", Note)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"format_version": 2, "new": true}', "version 2.*Upgrade Daybreak"),
        *((content, "is damaged") for content in (b"", b"[]", b"\xff", b'{"text": "a"}', b'{"format_version": 1}')),
    ],
)
def test_a_newer_or_damaged_manifest_is_an_error(store, content, message):
    (store / "note.json").write(content)

    with pytest.raises(PermanentError, match=message):
        read_manifest(store / "note.json", Note)


def test_the_probe_passes_a_sound_store_and_leaves_no_file(store):
    require_conditional_writes(store)

    assert list(store.walk()) == []


@pytest.mark.parametrize("ignores_tags", [True, False], ids=["If-Match", "If-None-Match"])
def test_the_probe_refuses_a_store_that_ignores_a_condition(store, ignores_tags):
    class Careless(type(store)):
        def write_if(self, data, tag):
            return self.write(data) if bool(tag) == ignores_tags else super().write_if(data, tag)

    with pytest.raises(PermanentError, match="ignores conditional writes"):
        require_conditional_writes(Careless(store.uri))
