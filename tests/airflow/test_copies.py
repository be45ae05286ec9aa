import pytest

from daybreak.errors import PermanentError
from daybreak_airflow.copies import Copy
from tests.airflow.configs import config_in


@pytest.fixture
def remote(bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path))
    config_in(tmp_path, name="ads")
    (location := bucket / "ads.yaml").write((tmp_path / "daybreak.yaml").read_bytes())
    return location


def test_a_copy_changes_only_when_it_is_renewed(remote):
    copy = Copy(remote.uri)
    with pytest.raises(PermanentError, match="has not been fetched"):
        copy.load()

    copy.renew()
    remote.write(b"name: ads\nlable: click\n")
    assert (copy.load().name, copy.is_fresh) == ("ads", True)

    copy.renew()
    with pytest.raises(PermanentError, match=f"{remote} needs correcting"):
        copy.load()
    assert not copy.is_fresh


def test_a_copy_outlives_a_store_that_fails_and_not_its_config(remote, monkeypatch):
    copy = Copy(remote.uri)
    copy.renew()

    with monkeypatch.context() as broken:
        broken.setenv("AWS_PROFILE", "absent")
        copy.renew()
    assert copy.load().name == "ads"

    remote.delete()
    copy.renew()
    with pytest.raises(PermanentError, match=f"There is no config at {remote}"):
        copy.load()
