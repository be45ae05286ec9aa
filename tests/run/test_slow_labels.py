"""The daily loop where purchases are known three days after their impressions, and clicks at once."""

import shutil
from collections import Counter
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyarrow import csv

from daybreak.checks.day import Checker
from daybreak.checks.normal import Refusal
from daybreak.errors import PermanentError
from daybreak.ingest import convert
from daybreak.ingest.events.counts import StreamCounts
from daybreak.ingest.file_sample import tasks_of
from daybreak.registry import decisions
from daybreak.registry.pointer import Pointer
from daybreak.run.garbage_collection import collect_garbage
from daybreak.run.planning import PLAN_FILE, Run, ancestry
from daybreak.run.window import check_window
from daybreak.split.reading import read_range
from daybreak.storage.manifests import require_manifest
from tests.runs import NETWORK, QUICK, Project, day, logged
from tests.support import converter_for

ROWS = 2500
CLICK, BUY = {"label": "click"}, {"label": "bought", "given": "click"}
ORDERS = {"name": "bought", "path": "orders/{day}/*.csv", "key": "id", "within": "3d", "count_orphans": False}
KEYS = {
    "label": None,
    "tasks": {"click": CLICK, "buy": BUY},
    "source": {"path": "logs/{day}/*.csv", "timestamp": "ts", "events": [ORDERS]},
    "features": {"numeric": ["price"], "categorical": ["user", "item"]},
    "model": QUICK,
    "train": {"window_days": 2},
    "gate": {"max_auc_loss": "off", "max_ne_loss": "off", "min_positives": 5, "max_calibration_ratio": "off"},
}


@pytest.fixture
def without_spark(monkeypatch):
    """Match events by their key alone, in this process. These logs have none outside their window."""

    def matched(block, streams):
        for stream, _ in streams:
            keys = [str(key) for file in stream.found.files for key in csv.read_csv(file.location.uri)["id"]]
            block = block.append_column(stream.config.name, pc.is_in(block["id"], pa.array(keys, pa.string())))
        return block

    def run_plan(cluster, plan, writer, streams, done, *_):
        blocks = (block for task in tasks_of(cluster, plan.logs, done) for block in plan.parser.blocks(task))
        return [tally for block in blocks for tally in writer.write(matched(block, streams))]

    monkeypatch.setattr(convert, "run_plan", run_plan)
    monkeypatch.setattr(convert, "count_events", lambda *_: StreamCounts({}, 0, 0, None, has_orphans=False))


class Shop(Project):
    """It notes which labels each version has learnt, and was judged on."""

    def __init__(self, folder, **keys):
        super().__init__(folder, **KEYS | keys)
        self.bought, self.trained, self.judged = set(), {}, {}

    def deliver(self, number, share=0.4, offset=0, name="part.csv", rows=ROWS, buyers=None):
        """Write a day's impressions and their purchases. The stream is then complete up to the end of that day."""
        shown = logged(number, rows).rows
        ids, random = 100_000 * number + offset + np.arange(len(shown)), np.random.default_rng(number)
        self.write(number, shown.append_column("id", pa.array(ids)), name)
        buys, lags = (
            (np.asarray(shown["click"]) == 1) & (random.random(len(ids)) < share),
            random.integers(3, size=len(ids)),
        )
        buys &= np.asarray(pc.equal(shown["device"], buyers)) if buyers else True
        self.bought.update(ids[buys].tolist())
        for lag in range(3):
            chosen, folder = buys & (lags == lag), self.folder / f"orders/{day(number + lag)}"
            folder.mkdir(parents=True, exist_ok=True)
            times = np.asarray(shown["ts"].cast(pa.timestamp("ms", "UTC")))[chosen] + np.timedelta64(lag, "D")
            csv.write_csv(pa.table({"id": ids[chosen], "ts": times}), folder / f"{number}-{name}")
        (self.folder / f"orders/{day(number)}/_SUCCESS").touch()

    def run(self, number, *overrides, **options):
        result = super().run(number, *overrides, **options)
        if result.version:
            run = require_manifest(self.work / f"runs/{result.version[:-4]}" / PLAN_FILE, Run)
            self.trained[result.version] = self._labels(run, run.split.training)
            self.judged[result.version] = self._labels(run, run.holdout(None))
        return result

    def next_day(self, number, *overrides, **options):
        self.deliver(number, **options)
        return self.run(number, *overrides)

    def learnt(self):
        """Count how often the champion and its parents have learnt each task's label of each row."""
        line = ancestry(self.registry, self.registry.find(None))
        return Counter(label for version in line for label in self.trained[version.version])

    def _labels(self, run, ranges):
        columns = run.settings.meaning.columns
        rows = [row for each in ranges for row in read_range(self.work, each, ["id"]).to_pylist()]
        known = [(task, int(row["id"]), row[column]) for row in rows for task, column in columns.items()]
        assert all(value in (None, row in self.bought) for task, row, value in known if task == "buy")
        return [("click" if task == "score" else task, row) for task, row, value in known if value is not None]


