"""The fitted attributes of TextureClassifier."""

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from dtex.config.overrides import build_recipe, list_overrides
from dtex.config.recipe import Recipe
from dtex.estimator.arguments import warn_left_out
from dtex.estimator.maps import MappingEstimator
from dtex.model.manifest import Manifest
from dtex.model.reader import Model
from dtex.tasks.label_types import parse_labels
from dtex.tasks.training.encoder import is_encoder
from dtex.tasks.training.train import TrainingResult


class ClassifierState(MappingEstimator[Manifest]):
    """An estimator whose model is an image classifier, or an encoder that was fitted without labels."""

    preset: str

    _manifest_class = Manifest
    _training_arrays: Mapping[str, Any] = frozendict()  # by digest, so that `add` and `remove` can retrain

    @staticmethod
    def _list_recipe_parameters(manifest: Manifest) -> dict[str, Any]:
        recipe = manifest.recipe
        return {"preset": recipe.preset, "settings": list_overrides(recipe) or None, "seed": recipe.seed}

    def _build_recipe(self) -> Recipe:
        return build_recipe(self.preset, self.settings, self.seed)

    def _set_model(self, model: Model) -> Self:
        self.model_ = model
        self.classes_ = np.sort(self._get_model_labels())
        if is_encoder(model):
            del self.classes_
        self.weights_ = {name: view.weight for name, view in model.manifest.views.items()}
        return self

    def _set_training_result(self, result: TrainingResult) -> Self:
        warn_left_out(result.unreadable, stacklevel=3)
        if result.refusal_reason:
            warnings.warn(f"No label is inferred: {result.refusal_reason}.", stacklevel=3)
        self._training_arrays = result.arrays
        return self._set_model(result.model)

    def _check_trained(self) -> None:
        """Raise NotFittedError unless there is a model that has classes."""
        check_is_fitted(self)
        if is_encoder(self.model_):
            raise NotFittedError("This estimator was fitted without labels, so it can only transform; call fit(X, y).")

    def _get_model_labels(self) -> np.ndarray:
        """Return the labels in the model's own order, which is that of their text."""
        return np.array(parse_labels(self.model_.classes, self.model_.manifest.label_type))
