import numpy as np
import pytest

from dtex.errors import DamagedError
from dtex.model.reader import Model
from dtex.pipeline.ridge_scores import compute_ridge_scores


@pytest.mark.parametrize("array_name", ["embeddings", "groups", "coefficients", "held_out_scores"])
def test_array_without_one_row_for_each_sample_is_reported_as_damage(model, monkeypatch, array_name):
    arrays = model.read(model.manifest.ridge_classifier)
    arrays[array_name] = arrays[array_name][1:]
    monkeypatch.setattr(Model, "read", lambda *_: arrays)
    embeddings = {"tone": np.ones((1, model.manifest.views["tone"].dimensions), np.float32)}
    with pytest.raises(DamagedError, match="does not match the manifest"):
        compute_ridge_scores(model, embeddings, np.array([-1]))
