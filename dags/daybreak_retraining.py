"""Airflow DAGs for each config in DAYBREAK_CONFIGS."""

from daybreak_airflow import dags_from_environment

globals().update({f"dag:{dag_id}": dag for dag_id, dag in dags_from_environment().items()})
