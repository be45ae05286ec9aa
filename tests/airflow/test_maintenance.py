"""A rollback that is tried twice, in a real Airflow and with the real command."""

import sys

import pytest

from daybreak.registry.store import Registry
from tests.airflow.configs import config_in, stand_in
from tests.registry.stores import promoted

pytestmark = [pytest.mark.slow, pytest.mark.full]


@pytest.mark.parametrize(
    ("first_try", "state", "asset_events"),
    [("", "success", 1), ("env -u DAYBREAK_DECISION_ID", "failed", 0)],
    ids=["it went back and died", "someone else went back"],
)
def test_a_retry_never_goes_back_further_nor_claims_anothers_rollback(
    airflow, tmp_path, first_try, state, asset_events
):
    registry = Registry(config_in(tmp_path, airflow={"retries": 1, "retry_minutes": 0}).registry_location)
    _, second, _ = promoted(registry, tmp_path / "trained", 1, 2, 3)
    real, tried = f'{sys.executable} "$@"', tmp_path / "tried"
    python = stand_in(tmp_path, rollback=f"[ ! -e {tried} ] || exec {real}; touch {tried}; {first_try} {real}; exit 1")

    run = airflow.run_dag("test_rollback", {}, DAYBREAK_CONFIGS=tmp_path / "daybreak.yaml", DAYBREAK_PYTHON=python)

    assert (run["tasks"]["rollback"], run["asset_events"]) == ([state, 2], asset_events)
    assert registry.pointer().champion == second
