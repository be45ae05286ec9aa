"""Figures for Airflow's own metrics, which it sends to StatsD or OpenTelemetry."""

import time
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from airflow.sdk.observability import stats

from daybreak.run.status import ModelStatus, severity


def send_status(now: ModelStatus) -> None:
    figures = {
        "health": severity(now.health),
        "champion_age_days": now.champion_age_days,
        "waiting": int(bool(now.waiting)),
        "status_timestamp": round(time.time()),
    }
    _gauges(now.name, "", figures)
    _gauges(now.name, "champion_", dict(now.metrics or {}))
    _task_gauges(now.name, "champion_", now.tasks)
    for newest in now.next_day[-1:]:
        _gauges(now.name, "next_day_", dict(newest.metrics))
        _task_gauges(now.name, "next_day_", newest.tasks)


def send_stage(model: str, stage: str, taken: timedelta, result: Mapping[str, Any]) -> None:
    stats.timing("daybreak.stage_duration", taken, tags={"model": model, "stage": stage})
    stats.timing(f"daybreak.by_model.{_segment(model)}.stage_duration.{stage}", taken)
    if stage == "convert":
        _gauges(model, "rows_", result.get("rows", {}))
    if stage == "encode":
        _gauges(model, "rows_", {key: result.get(key) for key in ("trained", "holdout")})
    if stage == "validate":
        _gauges(model, "candidate_", result.get("metrics") or {})
        _task_gauges(model, "candidate_", result.get("tasks") or {})


def _task_gauges(model: str, prefix: str, tasks: Mapping[str, Any]) -> None:
    for task, figures in tasks.items():
        _gauges(model, f"task_{prefix}", dict(figures), task=task)


def _gauges(model: str, prefix: str, figures: Mapping[str, float | None], **tags: str) -> None:
    """Send each figure twice, as Airflow does: with tags, and with those in its name for StatsD without tags."""
    for name, value in figures.items():
        if value is not None:
            stats.gauge(f"daybreak.{prefix}{name}", value, tags={"model": model, **tags})
            stats.gauge(".".join(["daybreak.by_model", _segment(model), prefix + name, *tags.values()]), value)


def _segment(model: str) -> str:
    return model.replace(".", "_")
