"""Projects whose first days have been run, for tests to copy and change."""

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


@pytest.fixture(scope="session")
def third_day_judged(two_days, tmp_path_factory):
    project = Project(shutil.copytree(two_days.folder, tmp_path_factory.mktemp("judged") / "project"))
    project.candidate = project.run(3, until="validate").version
    return project


@pytest.fixture
def judged(third_day_judged, two_days, tmp_path):
    """A copy to change, in which the third day's candidate has passed and is not yet stored."""
    copy = Project(shutil.copytree(third_day_judged.folder, tmp_path / "project"))
    copy.first, copy.second = (result.version for result in two_days.results)
    copy.candidate = third_day_judged.candidate
    return copy
