"""Reading the config file."""

import pytest

from daybreak.config.load import load_config
from daybreak.errors import PermanentError
from tests.support import write_config

SMALLEST = """\
name: ads
label: click
features:
  categorical: [usér]
source:
  path: logs/{day}/*.csv
"""


@pytest.fixture
def load(tmp_path):
    def save_and_load(text=SMALLEST, *overrides):
        (tmp_path / "ads.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(tmp_path / "ads.yaml", overrides)

    return save_and_load


def test_four_keys_are_enough_and_paths_start_at_the_config(load, tmp_path):
    config = load()

    assert (config.work_location.uri, config.registry_location.uri) == (
        f"{tmp_path}/work/ads",
        f"{tmp_path}/models/ads",
    )
    assert config.source.is_daily


def test_a_config_in_s3_has_its_relative_paths_there(bucket):
    (bucket / "team/ads.yaml").write((SMALLEST + "workdir: ../scratch\n").encode())

    assert load_config(f"{bucket}/team/ads.yaml").work_location == bucket / "scratch/ads"


@pytest.mark.parametrize(
    "content", [SMALLEST.encode("utf-8-sig"), SMALLEST.encode("utf-16"), SMALLEST.replace("\n", "\r\n")]
)
def test_a_config_saved_on_windows_reads_the_same(load, content):
    assert load(content) == load()


def test_names_keep_their_spelling_where_yaml_would_alter_it(load):
    names = ("007", "1.10", "no", "on", "12:30", "1_000", "2026-03-01", "NULL", "7", "1e3")

    source = load(SMALLEST + f"  columns: [{', '.join(names)}]\n  null_values: [null, NULL, -1, =]\n").source

    assert source.columns == names
    assert source.null_values == ("null", "NULL", "-1", "=")


def test_numbers_and_flags_take_their_usual_spellings(load):
    keys = "train: {learning_rate: 1e-3, batch_size: 4_096, warm_start: no}\nholdout: {fraction: 0.10}\n"

    config = load(SMALLEST + keys + "check: {max_drift: off}\n")

    assert (config.train.learning_rate, config.train.batch_size, config.train.warm_start) == (0.001, 4096, False)
    assert (config.holdout.fraction, config.check.max_drift) == (0.1, None)


def test_variables_are_read_from_the_environment_and_kept_out_of_lineage(load, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")

    config = load(SMALLEST + "  filter: a = '${TOKEN}$${TOKEN}'\nspark: {conf: {spark.secret: hunter2}}\n")

    assert config.source.filter == "a = 'hunter2${TOKEN}'"
    assert "hunter2" not in str(config.without_secrets())


def test_overrides_replace_keys_and_need_no_quotes(load):
    overrides = ["train.workers=3", "source.separator=|", "source.path={day}/*.gz", "holdout.days=7"]

    config = load(SMALLEST + "holdout: {fraction: 0.3}\n", *overrides, "spark.conf.spark.ui.enabled=true")

    assert (config.train.workers, config.source.separator, config.source.path) == (3, "|", "{day}/*.gz")
    assert (config.holdout.days, config.spark.conf) == (7, {"spark.ui.enabled": "true"})
    assert load(SMALLEST, "source.separator=#", "source.path={day}").source.separator == "#"


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        ("  timestmp: ts", "source: unknown key 'timestmp'. Did you mean 'timestamp'"),
        ("label: other", "line 7.*'label' is given twice"),
        ("\ttimestamp: ts", "line 7 is not valid YAML.*plain spaces"),
        ("  filter: ${UNSET_IN_TESTS}", "Export UNSET_IN_TESTS"),
        ("timezone: Paris", "'Paris' is not a time zone"),
        ("train: {workers: many}", "train.workers.*'many'"),
        ("  encoding: hex", "'hex' is not an encoding"),
        ("  separator: '\"'", "cannot separate fields"),
        ("  columns: [a, a]", "'a' is listed twice"),
        ("  joins: [{path: users.csv}]", "source.joins.0.key is required"),
        ("  joins: [{path: '{date}.csv', key: a}]", "{date} is not a placeholder"),
        ("  joins: [{path: '{day:%d/%H}', key: a}]", "Write {hour}"),
        ("workdir: &a [*a]", "contains itself"),
    ],
)
def test_a_fault_is_named_with_its_key_or_line(load, addition, message):
    with pytest.raises(PermanentError, match=message):
        load(f"{SMALLEST}{addition}\n")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a, b", "is not a config"),
        (SMALLEST.encode("latin-1"), "not YAML in UTF-8"),
        (SMALLEST.replace("ads", "my ads"), "Use A to Z"),
        (SMALLEST.replace("[usér]", "[]"), "there are none"),
        (SMALLEST.replace("usér", "click"), "both the label and a feature"),
        (SMALLEST.replace("usér", "a, a"), "'a' is listed twice"),
    ],
)
def test_a_config_that_cannot_work_says_why(load, content, message):
    with pytest.raises(PermanentError, match=message):
        load(content)


@pytest.mark.parametrize(("override", "message"), [("workers", "takes key=value"), ("label.x=1", "has no keys")])
def test_a_faulty_override_is_refused(load, override, message):
    with pytest.raises(PermanentError, match=message):
        load(SMALLEST, override)


def test_an_absent_config_points_to_init(tmp_path):
    with pytest.raises(PermanentError, match="daybreak init"):
        load_config(tmp_path / "absent.yaml")


@pytest.mark.parametrize("word", ["off", "Off", "false", "no"])
def test_off_switches_a_setting_off_in_quotes_too(tmp_path, word):
    keys = {"source": {"path": "log.csv"}, "label": "y", "features": {"numeric": ["x"]}}
    switches = {"gate": {"min_auc": word}, "check": {"max_drift": word}, "train": {"early_stopping": word}}

    config = write_config(tmp_path, **keys, **switches)

    assert config.gate.min_auc is config.check.max_drift is config.train.early_stopping is None
