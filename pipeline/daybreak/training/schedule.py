"""What happens at each step of a run, as pure functions."""

from collections.abc import Sequence

from daybreak.config.training import TrainConfig

CURVE_POINTS = 50


def rate_share(config: TrainConfig, step: int, steps: int) -> float:
    """Give a step's share of the peak learning rate.

    It falls through each run, so the model is not left at a noisy point.
    """
    start = config.warmup_steps if config.decay_start_step is None else config.decay_start_step
    left = 1 - min(1, max(0, step - start) / (config.decay_steps or max(1, steps - start)))
    warmth = min(1, (step + 1) / max(1, config.warmup_steps))
    return float(warmth * (config.final_rate_share + (1 - config.final_rate_share) * left**config.decay_power))


def has_stopped_improving(losses: Sequence[float], patience: int) -> bool:
    return bool(losses) and len(losses) - 1 - losses.index(min(losses)) >= patience


def stretch_steps(steps: int) -> int:
    return -(-steps // CURVE_POINTS)


def loss_curve(loss_sums: Sequence[float], done: int, steps: int) -> list[tuple[int, float]]:
    starts = range(0, done, size := stretch_steps(steps))
    return [(end := min(done, at + size), total / (end - at)) for at, total in zip(starts, loss_sums, strict=True)]
