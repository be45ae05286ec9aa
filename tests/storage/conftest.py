import pytest

from daybreak.storage.uris import locate


@pytest.fixture(params=["folder", "s3"])
def store(request, tmp_path):
    return request.getfixturevalue("bucket") if request.param == "s3" else locate(tmp_path / "store")
