"""Coefficients in Photon ML's Avro format, one file for each coordinate and one record for each entity."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any
from urllib.parse import quote

import fastavro
import numpy as np
from numpy.typing import NDArray

from daybreak.features.schema import FIRST_ROW, Input, Schema
from daybreak.features.vocabulary import read_admitted
from daybreak.models.gdmix.coefficients import Coefficients
from daybreak.models.gdmix.design import Design, Effect
from daybreak.storage.location import Location

INTERCEPT, MISSING, UNSEEN, GLOBAL_MODEL = "(INTERCEPT)", "(MISSING)", "(UNSEEN)", "global model"
MODEL_CLASSES = {
    "binary": "com.linkedin.photon.ml.supervised.classification.LogisticRegressionModel",
    "number": "com.linkedin.photon.ml.supervised.regression.LinearRegressionModel",
}
"""By the kind of task."""
POISSON_CLASS = "com.linkedin.photon.ml.supervised.regression.PoissonRegressionModel"
_VALUE = {
    "type": "record",
    "name": "NameTermValueAvro",
    "fields": [{"name": name, "type": "double" if name == "value" else "string"} for name in ("name", "term", "value")],
}
SCHEMA = {
    "type": "record",
    "namespace": "com.linkedin.photon.avro.generated",
    "name": "BayesianLinearModelAvro",
    "fields": [
        {"name": "modelId", "type": "string"},
        {"name": "modelClass", "type": ["null", "string"], "default": None},
        {"name": "means", "type": {"type": "array", "items": _VALUE}},
        {"name": "variances", "type": ["null", {"type": "array", "items": "NameTermValueAvro"}], "default": None},
        {"name": "lossFunction", "type": ["null", "string"], "default": None},
    ],
}

Texts = NDArray[np.object_]


def write_avro(
    folder: Location, effect: Effect, coefficients: Coefficients, schema: Schema, features: Location, model_class: str
) -> None:
    entity = next((each for each in schema.inputs if each.name == effect.entity), None)
    ids = _values(entity, features) if entity else np.array([GLOBAL_MODEL], object)
    with (folder / f"{quote(effect.name, safe='')}.avro").create() as file:
        records = _records(effect.design, coefficients, ids, features)
        fastavro.writer(file, SCHEMA, (each | {"modelClass": model_class} for each in records), codec="deflate")


def _records(design: Design, coefficients: Coefficients, ids: Texts, features: Location) -> Iterator[dict[str, Any]]:
    """Make the Avro records. An id that has been evicted has no name, and is left out."""
    names, terms = _columns(design, features)
    entities, columns = np.divmod(coefficients.keys, design.width)
    is_named = np.not_equal(ids, None)[entities] & np.not_equal(terms, None)[columns]  # type: ignore[call-overload]
    entities, columns, (_, means, variances) = entities[is_named], columns[is_named], coefficients.where(is_named)
    for start, stop in pairwise([*np.flatnonzero(np.diff(entities, prepend=-1)), len(entities)]):
        labels = list(zip(names[columns[start:stop]], terms[columns[start:stop]], strict=True))
        lists = {
            key: [
                {"name": name, "term": term, "value": value}
                for (name, term), value in zip(labels, values[start:stop].tolist(), strict=True)
            ]
            for key, values in (("means", means), ("variances", variances))
        }
        yield {"modelId": ids[entities[start]], **lists}


def _columns(design: Design, features: Location) -> tuple[Texts, Texts]:
    names, terms = np.full(design.width, INTERCEPT, object), np.full(design.width, "", object)
    for each, span in zip(design.inputs, design.columns.values(), strict=True):
        names[span.start : span.stop] = each.name
        special = {span.start + 1: MISSING}
        if each.rows:
            terms[span.start : span.stop] = _values(each, features)
            special = {span.start: MISSING, span.start + 1: UNSEEN}
        for column, name in special.items():
            names[column], terms[column] = name, each.name
    return names, terms


def _values(each: Input, features: Location) -> Texts:
    """Name each row of a table by its id, or by the number of its bucket."""
    values = np.full(each.rows, None, object)
    if each.vocabulary:
        admitted = read_admitted(features / each.vocabulary)
        values[np.asarray(admitted["row"])] = np.asarray(admitted["value"])
    else:
        values[FIRST_ROW:] = np.arange(each.rows - FIRST_ROW).astype(str).tolist()
    return values
