"""`init --join`."""

import pytest

from daybreak.errors import PermanentError
from tests.cli.init.drafting import Draft, as_csv, rows_with
from tests.ingest.converting import column, put

LOG = rows_with(viewer=lambda r, n, _: r.randrange(50), film=lambda r, n, _: r.randrange(100, 140))
VIEWERS = [{"": n, "viewer": n, "age": 20 + n % 40, "like_rate": n / 99} for n in range(60)]
FILMS = [{"id": n, "site": "xy"[n % 2], "studio": f"s{n % 3}"} for n in range(100, 139)]


def drafted(folder, **tables):
    joins = [put(folder / f"{name}.csv", text) for name, text in tables.items()]
    return Draft(folder, put(folder / "log.csv", as_csv(LOG)), joins=joins)


def three_tables(folder):
    studios = as_csv([{"id": f"s{n}", "staff": n + 0.5} for n in range(9)], header=False)
    return drafted(folder, viewers=as_csv(VIEWERS), films=as_csv(FILMS, delimiter=";"), studios=studios)


def test_keys_are_found_by_name_or_by_values_and_clashing_names_get_a_prefix(tmp_path):
    found = three_tables(tmp_path)

    assert [(join.keys, join.prefix) for join in found.config.source.joins] == [
        ({"viewer": "viewer"}, ""),
        ({"film": "id"}, "films_"),
        ({"films_studio": "c1"}, "studios_"),
    ]
    assert found.kinds == dict.fromkeys(["age", "like_rate", "studios_c2"], "numeric") | dict.fromkeys(
        ["site", "viewer", "film", "films_site", "films_studio"], "categorical"
    )


@pytest.mark.slow
def test_the_drafted_joins_run(tmp_path, cluster):
    clean = three_tables(tmp_path).convert(cluster)

    assert column(clean, "studios_c2") == [row["film"] % 3 + 0.5 if row["film"] < 139 else None for row in LOG]


@pytest.mark.parametrize("rows", [VIEWERS * 2, [{"viewer": "nobody", "age": 1.5}]], ids=["repeats", "strangers"])
def test_a_table_without_a_key_is_refused(tmp_path, rows):
    with pytest.raises(PermanentError, match=r"Cannot tell how .*viewers\.csv joins the log"):
        drafted(tmp_path, viewers=as_csv(rows))
