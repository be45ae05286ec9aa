"""Drop the rows that the day before has delivered already. This is the part of `dedupe` that looks across days."""

from collections.abc import Iterator

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql

from daybreak.errors import PermanentError
from daybreak.ingest.file_sample import FileSample, tasks_of
from daybreak.ingest.frames import column, dropping, is_live, parsed
from daybreak.ingest.parsing import Parser, ParseTask
from daybreak.ingest.plan import ConversionPlan
from daybreak.rows.metadata import COPY_BITS, DUPLICATE, KEY, TIME
from daybreak.rows.names import resolve
from daybreak.spark import Cluster
from daybreak.storage.location import AccessError


class _ForgivingParser(Parser):
    """Reads as much of a file as it can: one that is cut short fails its own day, and not the next as well."""

    def blocks(self, task: ParseTask) -> Iterator[pa.Table]:
        try:
            yield from super().blocks(task)
        except AccessError:
            raise
        except PermanentError:
            return


def without_redelivered(
    rows: DataFrame, cluster: Cluster, plan: ConversionPlan, day_before: FileSample, timestamp: str | None
) -> DataFrame:
    """Drop each row whose key the day before has with the same time or, where rows have none, the same content.

    The key alone will not do, as ids may start anew each day.
    """
    ours = plan.parser
    keys = [resolve(name, ours.types) or name for name in plan.shaping.dedupe]
    types = {name: kind for name, kind in ours.types.items() if name in (*keys, timestamp)}
    parser = _ForgivingParser(types, ours.spelling, ours.finds_decimal, keys=ours.keys)
    moment: Column = column(TIME) if timestamp else sql.shiftrightunsigned(column(KEY), int(COPY_BITS))
    identity = {f"__seen_{index}": each for index, each in enumerate([*map(column, keys), moment])}
    earlier = parsed(rows.sparkSession, parser, tasks_of(cluster, day_before), timestamp)
    seen = earlier.where(is_live(earlier)).select(*(each.alias(name) for name, each in identity.items())).distinct()
    joined = rows.join(seen, [each == column(name) for name, each in identity.items()], "left")
    return dropping(joined, column(next(iter(identity))).isNotNull(), DUPLICATE).drop(*identity)
