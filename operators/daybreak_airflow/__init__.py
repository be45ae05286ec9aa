"""Daybreak in Airflow: DAGs from a config, a sensor for the logs, and an operator for each stage.

Names load on first use: some of this package's modules run as small programs, which must not wait for Airflow's import.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from daybreak_airflow.bundle import ConfigBundle
    from daybreak_airflow.dag import retraining_dag
    from daybreak_airflow.discovery import dags_from_environment
    from daybreak_airflow.maintenance import cleanup_dag, decide_dag, rollback_dag
    from daybreak_airflow.sensor import LogsSensor
    from daybreak_airflow.stages import (
        CheckOperator,
        ConvertOperator,
        EncodeOperator,
        PromoteOperator,
        ShardOperator,
        TrainOperator,
        ValidateOperator,
    )

__all__ = [
    "CheckOperator",
    "ConfigBundle",
    "ConvertOperator",
    "EncodeOperator",
    "LogsSensor",
    "PromoteOperator",
    "ShardOperator",
    "TrainOperator",
    "ValidateOperator",
    "cleanup_dag",
    "dags_from_environment",
    "decide_dag",
    "retraining_dag",
    "rollback_dag",
]
_MODULES = {
    "ConfigBundle": "bundle",
    "LogsSensor": "sensor",
    "cleanup_dag": "maintenance",
    "dags_from_environment": "discovery",
    "decide_dag": "maintenance",
    "retraining_dag": "dag",
    "rollback_dag": "maintenance",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'stages')}"), name)
