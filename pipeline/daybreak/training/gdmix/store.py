"""Stored coefficients: Parquet files of entity, column, mean and variance."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from daybreak.models.gdmix.coefficients import Coefficients
from daybreak.models.gdmix.design import Design
from daybreak.models.gdmix.effects import Effect
from daybreak.storage.location import Location
from daybreak.storage.tables import open_table, write_table

BATCH_ROWS = 1 << 20


def write_coefficients(file: Location, coefficients: Coefficients, design: Design) -> None:
    entities, columns = np.divmod(coefficients.keys, design.width)
    table = {"entity": entities, "column": columns, "mean": coefficients.means, "variance": coefficients.variances}
    write_table(file, pa.table(table), use_dictionary=False)


def read_coefficients(folder: Location, effect: Effect) -> Iterator[Coefficients]:
    """A part at a time. An entity may go on in the next."""
    for name in effect.files:
        with open_table(folder / name) as file:
            for batch in file.iter_batches(BATCH_ROWS, use_threads=False):
                entities, columns, means, variances = map(np.asarray, batch.columns)
                yield Coefficients(entities * effect.design.width + columns, means, variances)
