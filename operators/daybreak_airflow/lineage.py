"""What each task reads and writes, in OpenLineage's names. They hold no day, so that all runs join into one graph."""

from typing import NamedTuple

from daybreak.config.root import Config
from daybreak.storage.uris import locate


class DatasetName(NamedTuple):
    namespace: str
    name: str

    @classmethod
    def of(cls, uri: str) -> "DatasetName":
        scheme, is_remote, rest = uri.partition("://")
        bucket, _, key = rest.partition("/")
        return cls(f"{scheme}://{bucket}", key) if is_remote else cls("file", uri)


def datasets(config: Config, stage: str) -> tuple[list[DatasetName], list[DatasetName]]:
    """List a stage's inputs and its outputs."""
    source, work, registry = config.source, config.work_location, config.registry_location
    logs = [locate(each.path, config.folder) for each in (source, *source.events, *source.joins)]
    clean, checks = work / "clean", work / "checks"
    examples, models, scores = (work / f"runs/*/{part}" for part in ("encoded", "models", "validation"))
    inputs, outputs = {
        "convert": (logs, [clean]),
        "check": ([clean], [checks]),
        "encode": ([clean, checks], [examples]),
        "shard": ([examples], []),
        "train": ([examples], [models]),
        "validate": ([models, clean], [scores]),
        "promote": ([models, scores], [registry]),
    }[stage]
    return [DatasetName.of(each.uri) for each in inputs], [DatasetName.of(each.uri) for each in outputs]
