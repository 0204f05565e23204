"""The labels and the latest analysis at one moment, and what the page shows of them."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from dtex.array_types import BoolArray, IntArray
from dtex.execution.process_settings import limit_library_threads
from dtex.tasks.pool import find_similar
from dtex.tasks.selection import suggest_indices
from dtex.web.accuracy import Estimate, estimate_accuracy, is_representative
from dtex.web.catalogue import Catalogue
from dtex.web.label_store import NO_ANNOTATION, Annotation, Labels
from dtex.web.learner import Analysis, TrainingInput

type ViewName = Literal["suggested", "predicted", "unfamiliar", "given", "check", "skipped", "unreadable"]

SUGGESTION_COUNT = 24
_EXAMPLE_COUNT = 4
_SIMILAR_COUNT = 8
_CHECK_STREAM = 1  # keeps the order of the checks independent of the learner's subsets


class ImagePrediction(NamedTuple):
    """The predicted class of one image."""

    label: str
    confidence: float
    is_unfamiliar: bool


class Neighbours(NamedTuple):
    """Ids, nearest first: the examples of one class, those of the other classes, and any images."""

    examples: list[int]
    counterexamples: list[int]
    similar: list[int]


class Snapshot:
    """Answers queries about one version of the labels and one analysis. Each answer is computed at most once."""

    def __init__(
        self, catalogue: Catalogue, labels: Labels, classes: Sequence[str], analysis: Analysis | None, seed: int
    ) -> None:
        self.catalogue = catalogue
        self.labels = labels
        self.classes = classes
        self.analysis = analysis
        self._seed = seed

    def get_annotation(self, sample_id: int) -> Annotation:
        """Return what the user has decided about a sample."""
        return self.labels.annotations.get(self.catalogue.keys[sample_id], NO_ANNOTATION)

    def get_error_message(self, sample_id: int) -> str | None:
        """Return why a sample is unreadable, if that is known."""
        return self.analysis.features.error_messages.get(sample_id) if self.analysis else None

    def get_prediction(self, sample_id: int) -> ImagePrediction | None:
        """Return a sample's prediction, unless it has none yet or its class has been renamed since."""
        if not self.analysis or self.analysis.predictions is None:
            return None
        predictions = self.analysis.predictions
        index = self.analysis.features.indices[sample_id]
        if index < 0 or not self._is_current_class[predictions.labels[index]]:
            return None
        label = predictions.classes[predictions.labels[index]]
        return ImagePrediction(label, float(predictions.confidences[index]), bool(predictions.is_unfamiliar[index]))

    @cached_property
    def annotations(self) -> dict[int, Annotation]:
        """The annotations of the catalogue's samples, by id, in the order of the list."""
        ids = self.catalogue.ids
        return {ids[key]: annotation for key, annotation in self.labels.annotations.items() if key in ids}

    @cached_property
    def given_labels(self) -> dict[int, str]:
        """The given labels, by id."""
        return {sample_id: label for sample_id, (label, _, _) in self.annotations.items() if label is not None}

    @cached_property
    def skipped_ids(self) -> list[int]:
        """The samples that the user has skipped."""
        return [sample_id for sample_id, annotation in self.annotations.items() if annotation.is_skipped]

    @cached_property
    def population_size(self) -> int:
        """The number of images that have no label, or only that of a random check."""
        image_count = self.catalogue.image_count
        labelled_ids = (sample_id for sample_id in self.given_labels if sample_id < image_count)
        return image_count - sum(self.annotations[sample_id].sampled_from is None for sample_id in labelled_ids)

    @cached_property
    def check_ids(self) -> frozenset[int]:
        """The random checks, labelled or skipped, that still represent the unlabelled images."""
        return frozenset(
            sample_id
            for sample_id, (_, _, sampled_from) in self.annotations.items()
            if sampled_from
            and sample_id < self.catalogue.image_count
            and is_representative(sampled_from, self.population_size)
        )

    @property
    def has_expired_checks(self) -> bool:
        """Whether there are random checks, but none that still counts."""
        return not self.check_ids and any(annotation.sampled_from for annotation in self.annotations.values())

    @property
    def pending_check_count(self) -> int:
        """The number of random checks whose features have not been extracted yet."""
        if not self.analysis or self.analysis.features.is_complete:
            return 0
        return int((self.analysis.features.indices[list(self.check_ids)] < 0).sum())

    @property
    def training_input(self) -> TrainingInput:
        """Every given label but those that measure the accuracy."""
        labels = {sample_id: label for sample_id, label in self.given_labels.items() if sample_id not in self.check_ids}
        return TrainingInput(labels, self.check_ids)

    @cached_property
    def estimate(self) -> Estimate | None:
        """The accuracy of the predictions on the random checks."""
        if not self.analysis or not self._is_current_class[:-1].all():
            return None
        outcomes = []
        for sample_id in self.check_ids.difference(self.analysis.examples):
            label = self.annotations[sample_id].label
            prediction = self.get_prediction(sample_id)
            if prediction:
                outcomes.append(None if label is None else prediction.label == label)
        return estimate_accuracy(outcomes)

    def count_predictions(self) -> tuple[int, int]:
        """Return how many images have only a predicted label, and how many of those the model has learned from."""
        if not self.analysis or self.analysis.predictions is None:
            return 0, 0
        is_inferred = self._is_predicted & self.analysis.predictions.is_inferred
        return int(self._is_predicted.sum()), int(is_inferred.sum())

    def count_by_class(self) -> Counter[str]:
        """Return the size of each class in the view ``predicted``."""
        if not self.analysis or self.analysis.predictions is None:
            return Counter()
        predictions = self.analysis.predictions
        is_counted = self._awaits_review & ~predictions.is_unfamiliar
        counts = np.bincount(predictions.labels[is_counted], minlength=len(predictions.classes))
        return Counter(dict(zip(predictions.classes, counts.tolist(), strict=True)))

    def list_ids(self, view: ViewName, label: str = "") -> list[int]:
        """Return the images of a view, in order. `label` selects the class in ``predicted`` and ``given``."""
        match view:
            case "suggested":
                return self._suggested_ids
            case "predicted" | "unfamiliar":
                return self._list_predicted_ids(label if view == "predicted" else None)
            case "given":
                return [sample_id for sample_id, name in reversed(self.given_labels.items()) if name == label]
            case "check":
                return self._list_next_check()
            case "skipped":
                return self.skipped_ids[::-1]
            case "unreadable":
                unreadable_ids = self.analysis.features.error_messages if self.analysis else ()
                image_count = self.catalogue.image_count
                return [index for index in unreadable_ids if index < image_count or index in self.given_labels]

    def find_neighbours(self, sample_id: int, label: str) -> Neighbours:
        """Return the examples that speak for and against `label`, and the sample's most similar images."""
        if not self.analysis or self.analysis.features.indices[sample_id] < 0:
            return Neighbours([], [], [])
        features = self.analysis.features
        examples = {**self.analysis.examples, **self.training_input.labels}

        def find_nearest(count: int, ids: Sequence[int] | IntArray) -> list[int]:
            indices = features.indices[np.asarray(ids, np.int64)]
            candidates = indices[indices >= 0].tolist()
            if not candidates:
                return []
            nearest_indices = find_similar(features.pool, int(features.indices[sample_id]), count, candidates)
            return features.ids[nearest_indices].tolist()

        return Neighbours(
            find_nearest(_EXAMPLE_COUNT, [other_id for other_id, name in examples.items() if name == label]),
            find_nearest(_EXAMPLE_COUNT, [other_id for other_id, name in examples.items() if name != label]),
            find_nearest(_SIMILAR_COUNT, features.ids),
        )

    @cached_property
    def _is_current_class(self) -> BoolArray:
        """For each predicted class, whether it still exists. The last entry is for -1, which is no class."""
        predictions = self.analysis.predictions if self.analysis else None
        names = set(self.classes)
        return np.array([*(name in names for name in (predictions.classes if predictions else ())), False])

    @cached_property
    def _is_predicted(self) -> BoolArray:
        """For each of the pool's samples, whether it is an image whose only label is a predicted one."""
        assert self.analysis
        assert self.analysis.predictions
        ids = self.analysis.features.ids
        is_unlabelled = (ids < self.catalogue.image_count) & ~np.isin(ids, list(self.given_labels))
        return is_unlabelled & self._is_current_class[self.analysis.predictions.labels]

    @cached_property
    def _awaits_review(self) -> BoolArray:
        assert self.analysis
        return self._is_predicted & ~np.isin(self.analysis.features.ids, self.skipped_ids)

    def _list_predicted_ids(self, label: str | None) -> list[int]:
        """Return a class's familiar images, least certain first or, for None, the unfamiliar ones."""
        predictions = self.analysis.predictions if self.analysis else None
        if not self.analysis or predictions is None or label not in (None, *predictions.classes):
            return []
        if label is None:
            is_member = predictions.is_unfamiliar
            sort_keys = -predictions.novelties
        else:
            is_member = ~predictions.is_unfamiliar & (predictions.labels == predictions.classes.index(label))
            sort_keys = predictions.confidences
        indices = np.flatnonzero(self._awaits_review & is_member)
        return self.analysis.features.ids[indices[np.argsort(sort_keys[indices], kind="stable")]].tolist()

    @cached_property
    def _suggested_ids(self) -> list[int]:
        """The images that the list names with an empty label, as `dtex suggest` writes them, or else new ones."""
        image_count = self.catalogue.image_count
        if not self.analysis:
            return []
        features = self.analysis.features
        empty_ids = [
            sample_id
            for sample_id, annotation in self.annotations.items()
            if annotation == NO_ANNOTATION and sample_id not in features.error_messages
        ]
        # A list of every image, with no label yet, says nothing about which to label first.
        if 0 < len(empty_ids) <= self.population_size // 2:
            return empty_ids[:SUGGESTION_COUNT]
        is_labelled = np.isin(features.ids, [*self.given_labels, *self.analysis.examples])
        is_excluded = np.isin(features.ids, self.skipped_ids) | (features.ids >= image_count)
        with limit_library_threads():
            indices = suggest_indices(
                features.pool,
                SUGGESTION_COUNT,
                labelled=np.flatnonzero(is_labelled).tolist(),
                skipped=np.flatnonzero(is_excluded & ~is_labelled).tolist(),
                predictions=self.analysis.predictions,
                seed=self._seed,
            )
        return features.ids[indices].tolist()

    def _list_next_check(self) -> list[int]:
        """Return the first unlabelled image in a fixed random order, so that leaving the view does not avoid it."""
        if not self.analysis or self.analysis.predictions is None:
            return []
        order = np.random.default_rng([self._seed, _CHECK_STREAM]).permutation(self.catalogue.image_count)
        excluded_ids = [*self.given_labels, *self.check_ids, *self.analysis.features.error_messages]
        return order[~np.isin(order, excluded_ids)][:1].tolist()
