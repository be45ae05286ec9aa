"""A list of shown items becomes one row for each."""

from collections import defaultdict

import numpy as np
import pytest

from daybreak.checks.totals import check_rejected
from daybreak.features.training_rows import TrainingRows
from daybreak.rows.column_types import ColumnType
from daybreak.spark import InlineCluster
from daybreak.split.reading import come_before, newest_fraction, read_range
from daybreak.split.row_ranges import row_ranges_of
from tests.ingest.converting import put, reasons, stored
from tests.runs import Project, day
from tests.support import converter_for

pytestmark = pytest.mark.slow

REQUESTS = 500
REQUEST = {"request": ColumnType(storage="text")}
KEYS = {
    "source": {
        "path": "logs/{day}/*.csv",
        "explode": {"item": {"column": "items", "separator": "|"}, "price": "prices"},
        "derive": {"half": "price / 2"},
    },
    "label": "array_contains(clicks, item)",
    "features": {"numeric": ["half"], "categorical": ["item"]},
}


@pytest.fixture(scope="module")
def project(tmp_path_factory, cluster):
    made, random = Project(tmp_path_factory.mktemp("explode"), **KEYS), np.random.default_rng(0)
    lines = ["request,items,prices,clicks", "first,a|b|07,[1 2.5 3],07|a", "none,,,", "uneven,a|b,[1],", "short,a"]
    for number in range(REQUESTS - 1):
        items = random.choice(list("abcdef"), 3, replace=False)
        lines.append(f"{number},{'|'.join(items)},[1 2 3],{'a' if random.random() < 0.8 else ''}")
    put(made.folder / f"logs/{day(1)}/part.csv", "\n".join(lines))
    made.clean = converter_for(made.config(), cluster).convert(day(1), strict=True)
    made.row_ranges = row_ranges_of(made.clean, made.work, is_fixed=False)
    return made


def test_each_item_is_a_row_labelled_by_the_clicked_list_and_every_row_is_counted(project):
    manifest, rows = project.clean.manifest, stored(project.clean)

    assert [(row["item"], row["half"], row["__label"]) for row in rows[:3]] == [
        ("a", 0.5, 1),
        ("b", 1.25, 0),
        ("07", 1.5, 1),
    ]
    assert dict(manifest.rows) == {"read": 3 * REQUESTS + 3, "kept": 3 * REQUESTS, "rejected": 2, "filtered": 1}
    assert dict(manifest.shaping) == {"logged": REQUESTS + 3, "unreadable": 2, "duplicates": 0, "empty_lists": 1}
    assert reasons(project.clean)[4] == "items, prices differ in length"
    assert manifest.duplicate_share == 0
    assert not check_rejected(manifest, "", limit=0.003).passed


def test_siblings_stay_on_one_side_of_the_holdout(project):
    cutoff = newest_fraction(InlineCluster(), project.work, project.row_ranges, project.config().holdout).cutoff
    sides = defaultdict(set)
    for row_range in project.row_ranges:
        rows = read_range(project.work, row_range, ["request"])
        for request, is_trained in zip(rows["request"].to_pylist(), come_before(rows, cutoff), strict=True):
            sides[request].add(bool(is_trained))

    assert sorted(map(tuple, sides.values())) == [(False,)] * 100 + [(True,)] * 400


def test_siblings_are_shuffled_and_sampled_one_by_one(project):
    sampled = TrainingRows(project.work, project.row_ranges, 3 * REQUESTS, seed=0, negative_rate=0.5)
    rows = [row for row_range in project.row_ranges for row in sampled.read(row_range, REQUEST).to_pylist()]
    _, sizes = np.unique([row["request"] for row in rows], return_counts=True)

    assert len({row["__key"] for row in rows}) == len(rows)
    assert np.mean(sizes == 3) < 0.3


def test_predict_scores_each_item_in_order_and_also_takes_one_item_a_row(project, cluster):
    version = project.run(1).version
    lists = put(project.folder / "lists.csv", "items,prices\nb|a,[1 2]\n,[]\nb|a,[1 2]\n")
    single = put(project.folder / "single.csv", "item,price\nb,1\na,2\n")

    scored, alone = (project.predictions(file, version=version, number=1) for file in (lists, single))

    low, high = alone["score"].to_pylist()
    assert low < high
    assert scored["line"].to_pylist() == [2, 2, 3, 4, 4]
    assert scored["score"].to_pylist() == pytest.approx([low, high, None, low, high])
    assert scored["reason"][2].as_py() == "items has no items"
