"""The scikit-learn interface of the pixel classifier."""

import os
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from dtex.config.pixel_recipe import PIXEL_PRESETS, build_pixel_recipe
from dtex.datasets.annotations import AnnotationSet, build_array_annotations, load_annotations
from dtex.errors import InputError
from dtex.estimator.arguments import Location, convert_output, create_unreadable_error, warn_left_out
from dtex.estimator.maps import MappingEstimator
from dtex.model.pixel_manifest import PixelManifest
from dtex.model.reader import Model
from dtex.model.revisions import RevisionHistory
from dtex.reporting.pixel_reports import PixelEvaluationResult, render_pixel_report
from dtex.reporting.trial_outputs import EvaluationDirectory
from dtex.tasks.evaluation.pixel_evaluation import PixelEvaluationParameters, evaluate_pixel_recipe, score_pixel_model
from dtex.tasks.inputs import Dataset, DiscoveryOptions, collect_samples
from dtex.tasks.label_types import parse_labels
from dtex.tasks.segmentation.area_maps import AreaMap
from dtex.tasks.segmentation.pixels.training import train_pixel_model
from dtex.tasks.segmentation.voting import FIRST_CLASS


class TextureSegmenter(MappingEstimator[PixelManifest]):
    """Label each pixel of texture images, from a few strokes, masks or shapes.

    `X` and ``**discovery`` are as in `TextureClassifier`, and so are the parameters after `settings`.

    Parameters
    ----------
    preset : {"default", "pretrained"}
        "pretrained" adds a backbone's tokens.
    settings : mapping, optional
        Values for `context`, `smoothing`, `oriented`, `backbone` or `unfamiliar`, as with ``--set``.

    Attributes
    ----------
    classes_ : ndarray of shape (class_count,)
        The labels, in the order of a map's values. They are integers if the masks' numbers have no names.
    """

    _manifest_class = PixelManifest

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
        y: Any,
        *,
        background: str | None = None,
        classes: str | Mapping[Any, str] | None = None,
        **discovery: Any,
    ) -> Self:
        """Train a pixel classifier. Unreadable images are left out with a warning.

        Parameters
        ----------
        X : images
            The training images.
        y : path or URL, or sequence of array-like or None
            Annotations in any format that ``--annotations`` takes, or a mask for each image in which 0 is unlabelled.
        background : str, optional
            The class of a mask's 0, and of the pixels outside every shape.
        classes : mapping or str, optional
            Names for the annotations' values, such as ``{1: "oxide", 2: "crack"}``.
        **discovery
            The options for finding and reading images.

        Returns
        -------
        TextureSegmenter
            This object.
        """
        recipe = build_pixel_recipe(self.preset, self.settings, self.seed)
        dataset = self._collect_samples(X, discovery=discovery)
        annotation_set = _collect_annotations(dataset, y, discovery, background=background, classes=classes)
        has_numbers = all(name.isdecimal() and str(int(name)) == name for name in annotation_set.classes)
        with self._open_runner() as runner, self._create_model_directory() as directory:
            result = train_pixel_model(
                runner, directory, recipe, dataset.samples, annotation_set, "int" if has_numbers else "str"
            )
            warn_left_out(result.unreadable, stacklevel=2)
            self._set_model(result.model)
        self._history = RevisionHistory()  # the new model derives from no saved one
        return self

    def map(
        self, X: Any, output: Location | None = None, *, unfamiliar: float | None = None, **discovery: Any
    ) -> list[AreaMap]:
        """Label each pixel, and measure each class's area.

        Parameters
        ----------
        X : images
        output : path or URL, optional
            A directory for the files that ``dtex map`` writes.
        unfamiliar : float, optional
            Replaces the model's setting. With 0, no pixel is unfamiliar.
        **discovery
            The options for finding and reading images.

        Returns
        -------
        list of AreaMap
            In input order. A notebook shows their overlays.
        """
        return self._map_images(X, output, discovery, unfamiliar=unfamiliar)

    def predict(self, X: Any) -> list[np.ma.MaskedArray]:
        """Return the label of each pixel. Unfamiliar, blank and transparent pixels are masked.

        Parameters
        ----------
        X : images

        Returns
        -------
        list of masked arrays of shape (height, width)
            Their values are among `classes_`.

        Raises
        ------
        InputError
            If an image cannot be read.
        """
        predictions = []
        for area_map in self.map(X):
            if area_map.fault:
                raise create_unreadable_error(repr(area_map.path), area_map.fault, "map")
            indices = area_map.values[:].astype(np.int16) - FIRST_CLASS
            predictions.append(np.ma.MaskedArray(self.classes_[np.maximum(indices, 0)], indices < 0))
        return predictions

    def score(
        self,
        X: Any,
        y: Any,
        *,
        background: str | None = None,
        classes: str | Mapping[Any, str] | None = None,
        **discovery: Any,
    ) -> float:
        """Return the mean IoU of the maps, over the classes in `y`. Unfamiliar and blank pixels count as wrong.

        Parameters
        ----------
        X : images
            The test images. Unreadable ones are left out with a warning.
        y, background, classes, **discovery
            The ground truth, as for `fit`. Its classes are matched to the model's by name.

        Returns
        -------
        float
            From 0 to 1.
        """
        self._check_trained()
        dataset = self._collect_samples(X, discovery=discovery)
        truth = _collect_annotations(dataset, y, discovery, background=background, classes=classes, for_training=False)
        with self._open_runner() as runner:
            mean_iou, unreadable = score_pixel_model(runner, self.model_, dataset.samples, truth)
        warn_left_out(unreadable, stacklevel=2)
        return mean_iou

    def evaluate(
        self,
        X: Any,
        y: Any,
        *,
        test: Any = None,
        test_annotations: Any = None,
        trials: int | None = None,
        background: str | None = None,
        classes: str | Mapping[Any, str] | None = None,
        output: Location | None = None,
        **discovery: Any,
    ) -> PixelEvaluationResult:
        """Measure each class's IoU and area error, as ``dtex evaluate`` does. This needs no fitting.

        Parameters
        ----------
        X, y, background, classes, **discovery
            As for `fit`. Unreadable images are left out with a warning.
        test : images, optional
            Train on all of `X` and test on these. By default, the images of `X` are held out in folds.
        test_annotations : path or URL, or sequence of array-like or None, optional
            The ground truth of `test`. Without `test`, it replaces `y` for the held-out images.
        trials : int, optional
            The number of folds. The default is 5.
        output : path or URL, optional
            A directory for results.json and report.html.

        Returns
        -------
        PixelEvaluationResult
            A notebook shows it as the report.
        """
        recipe = build_pixel_recipe(self.preset, self.settings, self.seed)
        output = convert_output("output", output)
        parameters = PixelEvaluationParameters.from_arguments(trials=trials)
        parameters.check_protocol(has_test_set=test is not None, has_test_annotations=test_annotations is not None)
        dataset = self._collect_samples(X, discovery=discovery)
        options = DiscoveryOptions.from_arguments(**discovery)
        test_set = None if test is None else collect_samples(test, options=options, array_prefix="test array")
        names = {"background": background, "classes": classes}
        training = _collect_annotations(dataset, y, discovery, **names)
        truth = training
        if test_annotations is not None:
            truth = _collect_annotations(test_set or dataset, test_annotations, discovery, **names, for_training=False)
        directory = EvaluationDirectory.prepare_summary(output, dataset, test_set) if output else None

        test_samples = test_set.samples if test_set else None
        with self._open_runner() as runner:
            evaluation = evaluate_pixel_recipe(
                runner, recipe, parameters, dataset.samples, training, truth, test_samples
            )
        report = render_pixel_report(evaluation)
        if directory:
            directory.build_summary_changes(evaluation.results, report).apply_changes()
        warn_left_out(evaluation.unreadable, stacklevel=2)
        return PixelEvaluationResult(evaluation.results["mean_iou"], evaluation.results, report.decode())

    @staticmethod
    def _list_recipe_parameters(manifest: PixelManifest) -> dict[str, Any]:
        recipe = manifest.recipe
        defaults = PIXEL_PRESETS.get(recipe.preset, recipe).model_dump()
        fields = recipe.model_dump(exclude={"preset", "seed"})
        settings = {key: value for key, value in fields.items() if value != defaults.get(key)}
        return {"preset": recipe.preset, "settings": settings or None, "seed": recipe.seed}

    def _set_model(self, model: Model[PixelManifest]) -> Self:
        self.classes_ = np.array(parse_labels(model.classes, model.manifest.label_type))
        return super()._set_model(model)


def _collect_annotations(dataset: Dataset, masks: Any, discovery: Mapping[str, Any], **options: Any) -> AnnotationSet:
    if isinstance(masks, str | os.PathLike):
        return load_annotations(os.fspath(masks), dataset.samples, encoding=discovery.get("encoding"), **options)
    if not hasattr(masks, "__len__") or len(masks) != len(dataset.samples):
        length = len(masks) if hasattr(masks, "__len__") else None
        raise InputError(
            f"y must be the path of annotations, or have a mask for each of {len(dataset.samples)} images; "
            f"got len(y)={length}."
        )
    return build_array_annotations(masks, **options)
