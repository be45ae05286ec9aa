"""Other shapes of stream, and the configs that cannot work."""

from datetime import date

import pytest

from daybreak.errors import PermanentError
from tests.ingest.converting import NoCluster, convert, put, stored

CLICKS = {"name": "clicked", "path": "clicks.csv", "key": "id", "within": "1h"}
USER = {"categorical": ["user"]}


@pytest.mark.slow
def test_one_file_of_many_days_may_hold_both_impressions_and_events(tmp_path, cluster):
    lines = [
        "VIEW|a|ann|01/03/2026 23:30",
        "VIEW|a|ann|01/03/2026 23:30",
        "VIEW|b|bob|01/03/2026 23:40",
        "VIEW|x|bob|soon",
        "CLICK|a|ann|02/03/2026 00:10",
        "CLICK|lost|cat|02/03/2026 00:20",
        "VIEW|b|bob|02/03/2026 09:00",
        "VIEW|c|cat|02/03/2026 10:00",
        "CLICK|c|cat|02/03/2026 11:01",
        "VIEW|d|dan|03/03/2026 02:00",
    ]
    put(tmp_path / "log", "\n".join(lines))
    source = {
        "columns": ["kind", "id", "user", "ts"],
        "timestamp": "ts",
        "timestamp_format": "%d/%m/%Y %H:%M",
        "dedupe": ["kind", "id"],
        "events": [CLICKS | {"path": "log", "filter": "kind = 'CLICK'"}],
        "filter": "kind = 'VIEW'",
    }
    keys = {"source": source, "label": "clicked", "features": USER}

    first = convert(tmp_path, cluster=cluster, **keys)
    second = convert(tmp_path, cluster=NoCluster(), day=date(2026, 3, 2), **keys)

    assert [(row["id"], row["clicked"]) for row in stored(first) + stored(second)] == [("a", 1), ("b", 0), ("c", 0)]
    assert dict(first.manifest.rows) == {"read": 4, "kept": 2, "rejected": 1, "filtered": 1}
    counts = second.manifest.streams["clicked"].counts
    assert (counts.events, counts.orphans, second.manifest.shaping.duplicates) == (3, 1, 1)


@pytest.mark.parametrize(
    ("source", "keys", "message"),
    [
        ({"events": [CLICKS | {"within": 60}]}, {}, "60 is not a length of time"),
        ({"events": [CLICKS | {"within": "0h"}]}, {}, "above zero"),
        ({"events": [CLICKS | {"timezone": "PST8"}]}, {}, "'PST8' is not a time zone"),
        ({"events": [CLICKS, CLICKS]}, {}, "the name 'clicked' is taken"),
        ({"events": [CLICKS | {"path": "log"}]}, {}, "each row would be its own event"),
        ({"timestamp": None}, {}, "Set source.timestamp"),
        ({"events": [CLICKS | {"name": "tags"}]}, {"label": "tags"}, "already have a column 'tags'"),
        ({"events": [CLICKS | {"key": "nope"}]}, {}, "log has no column 'nope'.*under source.events"),
        ({"events": [CLICKS | {"key": "user"}]}, {}, "clicks.csv has no column 'user'.*clicked in source.events"),
        ({"events": [CLICKS | {"filter": "amount > 0"}]}, {}, "clicks.csv has no column 'amount'"),
        ({"events": [CLICKS | {"timestamp": "local"}]}, {}, "first rows of clicked.*set timestamp_format"),
        ({"events": [CLICKS | {"timestamp": "digits"}]}, {}, "may be a date or an epoch time"),
        ({"derive": {"hit": "not clicked"}}, {"features": {"numeric": ["hit"]}}, "'hit' comes from an event"),
        ({"dedupe": ["nope"]}, {}, "no column 'nope'.*under source.dedupe"),
        ({"explode": {"tag": "nope"}}, {}, "no column 'nope'.*under source.explode"),
        ({"explode": {"tag": "tags"}}, {}, "Say what separates its items: tag: {column: tags"),
        ({"explode": {"ts": "user"}}, {}, "the holdout would part the items"),
    ],
)
def test_a_config_that_cannot_work_is_refused_before_spark_starts(tmp_path, source, keys, message):
    put(tmp_path / "clicks.csv", "id,ts,local,digits\na,2026-03-01T10:05:00,01/03/2026,20260301\n")
    source, keys = {"timestamp": "ts", "events": [CLICKS]} | source, {"label": "clicked", "features": USER} | keys

    with pytest.raises(PermanentError, match=message):
        convert(
            tmp_path, "id,ts,user,tags\na,2026-03-01T10:00:00,ann,p|q\n", cluster=NoCluster(), source=source, **keys
        )
