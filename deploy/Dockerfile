# Airflow and Daybreak in one environment. Build from the repository's root.
FROM python:3.11-slim-bookworm

# Java runs Spark; the compiler builds Horovod.
RUN apt-get update \
    && apt-get install -y --no-install-recommends default-jre-headless g++ make procps \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 daybreak
USER daybreak
WORKDIR /home/daybreak
ENV PATH=/home/daybreak/venv/bin:$PATH \
    AIRFLOW_HOME=/home/daybreak/airflow \
    AIRFLOW__CORE__DAGS_FOLDER=/home/daybreak/source/dags \
    AIRFLOW__CORE__LOAD_EXAMPLES=false

COPY --chown=daybreak . source
RUN python -m venv venv \
    && pip install --no-cache-dir --constraint source/requirements.txt "./source[airflow]" \
    && daybreak setup \
    && mkdir --mode 700 airflow
