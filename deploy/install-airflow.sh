#!/bin/sh
# Make a virtual environment with Airflow and Daybreak's operators, and without TensorFlow or Spark.
set -eu
venv="${1:?Give the folder of the new environment}"
source="$(cd "$(dirname "$0")/.." && pwd)"

python3 -m venv "$venv"
"$venv/bin/pip" install --constraint "$source/requirements.txt" --requirement "$source/deploy/airflow-requirements.txt"
"$venv/bin/pip" install --no-deps "$source"
