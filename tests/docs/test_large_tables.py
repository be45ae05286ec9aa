"""The manual's account of tables beside a model is enough to read them."""

import numpy as np
import pyarrow as pa

from daybreak.export.lookup import TableLookup
from daybreak.export.signature import SIGNATURE_FILE, Signature
from daybreak.features.schema import SCHEMA_FILE, Schema
from daybreak.storage.manifests import require_manifest
from tests.docs.pages import blocks
from tests.promises import beside


def test_the_example_finds_the_rows_and_vectors_that_daybreak_does(tmp_path):
    registry = beside.unpacked(beside.ARCHIVES[-1], tmp_path).registry
    (code,) = blocks("python", "large_tables")
    exec(code.replace("models/ads", registry.root.uri), names := {})
    model, visitors = registry.folder(registry.pointer().champion), ["v5", "v31", "v61", "v4000", "never"]
    schema = require_manifest(model / "features" / SCHEMA_FILE, Schema)
    lookup = TableLookup(model, schema, require_manifest(model / "saved_model" / SIGNATURE_FILE, Signature))
    others = {"price": 1.0, "user": "u1", "item": "i1", "tags": ["t1"]}
    request = lookup.request(pa.Table.from_pylist([others | {"visitor": each} for each in visitors]))

    rows = [names["row_of"]("visitor", each) for each in visitors]
    assert rows == request["visitor"].tolist()
    assert len(set(rows)) == len(visitors)
    np.testing.assert_array_equal([names["vector_of"]("visitor", row) for row in rows], request["visitor__vectors"])
