import shutil

import pytest

from tests.runs import Project


@pytest.fixture(scope="session")
def two_days(tmp_path_factory):
    """A project with four days of logs, of which the first two have been run."""
    project = Project(tmp_path_factory.mktemp("two-days"), days=4)
    project.results = [project.run(1), project.run(2)]
    assert [result.status for result in project.results] == ["promoted", "promoted"]
    return project


@pytest.fixture
def project(two_days, tmp_path):
    """A copy to change."""
    copy = Project(shutil.copytree(two_days.folder, tmp_path / "project"))
    copy.first, copy.second = (result.version for result in two_days.results)
    return copy
