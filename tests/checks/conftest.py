import pytest

from tests.checks.logs import Project


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
