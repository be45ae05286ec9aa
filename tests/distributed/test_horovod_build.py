import pytest

from daybreak.distributed.horovod_build import ensure_horovod


@pytest.mark.slow
def test_horovodrun_is_found_where_it_was_installed_whatever_the_path(tmp_path, monkeypatch):
    ensure_horovod()
    monkeypatch.setattr("sysconfig.get_path", lambda _: str(tmp_path))
    monkeypatch.setenv("PATH", ".venv/bin")
    monkeypatch.chdir(tmp_path)

    assert ensure_horovod().is_file()
