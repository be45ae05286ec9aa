"""GDMix jobs on hand-written rows, and what they store."""

import fastavro
import numpy as np
import pyarrow as pa

from tests.encoded import encoded
from tests.training.jobs import job_for

FEATURES = {
    "numeric": [{"name": name, "transform": "none"} for name in ("price", "prior")],
    "categorical": [{"name": name, "min_count": 1} for name in ("user", "item", "device")],
    "multi_hot": [{"name": "tags", "weights": "strengths"}],
}
RANDOM = [{"entity": "user", "features": ["price", "device"]}, {"entity": "item", "features": ["tags"]}]


def columns(rows=1500, seed=0, users=40):
    random = np.random.default_rng(seed)
    user, item, price = random.integers(users, size=rows), random.integers(9, size=rows), random.normal(size=rows)
    prior, lengths = random.normal(size=rows), random.integers(4, size=rows)
    logits = prior + price * (user % 3 - 1) + user % 2 - item % 3 + 0.3 * lengths
    return {
        "price": np.float32(price).astype(float),
        "prior": np.float32(prior).astype(float),
        "user": user.astype(str),
        "item": item.astype(str),
        "device": random.choice(["phone", "tv", "é"], rows),
        "tags": pa.array([list("xyz"[:length]) for length in lengths], pa.list_(pa.string())),
        "strengths": pa.array([[1, 0.5, 2][:length] for length in lengths], pa.list_(pa.float64())),
        "__label": np.int8(random.random(rows) < 1 / (1 + np.exp(-logits))),
        "__weight": np.float32(random.uniform(0.5, 2, rows)).astype(float),
    }


def examples(work, rows=None, features=FEATURES, **options):
    return encoded(work, rows or columns(), features, files=3, **options)


def gdmix_job(data, parent=None, train=None, **model):
    model = {"kind": "gdmix", "fixed": {"offset": "prior"}} | model
    return job_for(data, parent, model, **train or {})


def stored(job, coordinate, key="means"):
    """{modelId: {(name, term): value}}"""
    with (job.output / f"avro/{coordinate}.avro").open() as file:
        records = list(fastavro.reader(file))
    return {each["modelId"]: {(at["name"], at["term"]): at["value"] for at in each[key]} for each in records}


def flat(job, key="means"):
    names = ["fixed", *(f"per_{effect.entity}" for effect in job.model.random)]
    models = {(name, entity): model for name in names for entity, model in stored(job, name, key).items()}
    return {(*owner, *column): value for owner, model in models.items() for column, value in model.items()}


def one_hot(rows):
    """Each row's features, under their names in Avro."""
    bags = zip(rows["tags"].to_pylist(), rows["strengths"].to_pylist(), strict=True)
    return [
        {
            ("(INTERCEPT)", ""): 1,
            ("price", ""): price,
            **{(name, rows[name][at]): 1 for name in ("user", "item", "device")},
        }
        | {("tags", tag): strength for tag, strength in zip(*bag, strict=True)}
        for at, (price, bag) in enumerate(zip(rows["price"], bags, strict=True))
    ]


def matrix_of(rows, names):
    return np.array([[row.get(name, 0) for name in names] for row in one_hot(rows)], float)
