"""Made-up logs as warehouses and streams write them. Each folder of `cases` has a config and the right values."""

import json
import shutil
from datetime import date, datetime
from pathlib import Path

import pytest

from daybreak.config.load import load_config
from daybreak.errors import PermanentError
from tests.ingest.converting import stored
from tests.support import converter_for

CASES = Path(__file__).with_name("cases")
NAMES = sorted(case.name for case in CASES.iterdir())


def with_sql_as_slow(name):
    has_sql = "derive" in (CASES / name / "daybreak.yaml").read_text()
    return pytest.param(name, marks=[pytest.mark.slow] if has_sql else [])


def plain(value):
    return value.isoformat() if isinstance(value, datetime) else None if value == [] else value


@pytest.mark.parametrize("name", [with_sql_as_slow(name) for name in NAMES])
def test_a_log_gives_its_right_values(tmp_path, request, name):
    case = Path(shutil.copytree(CASES / name, tmp_path / "case"))
    expected, config = json.loads((case / "expected.json").read_text()), load_config(case / "daybreak.yaml")
    converter = converter_for(config, request.getfixturevalue("cluster") if config.source.derive else None)
    if "refused" in expected:
        with pytest.raises(PermanentError, match=expected["refused"]):
            converter.convert(date.fromisoformat(expected["day"]), strict=True)
        return

    clean = converter.convert(date.fromisoformat(expected["day"]), strict=True)

    counts, rows = clean.manifest.rows, sorted(stored(clean), key=lambda row: row["n"])
    assert (counts.kept, counts.rejected, counts.filtered) == (expected["kept"], expected.get("rejected", 0), 0)
    for column, values in expected["columns"].items():
        assert [plain(row[column]) for row in rows] == list(map(plain, values)), column
