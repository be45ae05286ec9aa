"""Daybreak in Airflow: a DAG from a config, and an operator for each stage."""

from daybreak_airflow.dag import dags_from_environment, retraining_dag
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
    "ConvertOperator",
    "EncodeOperator",
    "PromoteOperator",
    "ShardOperator",
    "TrainOperator",
    "ValidateOperator",
    "dags_from_environment",
    "retraining_dag",
]
