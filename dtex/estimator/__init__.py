"""The scikit-learn interface. It converts arguments and results, and the tasks do the work.

Pickles hold this module's path.
"""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, TransformerMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted

from dtex.array_types import DoubleArray, FloatArray
from dtex.datasets.labels import match_spelling
from dtex.errors import InputError
from dtex.estimator.arguments import (
    Location,
    check_readable,
    collect_test_samples,
    convert_output,
    warn_left_out,
)
from dtex.estimator.classifier_state import ClassifierState
from dtex.io.output_checks import check_output
from dtex.model.revisions import RevisionHistory
from dtex.model.writer import copy_model
from dtex.pipeline.decisions import Decisions
from dtex.tasks.audit import Finding, audit_samples
from dtex.tasks.classification import ClassificationParameters, classify_samples
from dtex.tasks.embedding import embed_samples, list_dimension_names
from dtex.tasks.explanation import Explanation, explain_sample, get_only_sample
from dtex.tasks.inputs import Dataset, DiscoveryOptions, list_labels
from dtex.tasks.parameters import TilingParameters
from dtex.tasks.predictions import Prediction, iterate_predictions
from dtex.tasks.selection import Suggestion, SuggestionParameters, list_suggestions, suggest_samples
from dtex.tasks.training.encoder import train_encoder
from dtex.tasks.training.train import train_model
from dtex.tasks.training.update import add_samples, remove_samples
from dtex.tasks.unlabelled import collect_optionally_labelled, collect_unlabelled, has_labels
lazy from dtex.reporting.explanations import check_explanation_output, save_explanation
lazy from dtex.reporting.notebook import EvaluationResult, ExplanationResult, RowList
lazy from dtex.reporting.reports import CLASSIFICATION_REPORT, render_evaluation_report, save_classification_report
lazy from dtex.reporting.suggestion_lists import check_suggestion_output, read_retained_rows, save_suggestions
lazy from dtex.reporting.trial_outputs import EvaluationDirectory
lazy from dtex.tasks.evaluation.evaluate import EvaluationParameters, evaluate_recipe
lazy from dtex.tasks.segmentation.area_maps import AreaMap

_READING_OPTIONS = ("encoding", "path_column", "channels", "pixel_size")


