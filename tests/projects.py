"""Projects whose first days have been run, for tests to copy and change. They have the quick kind of model."""

import shutil

import numpy as np
import pyarrow as pa
import pytest

from daybreak.rows.metadata import with_column
from tests.runs import CONFIG, QUICK, ROWS, Project, logged


def with_two_days_run(folder, **keys):
    project = Project(folder, days=4, **keys)
    project.results = [project.run(1), project.run(2)]
    assert [result.status for result in project.results] == ["promoted", "promoted"]
    return project


def with_many_visitors(folder, days, **keys):
    """A project with its tables beside. The first day has thousands of visitors, and later ones have only a few."""
    features = CONFIG["features"] | {"categorical": ["user", "item", {"name": "visitor", "min_count": 1}]}
    lenient = {"check": {"ignore_features": "visitor"}, "gate": {"max_auc_loss": 0.1, "max_ne_loss": 0.2}}
    project = Project(folder, features=features, export={"tables": "beside"}, **lenient | keys)
    for number in range(1, days + 1):
        places = np.arange(ROWS)
        visitors = np.where((places < 0.7 * ROWS) & (number == 1), places, places % 20 + 30 * number)
        project.write(
            number, with_column(logged(number).rows, "visitor", pa.array(np.char.add("v", visitors.astype(str))))
        )
    return project


def copy_with_versions(project, folder):
    copy = Project(shutil.copytree(project.folder, folder / "project"))
    copy.versions = copy.registry.names()
    return copy


def copy_of(project, folder):
    copy = Project(shutil.copytree(project.folder, folder / "project"))
    copy.results = project.results
    copy.first, copy.second = (result.version for result in project.results)
    return copy


@pytest.fixture(scope="session")
def two_days(tmp_path_factory):
    """A project with four days of logs, of which the first two have been run."""
    return with_two_days_run(tmp_path_factory.mktemp("two-days"), model=QUICK)


@pytest.fixture(scope="session")
def two_network_days(tmp_path_factory):
    """The same, with a real network and its SavedModel."""
    return with_two_days_run(tmp_path_factory.mktemp("two-network-days"))


@pytest.fixture
def project(two_days, tmp_path):
    """A copy to change."""
    return copy_of(two_days, tmp_path)


@pytest.fixture(scope="session")
def third_day_judged(two_days, tmp_path_factory):
    project = copy_of(two_days, tmp_path_factory.mktemp("judged"))
    project.candidate = project.run(3, until="validate").version
    return project


@pytest.fixture
def judged(third_day_judged, tmp_path):
    """A copy to change, in which the third day's candidate has passed and is not yet stored."""
    copy = copy_of(third_day_judged, tmp_path)
    copy.candidate = third_day_judged.candidate
    return copy
