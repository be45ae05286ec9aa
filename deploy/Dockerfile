# Build from the repository's root, with --target:
#   airflow      Airflow without TensorFlow or Spark: the API server, DAG processor and triggerer
#   stages       the daybreak command: Spark's master and workers, training hosts, pods
#   stages-gpu   the same, with CUDA and NCCL
#   worker       where Airflow runs tasks: both environments, side by side. STAGES=stages-gpu makes it one for GPUs.
ARG STAGES=stages

FROM nvidia/cuda:12.8.1-devel-ubuntu22.04 AS cuda

FROM python:3.11-slim-bookworm AS base
RUN useradd --create-home --uid 1000 daybreak \
    && install --directory --owner daybreak /opt/airflow /opt/daybreak \
    && install --directory --owner daybreak --mode 700 /home/daybreak/airflow
ENV PIP_NO_CACHE_DIR=1 \
    AIRFLOW_HOME=/home/daybreak/airflow \
    AIRFLOW__CORE__DAGS_FOLDER=/opt/source/dags \
    AIRFLOW__CORE__LOAD_EXAMPLES=false \
    AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST='[{"name": "dags-folder", "classpath": "daybreak_airflow.ConfigBundle", "kwargs": {}}]'
WORKDIR /home/daybreak

FROM base AS airflow
COPY . /opt/source
USER daybreak
RUN /opt/source/deploy/install-airflow.sh /opt/airflow
ENV PATH=/opt/airflow/bin:$PATH

FROM base AS installed
# Java runs Spark; the compiler builds Horovod.
RUN apt-get update \
    && apt-get install -y --no-install-recommends default-jre-headless g++ make openssh-client procps \
    && rm -rf /var/lib/apt/lists/*
COPY . /opt/source
USER daybreak
ENV PATH=/opt/daybreak/bin:$PATH \
    PYSPARK_PYTHON=/opt/daybreak/bin/python
RUN python -m venv /opt/daybreak \
    && pip install --constraint /opt/source/requirements.txt "/opt/source[delta,iceberg]"

FROM installed AS stages
RUN daybreak setup

FROM installed AS stages-gpu
COPY --from=cuda /usr/local/cuda-12.8 /usr/local/cuda
# Kubernetes may mount the driver under /usr/local/nvidia, and leave it to the image to look there. CUDA's own
# libraries stay off the path: TensorFlow finds those that pip installs.
ENV PATH=$PATH:/usr/local/nvidia/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN pip install --constraint /opt/source/requirements.txt "tensorflow[and-cuda]" \
    && daybreak setup --gpu

FROM ${STAGES} AS worker
COPY --from=airflow --chown=daybreak /opt/airflow /opt/airflow
# Executors start `airflow` and `python`, which must be Airflow's. Its `daybreak` has no TensorFlow or Spark.
RUN rm /opt/airflow/bin/daybreak
ENV PATH=/opt/airflow/bin:$PATH \
    DAYBREAK_PYTHON=/opt/daybreak/bin/python