class TextureClassifier(ClassifierMixin, TransformerMixin, ClassifierState):
    """Label texture images from a few examples of each.

    Wherever a method takes images as `X`, they may be:

    - the path or URL of a directory, glob, image or list file;
    - a sequence of paths, Pillow images, and grey, RGB or RGBA arrays of any real type;
    - one array of shape (images, height, width) or (images, height, width, channels);
    - a DataFrame with the columns of a list file.

    Methods that take ``**discovery`` accept the command line's options for finding images: `label_pattern`,
    `group_pattern` and `exclude`, which are regular expressions, and a list's `encoding`, `path_column` and
    `label_column`. `channels`, such as (4, 3, 2), and `pixel_size`, such as "0.5um", say how to read the images.

    Parameters
    ----------
    preset : {"default", "fast", "pretrained", "lc-crc", "klein"}
        The recipe to start from.
    settings : mapping, optional
        Overrides of the preset, with the keys of ``--set``.
    seed : int, optional
        The seed of every random choice. The default is 0.
    scheduler : str or distributed.Client, optional
        "threads", "processes", an address or a scheduler file.
    workers : int, optional
        The number of cores to use on this machine.
    store : path or URL, optional
        The feature cache.
    progress : bool
        Whether to show progress on standard error, or in a notebook.

    Attributes
    ----------
    classes_ : ndarray of shape (class_count,)
        The labels, sorted, in the type that they were given in.
    weights_ : dict of str to float
        Each view's weight in the decision. They sum to 1.
    """

    def __init__(
        self,
        preset: str = "default",
        *,
        settings: Mapping[str, Any] | None = None,
        seed: int | None = None,
        scheduler: Any = None,
        workers: int | None = None,
        store: Location | None = None,
        progress: bool = False,
    ) -> None:
        self.preset = preset
        self.settings = settings
        self.seed = seed
        self.scheduler = scheduler
        self.workers = workers
        self.store = store
        self.progress = progress

    def fit(
        self,
        X: Any,
        y: Any = None,
        groups: Any = None,
        *,
        unlabelled: Any = None,
        tiles: str | None = None,
        **discovery: Any,
    ) -> Self:
        """Train a model. Unreadable images are left out with a warning.

        Parameters
        ----------
        X : images
            The training images.
        y : array-like of shape (image_count,), optional
            Their labels, unless `X` or `label_pattern` gives them.
        groups : array-like of shape (image_count,), optional
            Equal for the images of one specimen. An image with a missing value is a group of its own.
        unlabelled : images, optional
            A pool to learn from by self-training. It may include the images of `X`. A warning says if it is refused.
        tiles : str, optional
            Cut each image into samples: "3x3" or "200px".
        **discovery
            The options for finding and reading images.

        Returns
        -------
        TextureClassifier
            This object.
        """
        recipe = self._build_recipe()
        parameters = TilingParameters.from_arguments(tiles=tiles)
        dataset = self._collect_samples(X, y, groups, discovery, labelled=True)
        options = DiscoveryOptions.from_arguments(**discovery)
        pool = None if unlabelled is None else collect_unlabelled(unlabelled, options)
        with self._open_runner() as runner, self._create_model_directory() as directory:
            self._set_training_result(train_model(runner, directory, recipe, dataset, parameters, pool))
        self._history = RevisionHistory()  # the new model derives from no saved one
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the nearest class of each image. `classify` also says which images are unfamiliar.

        Parameters
        ----------
        X : images
            An unreadable one raises InputError.

        Returns
        -------
        ndarray of shape (image_count,)
            Elements of `classes_`, in input order.
        """
        label_indices = self._classify_images(X, return_probabilities=False).labels
        return self._get_model_labels()[label_indices]

    def predict_proba(self, X: Any) -> DoubleArray:
        """Return calibrated probabilities, given that each image is of a known class.

        Parameters
        ----------
        X : images
            An unreadable one raises InputError.

        Returns
        -------
        ndarray of shape (image_count, class_count)
            In the order of `classes_`.
        """
        probabilities = self._classify_images(X, return_probabilities=True).probabilities
        return probabilities[:, np.argsort(self._get_model_labels())]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of `predict`.

        Parameters
        ----------
        X : images
            An unreadable one raises InputError.
        y : array-like of shape (image_count,)
            Their true labels.
        sample_weight : array-like of shape (image_count,), optional
            Each image's weight in the mean.

        Returns
        -------
        float
            The fraction of correct labels.
        """
        predictions = self.predict(X)
        labels = list_labels(y, len(predictions))
        labels = [match_spelling(label, self.model_.classes) if isinstance(label, str) else label for label in labels]
        try:
            return float(accuracy_score(labels, predictions, sample_weight=sample_weight))
        except ValueError as error:
            raise InputError(f"y or sample_weight does not match the predictions: {error}") from None

    def transform(self, X: Any) -> FloatArray:
        """Return one vector for each image. Images of similar textures have near vectors.

        Parameters
        ----------
        X : images
            An unreadable one raises InputError.

        Returns
        -------
        ndarray of float32, shape (image_count, dimensions)
            Or the table that `set_output` asks for.
        """
        return self._embed_images(X)

    def fit_transform(self, X: Any, y: Any = None, **options: Any) -> FloatArray:
        """Train, and return the vectors of the training images.

        Parameters
        ----------
        X : images
            The training images.
        y : array-like of shape (image_count,), optional
            Their labels. If the images have none, the estimator is fitted for `transform` alone.
        **options
            As for `fit`. `exclude` leaves images out of training only.

        Returns
        -------
        ndarray of float32, shape (image_count, dimensions)
            As from `transform`.
        """
        images = list(X) if isinstance(X, Iterator) else X
        discovery = {name: value for name, value in options.items() if name not in ("groups", "unlabelled", "tiles")}
        dataset = collect_optionally_labelled(images, y, None, DiscoveryOptions.from_arguments(**discovery))
        if has_labels(dataset.samples) or options.get("unlabelled") is not None:
            self.fit(images, y, **options)
        else:
            self._fit_encoder(dataset, TilingParameters.from_arguments(tiles=options.get("tiles")))
        return self._embed_images(images, {name: options.get(name) for name in _READING_OPTIONS})

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns of `transform`, such as ``sift_0``.

        Parameters
        ----------
        input_features : None
            Ignored.

        Returns
        -------
        ndarray of str, shape (dimensions,)
            Each has a view's name and an index in that view.
        """
        check_is_fitted(self)
        return np.array(list_dimension_names(self.model_), dtype=object)

    def classify(
        self,
        X: Any,
        *,
        tiles: str | None = None,
        unfamiliar: float | None = None,
        report: Location | None = None,
        **discovery: Any,
    ) -> list[Prediction]:
        """Return the rows of ``dtex classify``. An unreadable image is a row, not an error.

        Parameters
        ----------
        X : images
            The images to label.
        tiles : str, optional
            Give a row for each tile: "3x3" or "200px".
        unfamiliar : float, optional
            The fraction of images of known classes that may be flagged, from 0 to below 1. The default is the model's.
        report : path or URL, optional
            An HTML report to write.
        **discovery
            The options for finding and reading images.

        Returns
        -------
        list of Prediction
            In input order.
        """
        self._check_trained()
        report = convert_output("report", report)
        parameters = ClassificationParameters.from_arguments(tiles=tiles, unfamiliar=unfamiliar)
        dataset = self._collect_samples(X, discovery=discovery)
        if report:
            check_output(report, CLASSIFICATION_REPORT, dataset.input_paths)
        with self._open_runner() as runner:
            classification = classify_samples(runner, self.model_, dataset.samples, parameters)
            if report:
                save_classification_report(runner, report, self.model_.classes, classification)
        return RowList(iterate_predictions(*classification, self._get_model_labels().tolist()))

    def explain(self, image: Any, output: Location | None = None, **discovery: Any) -> Explanation:
        """Find the training regions that reconstructed an image's regions.

        Parameters
        ----------
        image : path, Pillow image or array
            One image.
        output : path or URL, optional
            A PNG file to draw the explanation in.
        **discovery
            The options for finding and reading images.

        Returns
        -------
        Explanation
            A notebook shows it as that figure.
        """
        self._check_trained()
        output = convert_output("output", output)
        dataset = self._collect_samples(image if isinstance(image, str | os.PathLike) else [image], discovery=discovery)
        sample = get_only_sample(dataset.samples)
        if output:
            check_explanation_output(output, dataset.input_paths)
        with self._open_runner() as runner:
            explanation = explain_sample(runner, self.model_, sample)
        if output:
            save_explanation(output, explanation)
        return ExplanationResult(*explanation)

    def map(
        self,
        X: Any,
        output: Location | None = None,
        *,
        window: int | None = None,
        unfamiliar: float | None = None,
        **discovery: Any,
    ) -> list[AreaMap]:
        """Label large images pixel by pixel.

        Parameters
        ----------
        X : images
            The images to segment.
        output : path or URL, optional
            A directory for the files that ``dtex map`` writes.
        window : int, optional
            A window's height and width in pixels. The default is that of the training samples.
        unfamiliar : float, optional
            The fraction of windows of known classes that may be flagged. The default is the model's.
        **discovery
            The options for finding and reading images.

        Returns
        -------
        list of AreaMap
            In input order. A notebook shows their overlays.
        """
        return self._map_images(X, output, discovery, window=window, unfamiliar=unfamiliar)

    def add(self, X: Any, y: Any = None, groups: Any = None, *, tiles: str | None = None, **discovery: Any) -> Self:
        """Learn more images or classes. A directory that the model was loaded from stays as it is until `save`.

        Parameters
        ----------
        X : images
            The new training images. One that the model holds already is skipped, or takes the new label.
        y : array-like of shape (image_count,), optional
            Their labels, of the same type as the model's.
        groups : array-like of shape (image_count,), optional
            As for `fit`.
        tiles : str, optional
            As for `fit`.
        **discovery
            The options for finding and reading images.

        Returns
        -------
        TextureClassifier
            This object.
        """
        self._check_trained()
        parameters = TilingParameters.from_arguments(tiles=tiles)
        dataset = self._collect_samples(X, y, groups, discovery, labelled=True)
        with self._open_runner() as runner, self._create_model_directory() as directory:
            model = copy_model(self.model_, directory)
            return self._set_training_result(add_samples(runner, model, dataset, parameters, self._training_arrays))

    def remove(self, *labels: Any, images: Any = None) -> Self:
        """Remove classes or images. A directory that the model was loaded from stays as it is until `save`.

        Parameters
        ----------
        *labels
            The classes to remove.
        images : images, optional
            The training images to remove. They are recognised by content or, if that fails, by path.

        Returns
        -------
        TextureClassifier
            This object.
        """
        self._check_trained()
        if isinstance(images, str | os.PathLike):
            images = [images]
        samples = [] if images is None else self._collect_samples(images).samples
        with self._open_runner() as runner, self._create_model_directory() as directory:
            model = copy_model(self.model_, directory)
            return self._set_training_result(remove_samples(runner, model, labels, samples, self._training_arrays))

    def suggest(
        self, X: Any, count: int = 20, *, tiles: str | None = None, output: Location | None = None, **discovery: Any
    ) -> list[Suggestion]:
        """Choose the images that are most worth labelling next. This needs no fitting, and changes nothing.

        Once fitted, it skips the images that were given to it, and favours those that are uncertain or unfamiliar.

        Parameters
        ----------
        X : images
            The pool. Unreadable images are left out with a warning.
        count : int
            The most images to return.
        tiles : str, optional
            As for `fit`.
        output : path or URL, optional
            A list to write or extend, as ``dtex suggest`` does.
        **discovery
            The options for finding and reading images.

        Returns
        -------
        list of Suggestion
            The most valuable first.
        """
        recipe = self._build_recipe()
        output = convert_output("output", output)
        parameters = SuggestionParameters.from_arguments(count=count, tiles=tiles)
        dataset = self._collect_samples(X, discovery=discovery)
        if output:
            check_suggestion_output(output, dataset)
        retained_rows = read_retained_rows(output) if output else []
        model = self.model_ if hasattr(self, "classes_") else None
        with self._open_runner() as runner:
            suggestions = suggest_samples(runner, recipe, dataset, parameters, model, retained_rows)
        if output:
            save_suggestions(output, suggestions.samples)
        warn_left_out(suggestions.unreadable, stacklevel=2)
        return RowList(list_suggestions(dataset, suggestions.samples))

    def audit(
        self, X: Any, y: Any = None, groups: Any = None, *, tiles: str | None = None, **discovery: Any
    ) -> list[Finding]:
        """Rank the likely wrong labels, and find duplicates. This needs no fitting, and changes nothing.

        Parameters
        ----------
        X : images
            If they have no labels, only duplicates are found.
        y, groups : array-like of shape (image_count,), optional
            As for `fit`.
        tiles : str, optional
            As for `fit`.
        **discovery
            The options for finding and reading images.

        Returns
        -------
        list of Finding
            The rows of ``dtex audit``, in descending order of `doubt`.
        """
        recipe = self._build_recipe()
        parameters = TilingParameters.from_arguments(tiles=tiles)
        dataset = collect_optionally_labelled(X, y, groups, DiscoveryOptions.from_arguments(**discovery))
        with self._open_runner() as runner:
            return RowList(audit_samples(runner, recipe, dataset, parameters).findings)

    def evaluate(
        self,
        X: Any,
        y: Any = None,
        groups: Any = None,
        *,
        train_per_class: int | Sequence[int] | None = None,
        trials: int | None = None,
        test: Any = None,
        test_labels: Any = None,
        transductive: bool = False,
        tiles: str | None = None,
        output: Location | None = None,
        **discovery: Any,
    ) -> EvaluationResult:
        """Measure the recipe's accuracy, as ``dtex evaluate`` does. This needs no fitting, and changes nothing.

        Parameters
        ----------
        X : images
            The labelled images. Unreadable ones are left out with a warning.
        y, groups : array-like of shape (image_count,), optional
            As for `fit`.
        train_per_class : int or sequence of int, optional
            The training images for each class in seeded splits. The other images are tested.
        trials : int, optional
            The number of splits of each size. The default is 5.
        test : images, optional
            Train on all of `X` and test on these, in place of seeded splits.
        test_labels : array-like, optional
            The labels of `test`, unless it or `label_pattern` gives them.
        transductive : bool
            Whether each trial also learns from its test images, as `fit` does from `unlabelled`.
        tiles : str, optional
            As for `fit`.
        output : path or URL, optional
            A directory for results.json, report.html and each trial's files.
        **discovery
            The options for finding and reading images.

        Returns
        -------
        EvaluationResult
            A notebook shows it as the report.
        """
        recipe = self._build_recipe()
        output = convert_output("output", output)
        parameters = EvaluationParameters.from_arguments(
            train_per_class=train_per_class, trials=trials, tiles=tiles, transductive=transductive
        )
        parameters.check_protocol(has_test_set=test is not None)
        dataset = self._collect_samples(X, y, groups, discovery, labelled=True)
        test_set = collect_test_samples(test, test_labels, discovery, dataset.label_type)
        directory = EvaluationDirectory.prepare_outputs(output, parameters, dataset, test_set) if output else None
        with self._open_runner() as runner:
            evaluation = evaluate_recipe(runner, recipe, dataset, parameters, test_set)
            report = render_evaluation_report(runner, evaluation)
        if directory:
            directory.build_changes(evaluation, report).apply_changes()
        for entry in evaluation.results["unreadable"]:
            warnings.warn(f"Left out {entry['path']!r}: {entry['reason']}.", stacklevel=2)
        accuracy = {run["train_per_class"]: run["mean"] for run in evaluation.results["runs"]}
        return EvaluationResult(accuracy, evaluation.results, report.decode())

    def _fit_encoder(self, dataset: Dataset, parameters: TilingParameters) -> None:
        recipe = self._build_recipe()
        with self._open_runner() as runner, self._create_model_directory() as directory:
            self._set_model(train_encoder(runner, directory, recipe, dataset, parameters))
        self._training_arrays = {}

    def _embed_images(self, images: Any, discovery: Mapping[str, Any] = frozendict()) -> FloatArray:
        check_is_fitted(self)
        samples = self._collect_samples(images, discovery=discovery).samples
        with self._open_runner() as runner:
            embedding = embed_samples(runner, self.model_, samples)
        check_readable(samples, embedding.error_messages)
        return embedding.vectors

    def _classify_images(self, images: Any, *, return_probabilities: bool) -> Decisions:
        self._check_trained()
        samples = self._collect_samples(images).samples
        parameters = ClassificationParameters(return_probabilities=return_probabilities)
        with self._open_runner() as runner:
            decisions = classify_samples(runner, self.model_, samples, parameters).decisions
        errors = [
            reason if label < 0 else None for label, reason in zip(decisions.labels, decisions.reasons, strict=True)
        ]
        check_readable(samples, errors)
        return decisions
