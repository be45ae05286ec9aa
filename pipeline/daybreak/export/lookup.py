"""Look clean rows up in the vocabularies and tables beside a SavedModel. It needs no TensorFlow."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daybreak.export.signature import Request, Signature, request_for
from daybreak.export.tables import TABLES_FILE, MappedTable, TablesIndex
from daybreak.features.schema import MISSING_ROW, Input, Schema
from daybreak.features.transforms import table_rows
from daybreak.features.vocabulary import open_lookups
from daybreak.rows.lists import from_lengths, list_lengths
from daybreak.rows.metadata import to_mask, with_column
from daybreak.storage.location import Location
from daybreak.storage.manifests import require_manifest


class TableLookup:
    """Maps a model's files, which then stay usable whatever happens to its folder."""

    def __init__(self, model: Location, schema: Schema, signature: Signature) -> None:
        self._schema, self._signature = schema, signature
        self._lookups = open_lookups(schema, model / "features")
        chains = require_manifest(model / TABLES_FILE, TablesIndex).tables
        self._tables = {(chain.layer, chain.name): MappedTable(chain, model) for chain in chains}

    def request(self, clean: pa.Table) -> Request:
        """Turn clean rows, in the schema's types, into a request of numbers, rows and vectors."""
        for each in self._schema.embedded:
            clean = with_column(clean, each.name, self._rows(each, clean[each.name]))
        request = request_for(self._signature.inputs, clean)
        inputs = {tensor.column: tensor.input for tensor in self._signature.inputs}
        for vectors in self._signature.vectors:
            rows = request[inputs[vectors.column]]
            distinct, places = np.unique(rows, return_inverse=True)
            found = self._tables[vectors.layer, vectors.table].read(distinct)
            request[vectors.input] = found[places.reshape(rows.shape)]
        return request

    def _rows(self, each: Input, column: pa.ChunkedArray) -> pa.Array:
        values = pc.list_flatten(column) if each.kind == "multi_hot" else column
        rows = table_rows(each, values, self._lookups).astype(np.int64)
        if each.kind != "numeric":
            rows[to_mask(pc.equal(values, ""))] = MISSING_ROW
        return from_lengths(list_lengths(column), pa.array(rows)) if each.kind == "multi_hot" else pa.array(rows)
