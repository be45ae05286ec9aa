import gzip
from datetime import date

import pytest

from tests.ingest.converting import NoCluster, column, convert, put

pytestmark = pytest.mark.slow
HEADER = "id,ts,user,price,click\n"
FIRST = HEADER + "1,2026-03-01T23:58:00,ann,1,0\n2,2026-03-01T23:59:00,bob,1,1\n"
SECOND = HEADER + "2,2026-03-01T23:59:00,bob,1,1\n1,2026-03-02T00:01:00,cat,1,0\n3,2026-03-02T00:02:00,dan,1,0\n"


def second_day(folder, cluster, timestamp="ts"):
    source = {"path": "{day}/*", "dedupe": "id", "timestamp": timestamp}
    return convert(folder, cluster=cluster, day=date(2026, 3, 2), source=source)


@pytest.mark.parametrize("timestamp", ["ts", pytest.param(None, marks=pytest.mark.full)])
def test_a_row_delivered_again_the_next_day_is_dropped_and_an_id_used_again_is_not(tmp_path, cluster, timestamp):
    before = put(tmp_path / "2026-03-01/log.csv", FIRST)
    put(tmp_path / "2026-03-02/log.csv", SECOND)
    clean = second_day(tmp_path, cluster, timestamp)
    before.unlink()

    assert (column(clean, "user"), clean.manifest.shaping.duplicates) == (["cat", "dan"], 1)
    assert second_day(tmp_path, NoCluster(), timestamp) == clean


@pytest.mark.full
def test_a_broken_day_before_stops_nothing_and_counts_once_it_is_whole(tmp_path, cluster):
    padding = "".join(f"x{number},2026-03-01T01:00:00,eve,1,0\n" for number in range(100_000))
    put(tmp_path / "2026-03-01/log.csv.gz", gzip.compress((HEADER + padding).encode())[:-100])
    put(tmp_path / "2026-03-02/log.csv", SECOND)
    assert second_day(tmp_path, cluster).manifest.rows.kept == 3

    put(tmp_path / "2026-03-01/log.csv.gz", gzip.compress(FIRST.encode()))
    assert second_day(tmp_path, cluster).manifest.rows.kept == 2
