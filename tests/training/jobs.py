"""Training jobs on hand-written rows."""

import numpy as np
import pyarrow as pa

from daybreak.config.training import TrainConfig
from daybreak.distributed.launcher import launch_ranks, ranks_in_this_process
from daybreak.loading.batch import batch_of
from daybreak.loading.shards import plan_shards
from daybreak.models.base import RANK_PROGRAM
from daybreak.models.kinds import NETWORKS, kind_of
from daybreak.tasks.task import with_sampled_negatives
from daybreak.training.job import Job
from tests.encoded import encoded

SMALL = {"embedding_dim": 6, "bottom_mlp": (6,), "top_mlp": (8, 1)}
FEATURES = {
    "numeric": ["price"],
    "categorical": ["user", "item"],
    "multi_hot": [{"name": "seen", "table": "item"}, "tags"],
}


def columns(rows=1011, seed=0):
    random = np.random.default_rng(seed)
    user, item = random.integers(40, size=rows), random.integers(9, size=rows)
    return {
        "price": random.lognormal(size=rows),
        "user": user.astype(str),
        "item": item.astype(str),
        "seen": pa.array(
            [list(random.integers(9, size=row % 3).astype(str)) for row in range(rows)], pa.list_(pa.string())
        ),
        "tags": pa.array([list("xyz"[: row % 4]) for row in range(rows)], pa.list_(pa.string())),
        "__label": np.int8(random.random(rows) < 0.1 + 0.4 * (user % 2) + 0.3 * (item < 3)),
        "__weight": random.uniform(0.5, 2, rows),
    }


def examples(work, form="parquet", **options):
    return encoded(work, columns(), FEATURES, files=3, form=form, **options)


def richer_examples(work):
    """The same rows, with a vector, and with attention for the list of items."""
    rows = columns()
    titles = [
        [price, int(item), 1] if price < 5 else None for price, item in zip(rows["price"], rows["item"], strict=True)
    ]
    lists = [{"name": "seen", "table": "item", "combiner": "attention"}, "tags"]
    return encoded(work, rows | {"title": pa.array(titles)}, FEATURES | {"multi_hot": lists, "vectors": ["title"]})


def job_for(data, parent=None, model=None, watched=0, tables="inside", **settings):
    config = TrainConfig(**{"workers": 2, "batch_size": 64, "epochs": None if watched else 1} | settings)
    groups, rows = [rows for file in data.encoding.files for rows in file.group_rows], data.encoding.rows
    return Job(
        model=SMALL | (model or {}),
        train=config,
        tasks=with_sampled_negatives(data.tasks, config.negative_rate),
        encoding=data.encoding,
        shards=plan_shards(groups, config.lanes, config.batch_size, range(rows - watched)),
        watched=plan_shards(groups, config.lanes, config.batch_size, range(rows - watched, rows)) if watched else None,
        run_uri=data.run.uri,
        parent_uri=parent and parent.output.uri,
        tables=tables,
    )


def train(job):
    return kind_of(job.model).fit(job)


def launch(job):
    """The ranks alone, with no export. Returns their last reports."""
    job = kind_of(job.model).prepare(job)
    return launch_ranks(f"{RANK_PROGRAM}:train", job.model_dump(mode="json"), job.train, job.steps)


def trained_here(job):
    with ranks_in_this_process():
        return train(job)


def restored(job):
    from daybreak.training.learner import restore

    return restore(NETWORKS[job.model.network.kind].build, job.output / "checkpoint", job.tasks)


def logits(job, data):
    """Of the job's checkpoint, on all rows."""
    batch = batch_of(data.table(), data.schema)
    return restored(job).model(batch.dense, batch.ids, batch.bags)["score"].numpy()
