# Airflow, Postgres, MinIO and Spark on one machine. Choose --profile cpu or --profile gpu. See docs/deploy.md.
name: daybreak

x-s3: &s3
  AWS_ACCESS_KEY_ID: daybreak
  AWS_SECRET_ACCESS_KEY: ${MINIO_PASSWORD:?Choose one}
  AWS_ENDPOINT_URL: http://minio:9000
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

x-build: &build
  context: ..
  dockerfile: deploy/Dockerfile

x-airflow-environment: &airflow-environment
  <<: *s3
  DAYBREAK_CONFIGS: ${DAYBREAK_CONFIGS:-/project/daybreak.yaml}
  AIRFLOW__API__BASE_URL: http://127.0.0.1:8080
  AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
  AIRFLOW__CORE__PARALLELISM: 4
  AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg2://airflow:${POSTGRES_PASSWORD:?Choose one}@postgres/airflow

x-airflow: &airflow
  build: {<<: *build, target: airflow}
  init: true
  restart: unless-stopped
  environment: *airflow-environment
  volumes:
    - airflow:/home/daybreak/airflow
    - ${DAYBREAK_PROJECT:?Set it to the absolute path of the folder that holds your config}:/project:ro
  depends_on:
    migrate: {condition: service_completed_successfully}
    buckets: {condition: service_completed_successfully}

x-spark: &spark
  build: {<<: *build, target: stages}
  init: true
  restart: unless-stopped

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: airflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Choose one}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=airflow]
      interval: 5s
      retries: 24

  minio:
    image: ${MINIO_IMAGE:?Name an image of a MinIO from 2025 or later}
    command: server /data
    restart: unless-stopped
    environment:
      MINIO_ROOT_USER: daybreak
      MINIO_ROOT_PASSWORD: ${MINIO_PASSWORD:?Choose one}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    ports: [127.0.0.1:9000:9000]
    volumes: [minio:/data]

  buckets:
    build: {<<: *build, target: airflow}
    restart: on-failure:5
    environment: *s3
    command:
      - python
      - -c
      - |
        import boto3
        s3 = boto3.client("s3")
        for name in {"logs", "daybreak"} - {each["Name"] for each in s3.list_buckets()["Buckets"]}:
            s3.create_bucket(Bucket=name)
    depends_on: [minio]

  spark-master:
    <<: *spark
    command: spark-class org.apache.spark.deploy.master.Master --host spark-master

  spark-worker:
    <<: *spark
    command: spark-class org.apache.spark.deploy.worker.Worker --work-dir /tmp/spark spark://spark-master:7077
    environment: *s3
    scale: 2
    depends_on: [spark-master]

  # It also writes airflow.cfg, with random keys that the other services share.
  migrate:
    <<: *airflow
    restart: "no"
    environment:
      <<: *airflow-environment
      LOGIN: '{"admin": "${AIRFLOW_PASSWORD:?Choose one}"}'
    command: sh -c 'printenv LOGIN > airflow/simple_auth_manager_passwords.json.generated && airflow db migrate'
    depends_on:
      postgres: {condition: service_healthy}

  api-server:
    <<: *airflow
    command: airflow api-server
    ports: [127.0.0.1:8080:8080]

  dag-processor:
    <<: *airflow
    command: airflow dag-processor

  triggerer:
    <<: *airflow
    command: airflow triggerer --skip-serve-logs

  # Tasks run in the scheduler's container.
  scheduler:
    <<: *airflow
    profiles: [cpu]
    build: {<<: *build, target: worker}
    command: airflow scheduler --skip-serve-logs

  scheduler-gpu:
    <<: *airflow
    profiles: [gpu]
    build: {<<: *build, target: worker, args: {STAGES: stages-gpu}}
    command: airflow scheduler --skip-serve-logs
    shm_size: 2gb  # for NCCL
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

volumes:
  airflow:
  minio:
  postgres:
