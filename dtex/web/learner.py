"""Extract the images' features in stages, and retrain whenever the labels change. Both run in the background."""

import threading
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dtex.array_types import IntArray
from dtex.config.presets import PRESETS
from dtex.config.recipe import Recipe
from dtex.errors import InputError
from dtex.execution.process_settings import limit_library_threads
from dtex.execution.runner import Runner
from dtex.images.value_range import Normalisation, merge_value_ranges
from dtex.tasks.pool import Pool, build_pool
from dtex.tasks.selection import PoolPredictions, predict_pool
from dtex.web.background import BackgroundJobs, describe_failure
from dtex.web.catalogue import Catalogue
from dtex.web.starting_model import StartingModel

# Random subsets come before the full pool, so that the user need not wait for it.
SUBSET_SIZES = (128, 1500)
_MAX_SUBSET_FRACTION = 0.4
_SUBSTITUTE_COUNT = 5  # for each class of the starting model whose training images are missing


class Features(NamedTuple):
    """The vectors of some or all of a catalogue's samples.

    Attributes
    ----------
    pool : Pool
    ids : ndarray of int64, shape (len(pool.samples),)
        The id of each of the pool's samples.
    indices : ndarray of int64, shape (len(catalogue.samples),)
        The index in the pool of each id, or -1.
    error_messages : dict of int to str
        By id, for the unreadable samples.
    normalisation : Normalisation
        How the samples were scaled.
    model_predictions : PoolPredictions or None
        Those of the starting model.
    is_complete : bool
        Whether it covers the catalogue.
    """

    pool: Pool
    ids: IntArray
    indices: IntArray
    error_messages: dict[int, str]
    normalisation: Normalisation
    model_predictions: PoolPredictions | None
    is_complete: bool


class TrainingInput(NamedTuple):
    """The labels to learn from, by id, and the ids that must not be learned from because they measure the accuracy."""

    labels: Mapping[int, str]
    held_out_ids: frozenset[int]


class Analysis(NamedTuple):
    """The result of one training. `examples` has every label that `predictions` was learned from, by id."""

    version: int
    features: Features
    training_input: TrainingInput
    examples: Mapping[int, str]
    predictions: PoolPredictions | None


def _choose_quick_recipe(recipe: Recipe) -> Recipe:
    """Return `recipe` with the views of the preset ``fast``, unless it has that preset already."""
    if recipe.preset == "fast":
        return recipe
    return recipe.model_copy(update={"preset": "fast", "views": PRESETS["fast"], "dictionary": None})


class Learner:
    """Keeps an analysis of a catalogue up to date.

    Attributes
    ----------
    analysis : Analysis or None
        The latest. It is replaced, never modified.
    """

    def __init__(
        self, jobs: BackgroundJobs, catalogue: Catalogue, recipe: Recipe, starting_model: StartingModel | None
    ) -> None:
        self.analysis: Analysis | None = None
        self._jobs = jobs
        self._catalogue = catalogue
        self._recipe = recipe
        self._starting_model = starting_model
        examples = starting_model.examples if starting_model else {}
        self._model_examples = {catalogue.ids[key]: sample.label or "" for key, sample in examples.items()}
        self._features: Features | None = None
        self._training_input = TrainingInput({}, frozenset())
        self._extraction_error: str | None = None
        self._training_error: str | None = None
        self._condition = threading.Condition()
        self._requested_version = 0
        self._finished_version = 0

    @property
    def error_message(self) -> str | None:
        """Why the extraction or the latest training failed."""
        return self._extraction_error or self._training_error

    @property
    def is_training(self) -> bool:
        """Whether a newer analysis is on its way."""
        return self._finished_version < self._requested_version

    def start_jobs(self) -> None:
        """Start the two threads."""
        self._jobs.start_job(self._extract_in_stages)
        self._jobs.start_job(self._train_repeatedly)

    def set_training_input(self, training_input: TrainingInput) -> None:
        """Retrain if `training_input` differs from the last. Changes during a training are combined into the next."""
        with self._condition:
            is_changed = training_input.labels != self._training_input.labels
            # A new check matters only if the starting model has made it an example.
            new_ids = training_input.held_out_ids - self._training_input.held_out_ids
            self._training_input = training_input
            if is_changed or (new_ids and self._starting_model):
                self._request_training()

    def _request_training(self) -> None:
        if self._features:
            self._requested_version += 1
            self._condition.notify()

    def _extract_in_stages(self) -> None:
        sample_count = len(self._catalogue.samples)
        try:
            with self._jobs.open_runner() as runner:
                for size in (size for size in SUBSET_SIZES if size <= _MAX_SUBSET_FRACTION * sample_count):
                    recipe = _choose_quick_recipe(self._recipe) if size == SUBSET_SIZES[0] else self._recipe
                    try:
                        self._extract_features(runner, recipe, self._choose_subset(size))
                    except InputError:  # the subset may have no readable image; the full pool reports any other cause
                        break
                self._extract_features(runner, self._recipe, list(range(sample_count)))
        except Exception as error:
            self._extraction_error = describe_failure(error)

    def _choose_subset(self, size: int) -> list[int]:
        """Return `size` random images, which include those of any smaller subset, and up to half as many examples."""
        rng = np.random.default_rng(self._recipe.seed)
        image_ids = rng.permutation(self._catalogue.image_count)[:size].tolist()
        example_ids = rng.permutation([*self._model_examples, *self._training_input.labels])[: size // 2].tolist()
        return sorted({*image_ids, *example_ids})

    def _extract_features(self, runner: Runner, recipe: Recipe, ids: list[int]) -> None:
        samples = [self._catalogue.samples[sample_id] for sample_id in ids]
        model = self._starting_model.model if self._starting_model else None
        pool = build_pool(runner, recipe, samples, model=model)
        ids_by_location = {(sample.path, sample.box): sample_id for sample, sample_id in zip(samples, ids, strict=True)}
        pool_ids = np.array([ids_by_location[sample.path, sample.box] for sample in pool.samples])
        indices = np.full(len(self._catalogue.samples), -1)
        indices[pool_ids] = np.arange(len(pool_ids))
        value_range = merge_value_ranges(sample.value_range for sample in pool.samples)
        features = Features(
            pool,
            pool_ids,
            indices,
            error_messages={
                ids_by_location[sample.path, sample.box]: sample.error_message for sample in pool.unreadable
            },
            normalisation=model.manifest.normalisation if model else Normalisation(value_range),
            model_predictions=self._starting_model.classify_pool(runner, pool) if self._starting_model else None,
            is_complete=len(ids) == len(indices),
        )
        with self._condition:
            self._features = features
            self._request_training()

    def _train_repeatedly(self) -> None:
        while not self._jobs.is_stopping:
            with self._condition:
                if not self._condition.wait_for(lambda: self.is_training, timeout=0.2):
                    continue
                version = self._requested_version
                features = self._features
                training_input = self._training_input
            assert features is not None
            try:
                self.analysis = self._train_predictor(version, features, training_input)
                self._training_error = None
            except Exception as error:
                self._training_error = describe_failure(error)
            self._finished_version = version

    def _train_predictor(self, version: int, features: Features, training_input: TrainingInput) -> Analysis:
        labels, held_out_ids = training_input
        examples = {**self._model_examples, **labels}
        if self._starting_model and not labels:
            held_out_keys = (self._catalogue.keys[sample_id] for sample_id in held_out_ids)
            if self._starting_model.training_keys.isdisjoint(held_out_keys):
                return Analysis(version, features, training_input, examples, features.model_predictions)
        examples = {
            sample_id: label
            for sample_id, label in examples.items()
            if features.indices[sample_id] >= 0 and sample_id not in held_out_ids
        }
        examples |= self._choose_substitutes(features, examples, held_out_ids)
        pool_labels = {int(features.indices[sample_id]): label for sample_id, label in examples.items()}
        with limit_library_threads():
            predictions = predict_pool(features.pool, pool_labels, self._recipe.seed) if pool_labels else None
        return Analysis(version, features, training_input, examples, predictions)

    def _choose_substitutes(
        self, features: Features, examples: Mapping[int, str], held_out_ids: frozenset[int]
    ) -> dict[int, str]:
        """Return the starting model's most confident predictions of each of its classes that has no example."""
        predictions = features.model_predictions
        if not self._starting_model or predictions is None:
            return {}
        is_eligible = ~predictions.is_unfamiliar & ~np.isin(features.ids, [*examples, *held_out_ids])
        substitutes: dict[int, str] = {}
        for name in sorted(set(self._starting_model.classes).difference(examples.values())):
            indices = np.flatnonzero(is_eligible & (predictions.labels == predictions.classes.index(name)))
            best_indices = indices[np.argsort(-predictions.confidences[indices], kind="stable")[:_SUBSTITUTE_COUNT]]
            substitutes |= dict.fromkeys(features.ids[best_indices].tolist(), name)
        return substitutes
