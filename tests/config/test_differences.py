import pytest

from daybreak.config.differences import differences

JOINS = [{"path": "users.csv", "key": "user"}]


@pytest.mark.parametrize(
    ("before", "after", "lines"),
    [
        ({"label": "click", "train": None}, {"train": {}, "label": "click"}, []),
        ({}, {"train": {"epochs": 2}}, ["train.epochs: default -> 2"]),
        ({"model": {"top_mlp": [8, 1]}}, {"model": {"top_mlp": [4, 1]}}, ["model.top_mlp: [8, 1] -> [4, 1]"]),
        ({"features": {"numeric": ["a", "b"]}}, {"features": {"numeric": ["b", "c"]}}, ["features.numeric: +c -a"]),
        ({"features": {"numeric": "a"}}, {"features": {}}, ["features.numeric: a -> default"]),
        ({"joins": JOINS}, {"joins": [JOINS[0] | {"key": "id"}]}, ["joins.0.key: user -> id"]),
    ],
)
def test_each_changed_key_is_one_line(before, after, lines):
    assert [str(each) for each in differences(before, after)] == lines
