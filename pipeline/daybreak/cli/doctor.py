"""Try each part that a run needs, for real."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from daybreak import prerequisites
from daybreak.config.operations import SparkConfig
from daybreak.config.root import Config
from daybreak.config.source import PLACEHOLDER
from daybreak.config.training import TrainConfig
from daybreak.distributed.hardware import Hardware
from daybreak.distributed.hosts import usable_gpus
from daybreak.distributed.launcher import rank_count, try_ranks
from daybreak.errors import DaybreakError, PermanentError
from daybreak.ingest.files import find_files
from daybreak.record import Record
from daybreak.registry.store import Registry
from daybreak.spark import Cluster
from daybreak.storage.artifacts import unique_name
from daybreak.storage.location import Location
from daybreak.storage.outages import without_waiting
from daybreak.storage.probe import require_conditional_writes


class Diagnosis(Record):
    part: str
    passed: bool
    detail: str


def diagnose(config: Config | None) -> Iterator[Diagnosis]:
    trials: dict[str, Callable[[], str]] = {"java": _java}
    if config:
        trials["logs"] = partial(_logs, config)
        trials["workdir"] = partial(_store, config.work_location)
        trials["registry"] = partial(_registry, Registry(config.registry_location))
    trials["spark"] = partial(_spark, config)
    for part, trial in trials.items():
        try:
            with without_waiting():
                detail = trial()
            yield Diagnosis(part=part, passed=True, detail=detail)
        except (DaybreakError, OSError) as error:
            yield Diagnosis(part=part, passed=False, detail=str(error))
    try:
        count, hardware = _ranks(config)
    except (DaybreakError, OSError) as error:
        yield Diagnosis(part="horovod", passed=False, detail=str(error))
    else:
        agreed = f"{count} ranks agreed on a sum." if count > 1 else "1 rank started."
        yield Diagnosis(part="horovod", passed=True, detail=agreed)
        yield Diagnosis(part="devices", passed=True, detail=" ".join([*hardware.warnings, str(hardware)]))


def _java() -> str:
    prerequisites.require(prerequisites.JAVA)
    return f"Java {prerequisites.java_version()}."


def _logs(config: Config) -> str:
    pattern = PLACEHOLDER.sub("*", config.source.path)
    if not (files := find_files(pattern, config.folder)):
        raise PermanentError(f"No file matches {pattern} in {config.folder}, on any day. Check source.path.")
    with files[-1].location.open() as file:
        file.read(1)
    return f"{len(files):,} files; {files[-1].location} can be read."


def _store(folder: Location) -> str:
    require_conditional_writes(folder)
    return f"{folder} can be written, and honours conditional writes."


def _registry(registry: Registry) -> str:
    detail = _store(registry.root)
    if champion := registry.champion(registry.pointer()):
        registry.verified(champion)
    return f"{detail} The champion, {champion.version}, is whole." if champion else f"{detail} It has no champion yet."


def _spark(config: Config | None) -> str:
    spark = config.spark if config else SparkConfig()
    with Cluster(spark) as cluster:
        if config is None:
            return f"A task ran on {spark.master}, with {cluster.map(abs, [cluster.slots])[0]} slots."
        probe = config.work_location / f"probes/{unique_name()}"
        cluster.map(probe.write, [b"from an executor"])
    if not probe.exists():
        raise PermanentError(f"Spark's executors see another {config.work_location}. Use S3 or a shared disk.")
    with suppress(PermanentError):
        probe.delete()
    return f"A task on {spark.master} wrote to the workdir."


def _ranks(config: Config | None) -> tuple[int, Hardware]:
    """Start the ranks that a run would. Where that is one on this host's CPU, start two, so that they must talk."""
    train = config.train_with_absolute_paths() if config else TrainConfig()
    if not (train.hosts or train.hostfile or rank_count(train) > 1 or usable_gpus("localhost", train)):
        train = train.model_copy(update={"workers": 2})
    return try_ranks(train)
