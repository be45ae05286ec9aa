import shutil

import numpy as np
import pytest

from daybreak.export.scorer import SavedModelScorer
from daybreak.storage.artifacts import copy_folder
from daybreak.storage.uris import locate
from tests.runs import logged


@pytest.mark.slow
def test_a_loaded_model_is_known_by_its_content_and_not_by_its_place(two_network_days, tmp_path):
    rows, scores = logged(3).rows.select(["user", "item", "price"]), []
    for result in two_network_days.results:
        shutil.rmtree(tmp_path)
        copy_folder(stored := two_network_days.registry.folder(result.version), locate(tmp_path))
        copied, original = SavedModelScorer(locate(tmp_path)), SavedModelScorer(stored)
        scores.append(copied.score(rows))

        assert copied._model is original._model
    assert not np.allclose(*scores, atol=1e-3)
