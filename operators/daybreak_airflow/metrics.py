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
    _gauges(now.name, "next_day_", dict(now.next_day[-1].metrics) if now.next_day else {})


def send_stage(model: str, stage: str, taken: timedelta, result: Mapping[str, Any]) -> None:
    stats.timing("daybreak.stage_duration", taken, tags={"model": model, "stage": stage})
    stats.timing(f"daybreak.by_model.{_segment(model)}.stage_duration.{stage}", taken)
    if stage == "convert":
        _gauges(model, "rows_", result.get("rows", {}))
    if stage == "encode":
        _gauges(model, "rows_", {key: result.get(key) for key in ("trained", "holdout")})
    if stage == "validate":
        _gauges(model, "candidate_", result.get("metrics") or {})


def _gauges(model: str, prefix: str, figures: Mapping[str, float | None]) -> None:
    """Send each figure twice, as Airflow does: with a tag, and with the model in its name for StatsD without tags."""
    for name, value in figures.items():
        if value is not None:
            stats.gauge(f"daybreak.{prefix}{name}", value, tags={"model": model})
            stats.gauge(f"daybreak.by_model.{_segment(model)}.{prefix}{name}", value)


def _segment(model: str) -> str:
    return model.replace(".", "_")
