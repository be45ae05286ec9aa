"""Ranking 500 of KuaiRand's videos for one user: python -m benchmarks.ranking [--registry DIR] [--release DIR]

It is compared with the way of release 0.1, in which the caller joins, and repeats the user's values in every row.
`--release` is a checkout of that release, whose code then scores the same SavedModel. Without `--registry`, a day is
trained first. DAYBREAK_DATA names the folder that has `kuairand`.
"""

import argparse
import json
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

CANDIDATES, TURNS, ROUNDS, DAY = 500, 10, 3, "2022-04-25"
FROM_USERS, FROM_VIDEOS = ["register_days", "user_active_degree"], ["author_id", "upload_type"]


def data() -> Path:
    return Path(os.environ["DAYBREAK_DATA"], "kuairand")


@contextmanager
def trained(registry: str | None) -> Iterator[str]:
    """Give this registry, or else one with a day of the KuaiRand example, for clicks alone."""
    if registry:
        yield registry
        return
    from datetime import date

    from daybreak.config.load import load_config
    from daybreak.run.stages import run_day
    from daybreak.spark import InlineCluster

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "data").symlink_to(data().parent)
        example = yaml.safe_load((Path(__file__).parents[1] / "examples/kuairand.yaml").read_text())
        del example["tasks"], example["features"]["history"]  # the release knows of neither
        (path := Path(folder, "daybreak.yaml")).write_text(yaml.safe_dump(example | {"label": "is_click"}))
        config = load_config(path)
        with InlineCluster() as cluster:
            run_day(config, cluster, date.fromisoformat(DAY))
        yield config.registry_location.uri


@cache
def request() -> tuple[dict, list[dict]]:
    """Make a context and its candidates, from what the log has."""
    log = pd.read_csv(next(data().glob(f"logs/{DAY}/log.csv*")))
    candidates = log.drop_duplicates("video_id")[["video_id", "duration_ms"]].head(CANDIDATES)
    return log[["user_id", "tab"]].head(1).to_dict("records")[0], candidates.to_dict("records")


@cache
def side_table(name: str, key: str, *columns: str) -> dict:
    return pd.read_csv(next(data().glob(f"{name}.csv*")), index_col=key)[list(columns)].to_dict("index")


def with_a_context(model) -> np.ndarray:
    context, candidates = request()
    return model.score(candidates, context)


def joined_by_the_caller(model) -> np.ndarray:
    (context, candidates), videos = request(), side_table("videos", "video_id", *FROM_VIDEOS)
    user = context | side_table("users", "user_id", *FROM_USERS)[context["user_id"]]
    return model.score([user | each | videos[each["video_id"]] for each in candidates])


@cache
def load(registry: str, release: str | None):
    """Load the champion, in a process that has not yet imported Daybreak."""
    sys.path[:0] = [f"{release}/pipeline"] if release else []
    from daybreak import consumer

    if not release:
        return consumer.load_champion(registry)
    from daybreak.training.signature import Signature, Tensor

    from daybreak.features.schema import Input, Schema
    from daybreak.storage.uris import locate

    version = json.loads(Path(registry, "champion.json").read_text())["champion"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(Path(registry, "versions", version), Path(scratch, "version"))
        records = {"saved_model/signature.json": (Signature, Tensor), "features/schema.json": (Schema, Input)}
        for name, (whole, part) in records.items():
            document = json.loads((folder / name).read_text())
            document["inputs"] = [known_to(part, each) for each in document["inputs"]]
            (folder / name).write_text(json.dumps(known_to(whole, document) | {"format_version": 1}))
        return consumer.Model(version, consumer.Scorer(locate(folder)))


def known_to(record, document: dict) -> dict:
    """Leave out the keys that were added after the release, which refuses them."""
    return {key: value for key, value in document.items() if key in record.model_fields}


def timed(way, registry: str, release: str | None, calls: int) -> tuple[list[float], np.ndarray]:
    model, seconds = load(registry, release), []
    for _ in range(calls):
        started, scores = time.perf_counter(), way(model)
        seconds.append(time.perf_counter() - started)
    return seconds, scores


def main() -> None:
    parser = argparse.ArgumentParser()
    for flag in ("--registry", "--release"):
        parser.add_argument(flag)
    arguments, spawn = parser.parse_args(), multiprocessing.get_context("spawn")
    with (
        trained(arguments.registry) as registry,
        ProcessPoolExecutor(1, spawn) as ours,
        ProcessPoolExecutor(1, spawn) as theirs,
    ):
        sides = [(ours, with_a_context, registry, None), (theirs, joined_by_the_caller, registry, arguments.release)]
        first = [pool.submit(timed, *side, 5) for pool, *side in sides]
        np.testing.assert_allclose(first[0].result()[1], first[1].result()[1], atol=1e-6)
        for _ in range(ROUNDS):
            turns = [[pool.submit(timed, *side, 20).result()[0] for pool, *side in sides] for _ in range(TURNS)]
            new, old = 1000 * np.median(turns, axis=(0, 2))
            peer = "the release" if arguments.release else "this code"
            print(f"with a context: {new:.2f} ms; joined by the caller, on {peer}: {old:.2f} ms; ratio {new / old:.2f}")


if __name__ == "__main__":
    main()