def days_of(labels, task):
    return sorted({row // 100_000 for each, row in labels if each == task})


def rows_of(*numbers, rows=ROWS):
    return {100_000 * number + row for number in numbers for row in range(len(logged(number, rows).rows))}


@pytest.mark.usefixtures("without_spark")
def test_each_task_learns_each_row_once_through_bad_luck(tmp_path):
    shop = Shop(tmp_path, train={"window_days": 3})
    first = shop.next_day(1)
    assert first.status == "promoted"
    assert any(note.startswith("buy is not judged") for note in first.notes)
    shop.deliver(2)  # its run is missed
    assert shop.next_day(3, "gate.min_auc=0.99").status == "rejected"
    fourth = shop.next_day(4)
    assert (days_of(shop.learnt(), "click"), days_of(shop.learnt(), "buy")) == ([1, 2, 3, 4], [1])
    assert (days_of(shop.judged[fourth.version], "click"), days_of(shop.judged[fourth.version], "buy")) == ([4], [1])

    shutil.rmtree(tmp_path / "work")
    shop.deliver(2, offset=50_000, name="late.csv", rows=100)
    shop.next_day(5)
    decisions.rollback(shop.registry, None, keep_days=False, reason="")
    for number in (6, 7, 8, 9):
        last = shop.next_day(number, "gc.keep_days=1")
        assert last.status == "promoted", last.reasons
        collect_garbage(shop.config("gc.keep_days=1"), dry_run=False)

    learnt, settled = shop.learnt(), rows_of(1, 2, 3, 4) | {row + 50_000 for row in rows_of(2, rows=100)}
    assert max(learnt.values()) == 1
    assert {row for task, row in learnt if task == "buy"} - rows_of(6) == settled
    assert {row for task, row in learnt if task == "click"} >= settled
    assert days_of(learnt, "click") == [1, 2, 3, 4, 6, 7, 8, 9]
    before = shop.snapshot()
    assert shop.run(9, "gc.keep_days=1").version == last.version
    assert shop.snapshot().keys() == before.keys()


@pytest.mark.usefixtures("without_spark")
def test_a_slow_task_joins_a_running_model_and_can_become_the_main_one(tmp_path):
    plain = KEYS["source"] | {"events": []}
    shop = Shop(tmp_path, label="click", tasks={}, source=plain, train={"window_days": 1})
    for number in range(1, 5):
        before = shop.next_day(number)
    shop.path.unlink()
    Project(tmp_path, **KEYS | {"train": {"window_days": 1}})

    added = shop.next_day(5, "gate.accept_changes=true")

    assert (added.status, shop.registry.find(None).parent) == ("promoted", before.version)
    assert (days_of(shop.trained[added.version], "click"), days_of(shop.learnt(), "buy")) == ([4, 5], [1, 2])
    shop.path.unlink()
    Project(tmp_path, **KEYS | {"tasks": {"buy": BUY, "click": CLICK}, "train": {"window_days": 4}})
    for number in range(6, 10):
        shop.deliver(number)
    assert shop.config().logs.last_complete_day(datetime(2026, 3, 10, tzinfo=UTC)) == day(6)
    assert shop.run(6, "score=click").status == "promoted"
    learnt = shop.learnt()
    assert max(learnt.values()) == 1
    assert learnt.keys() >= {(task, row) for task in ("click", "buy") for row in rows_of(1, 2, 3, 4, 5)}


@pytest.mark.full
@pytest.mark.usefixtures("without_spark")
def test_bad_purchases_stop_no_clicks_and_a_change_that_lasts_needs_one_approval(tmp_path):
    shop, results = Shop(tmp_path), {}
    for number in range(1, 9):
        results[number] = shop.next_day(number, share=0.9 if number < 3 else 0.05)

    assert [results[number].status for number in (6, 7, 8)] == ["promoted", "promoted", "held"]
    assert any(note.startswith(f"For buy alone: {day(3)} is left out") for note in results[6].notes)
    assert days_of(shop.learnt(), "buy") == [1, 2]
    assert "buy: " in results[8].reasons[0]
    decisions.force(shop.registry, shop.registry.version(results[8].version), reason="")
    assert shop.next_day(9, share=0.05).status == "promoted"
    assert days_of(shop.learnt(), "buy") == [1, 2, 3, 4, 5, 6]
    assert max(shop.learnt().values()) == 1


@pytest.mark.usefixtures("without_spark")
def test_purchases_that_are_overdue_are_learnt_when_they_come(tmp_path):
    shop = Shop(tmp_path)
    for number in range(1, 5):
        shop.deliver(number)
    for number in (4, 5, 6):
        shutil.move(tmp_path / f"orders/{day(number)}", tmp_path / f"overdue/{day(number)}")

    result = shop.run(4)

    assert (result.status, days_of(shop.learnt(), "buy")) == ("promoted", [])
    assert any(note.startswith("For buy alone") and "not mature" in note for note in result.notes)
    shutil.copytree(tmp_path / "overdue", tmp_path / "orders", dirs_exist_ok=True)
    shop.next_day(5)
    assert days_of(shop.learnt(), "buy") == [1, 2]


@pytest.mark.full
@pytest.mark.usefixtures("without_spark")
def test_slow_labels_that_keep_spoiling_models_are_left_out(tmp_path):
    keys = {
        "features": {"categorical": ["device", "item"]},
        "train": {"window_days": 8},
        "gate": KEYS["gate"] | {"max_auc_loss": 0.02, "min_auc": "off", "max_ne": "off", "collapse_share": "off"},
        "check": dict.fromkeys(("max_label_reversal", "max_rate_jump", "max_positive_rate_ratio", "max_leak"), "off"),
    }
    shop = Shop(tmp_path, **keys)
    for number in range(1, 10):
        shop.deliver(
            number,
            rows=8000,
            **({"share": 1, "buyers": "laptop"} if number == 2 else {"share": 0.3, "buyers": "phone"}),
        )

    results = [shop.run(number) for number in (4, 6, 7, 8, 9)]

    assert [result.status for result in results] == ["promoted", "rejected", "rejected", "promoted", "promoted"]
    assert any(note.startswith(f"For buy alone: {day(2)} is left out") for note in results[-1].notes)
    assert 2 not in days_of(shop.learnt(), "buy")


@pytest.mark.usefixtures("without_spark")
@pytest.mark.parametrize("newest", [5, 6], ids=["alone", "with later ones"])
def test_slow_labels_that_spoilt_a_model_stay_out_though_no_later_ones_were_learnt(tmp_path, newest):
    shop = Shop(tmp_path)
    for number in range(1, newest + 1):
        shop.deliver(number)
    converter, config = converter_for(shop.config()), shop.config()

    def checked(number, before):
        earlier, today = [*map(day, range(1, number))], converter.convert(day(number), strict=True)
        return check_window(converter, Checker(config.check, config.logs, shop.work), earlier, today, Pointer(), before)

    first, _ = checked(5, None)
    spoilt = {day(2): Refusal(data_id=first.slow[-1].data_id, reason="It spoilt a model.")}
    window, _ = checked(newest, first.rulings.model_copy(update={"slow": {3: first.rulings.slow[3].refusing(spoilt)}}))

    assert [each.day for each in window.slow] == [day(1), day(3)][: newest - 4]
    assert sum("It spoilt a model" in note for note in window.notes) == 1
    assert window.rulings.refusal_of(day(2)) == spoilt[day(2)]


@pytest.mark.usefixtures("without_spark")
def test_rows_that_a_slow_task_learns_late_have_their_history(tmp_path):
    history = [{"name": "liking", "by": "item", "mean": "click", "days": 7}]
    shop = Shop(tmp_path, features={"categorical": ["user"], "history": history})
    for number in range(1, 5):
        shop.deliver(number)

    assert [shop.run(4).status, shop.next_day(5).status] == ["promoted"] * 2
    assert days_of(shop.learnt(), "buy") == [1, 2]


@pytest.mark.full
def test_spark_matches_the_slow_stream_only_for_the_day_that_is_due(tmp_path, cluster):
    shop = Shop(tmp_path, train={"window_days": 1})
    for number in range(1, 5):
        shop.deliver(number)

    result = shop.run(4, cluster=cluster)

    assert result.status == "promoted"
    assert {
        row for task, row in shop.trained[result.version] + shop.judged[result.version] if task == "buy"
    } == rows_of(1)


@pytest.mark.parametrize(
    ("keys", "delays", "waited"),
    [
        ({}, {"click": 0, "buy": 3}, 0),
        ({"weight": "IF(bought, 2, 1)"}, {"click": 0, "buy": 0}, 3),
        ({"weight": "IF(kind = 'bought', 2, 1)"}, {"click": 0, "buy": 3}, 0),
        ({"tasks": {"click": CLICK}}, {"click": 0}, 3),
        ({"tasks": {"buy": BUY, "click": CLICK}}, {"buy": 0, "click": 0}, 3),
        (
            {"tasks": {"click": CLICK, "buy": BUY, "spend": {"label": "price", "kind": "number", "given": "buy"}}},
            {"click": 0, "buy": 3, "spend": 3},
            0,
        ),
        ({"source": KEYS["source"] | {"derive": {"click": "NOT Bought"}}}, {"click": 0, "buy": 0}, 3),
    ],
)
def test_a_day_waits_for_every_stream_but_those_that_only_side_tasks_read(tmp_path, keys, delays, waited):
    logs = Shop(tmp_path, features={"categorical": ["user"]}, **keys).config().logs

    assert (logs.delays, logs.prompt.source.longest_window) == (delays, timedelta(waited))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"tasks": {"click": CLICK, "buy": {"label": "bought AND cost > 0"}}}, r"no column 'cost'.*tasks\.buy\.label"),
        (
            {
                "features": {
                    "categorical": ["user"],
                    "history": [{"name": "buys", "by": "user", "mean": "bought", "days": 7}],
                }
            },
            "history buys reads 'bought'",
        ),
    ],
)
def test_a_mistake_about_a_slow_label_is_refused_on_the_first_day(tmp_path, keys, message):
    shop = Shop(tmp_path, **keys)
    shop.deliver(1)

    with pytest.raises(PermanentError, match=message):
        converter_for(shop.config()).convert(day(1), strict=True)


@pytest.mark.full
@pytest.mark.usefixtures("without_spark")
def test_a_network_learns_and_is_judged_on_a_slow_task(tmp_path):
    shop = Shop(tmp_path, model=NETWORK, train={"window_days": 1, "workers": 1, "epochs": 2, "learning_rate": 0.02})
    for number in range(1, 5):
        shop.deliver(number)
    early, first, second = shop.run(3), shop.run(4), shop.next_day(5)

    assert (first.status, second.status) == ("promoted", "promoted"), second.reasons
    assert [any("buy has not yet learnt" in note for note in each.notes) for each in (early, first)] == [True, False]
    assert 0.5 < second.tasks["buy"].calibration < 2
    assert second.champion_tasks["buy"].auc > 0.5
