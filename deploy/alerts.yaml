# Example Prometheus rules for the metrics that Daybreak sends through Airflow. See docs/airflow.md.
# Tasks send a figure once a run, and collectors soon forget it, so each rule looks back over a day.
groups:
  - name: daybreak
    rules:
      - alert: DaybreakFailing
        expr: max by (model) (last_over_time(airflow_daybreak_health[25h])) == 2
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.model }}: the last run failed, or the champion is too old. See its Models tab."

      - alert: DaybreakSilent
        expr: time() - max by (model) (max_over_time(airflow_daybreak_status_timestamp[7d])) > 30 * 3600
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.model }}: no run has ended for 30 hours. Its DAG may be paused, or the scheduler down."

      - alert: DaybreakNeedsAttention
        expr: max by (model) (last_over_time(airflow_daybreak_health[25h])) == 1
        for: 4h
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.model }}: a model is held or rejected, a day is bad, or the champion is pinned."

      - alert: DaybreakMiscalibrated
        expr: abs(max by (model) (last_over_time(airflow_daybreak_next_day_calibration[25h])) - 1) > 0.2
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.model }}: on the newest day, predictions were over 20% from the observed rate."
