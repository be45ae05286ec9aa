import pytest
import yaml

from daybreak.config.load import load_config
from daybreak.config.tasks import TaskConfig, evaluate_score
from daybreak.errors import PermanentError

TASKS = {"click": {"label": "c"}, "buy": {"label": "b", "given": "click"}, "watch": {"label": "w", "kind": "number"}}


def load(tmp_path, *overrides, **keys):
    document = {"name": "a", "source": {"path": "log.csv"}, "features": {"numeric": ["x"]}} | keys
    (path := tmp_path / "daybreak.yaml").write_text(yaml.safe_dump(document, sort_keys=False))
    return load_config(path, overrides)


def test_a_label_is_the_short_form_of_one_task_and_tasks_keep_their_order(tmp_path):
    assert load(tmp_path, label="c").logs.tasks == {"score": TaskConfig(label="c")}
    assert list(load(tmp_path, tasks=TASKS).logs.tasks) == ["click", "buy", "watch"]


def test_the_score_is_arithmetic():
    assert evaluate_score("-(a + 3 * b) / 2\n + b ** 2", {"a": 1, "b": 3}) == 4


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("label=c", "label and tasks are both set"),
        ("tasks={}", "label is required"),
        ("tasks.like=liked", "tasks.like: .* Write {label: liked}"),
        ("tasks.score.label=s", "'score' cannot name"),
        ("tasks.long-view.label=s", "'long-view' cannot name"),
        ("tasks.Click.label=s", "differ only in case"),
        ("tasks.buy.given=clik", "not a task. Did you mean 'click'"),
        ("tasks.buy.given=watch", "which is a number"),
        ("tasks.click.given=buy", "click given buy given click is a circle"),
        ("tasks.watch.label=x", "'x' is both the label of watch and a feature"),
        ("score=click + wach", "'wach' is not a task. Did you mean 'watch'"),
        ("score=click +", "cannot be computed"),
        ("score=click > buy", "click > buy is not arithmetic"),
        ("score=click / 0", "division by zero"),
        ("score=3", "the same for all rows"),
        ("model.kind=gdmix", "gdmix learns one task, and there are 3: click, buy, watch"),
        ("model={experts: 2, top_mlp: [1]}", "first hidden layer"),
    ],
)
def test_a_mistake_is_refused_by_name(tmp_path, override, message):
    with pytest.raises(PermanentError, match=message):
        load(tmp_path, override, tasks=TASKS)
