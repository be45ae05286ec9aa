import pytest

from daybreak.registry.store import Registry
from daybreak.storage.uris import locate


@pytest.fixture(params=["folder", "s3"])
def registry(request, tmp_path):
    return Registry(request.getfixturevalue("bucket") / "ads" if request.param == "s3" else locate(tmp_path / "ads"))
