"""Class scores from a model's ridge classifier, which sees one embedding of all the views for each sample."""

from collections.abc import Mapping

import numpy as np

from dtex.array_types import FloatArray, IntArray
from dtex.classifiers.kernel_ridge import KernelRidge, join_embeddings
from dtex.model.lru_cache import PROCESS_CACHE
from dtex.model.manifest import Manifest, Part
from dtex.model.parts import raise_damaged_model
from dtex.model.reader import Model


def get_ridge_weights(manifest: Manifest) -> dict[str, float]:
    """Return the part of each view's weight that goes to the ridge classifier, for the views that give it any."""
    weights = {name: view.weight * manifest.recipe.views[name].ridge_fraction for name, view in manifest.views.items()}
    return {name: weight for name, weight in weights.items() if weight > 0}


def join_view_embeddings(manifest: Manifest, embeddings: Mapping[str, FloatArray]) -> FloatArray:
    """Return the ridge classifier's input, from each view's mean projected vectors."""
    weights = get_ridge_weights(manifest)
    return join_embeddings([embeddings[name] for name in weights], list(weights.values()))


def compute_ridge_scores(model: Model, embeddings: Mapping[str, FloatArray], excluded_groups: IntArray) -> FloatArray:
    """Return scores of shape (sample_count, class_count).

    They are NaN for a sample whose embedding is NaN in a view, and for all samples if the model has no such classifier.
    """
    part = model.manifest.ridge_classifier
    if part is None or not get_ridge_weights(model.manifest).keys() <= embeddings.keys():
        return np.full((len(excluded_groups), len(model.classes)), np.nan, np.float32)
    classifier = PROCESS_CACHE.get(
        (model.directory, part.name, KernelRidge), lambda: _load_classifier(model, part), KernelRidge.measure_bytes
    )
    return classifier.compute_scores(join_view_embeddings(model.manifest, embeddings), excluded_groups)


def _load_classifier(model: Model, part: Part) -> KernelRidge:
    dimensions = sum(model.manifest.views[name].dimensions for name in get_ridge_weights(model.manifest))
    description = f"{model.directory / 'parts' / part.name} does not match the manifest"
    try:
        classifier = KernelRidge(model.read(part))
    except KeyError, TypeError, ValueError:
        raise_damaged_model(description)
    if (classifier.embeddings.shape[1:], classifier.coefficients.shape[1:]) != ((dimensions,), (len(model.classes),)):
        raise_damaged_model(description)
    return classifier
