# Airflow with Daybreak on one machine. See docs/airflow.md.
name: daybreak

x-airflow: &airflow
  image: daybreak-airflow
  pull_policy: never
  init: true
  environment:
    DAYBREAK_CONFIGS: ${DAYBREAK_CONFIGS:-/project/daybreak.yaml}
    AIRFLOW__API__BASE_URL: http://127.0.0.1:8080
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
    AIRFLOW__CORE__PARALLELISM: 4
    SPARK_LOCAL_IP: 127.0.0.1
    # Passed on where they are set.
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
    AWS_SESSION_TOKEN:
    AWS_DEFAULT_REGION:
    AWS_ENDPOINT_URL:
  volumes:
    - airflow:/home/daybreak/airflow
    - ${DAYBREAK_PROJECT:?Set it to the absolute path of the folder that holds your config}:/project

x-service: &service
  <<: *airflow
  restart: unless-stopped
  depends_on:
    migrate:
      condition: service_completed_successfully

services:
  # Also writes airflow.cfg, with random keys that the other services share.
  migrate:
    <<: *airflow
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: airflow db migrate
  api-server:
    <<: *service
    command: airflow api-server
    ports:
      - 127.0.0.1:8080:8080
  dag-processor:
    <<: *service
    command: airflow dag-processor
  # Tasks run in this container.
  scheduler:
    <<: *service
    command: airflow scheduler --skip-serve-logs

volumes:
  airflow:
