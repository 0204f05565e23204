"""The scikit-learn interface of the anomaly detector."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from dtex.array_types import BoolArray, DoubleArray
from dtex.config.anomaly import AnomalyRecipe
from dtex.config.overrides import apply_overrides
from dtex.estimator.arguments import Location, convert_output, create_unreadable_error, warn_left_out
from dtex.estimator.base import ModelEstimator
from dtex.model.anomaly_manifest import AnomalyManifest
from dtex.model.reader import Model
from dtex.model.revisions import RevisionHistory
from dtex.reporting.anomaly_reports import AnomalyEvaluationResult, render_anomaly_report
from dtex.reporting.detection_outputs import DetectionDirectory
from dtex.reporting.heat_maps import render_heat_map
from dtex.reporting.trial_outputs import EvaluationDirectory
from dtex.tasks.anomaly.decisions import Detection
from dtex.tasks.anomaly.detection import DetectionParameters, detect_samples
from dtex.tasks.anomaly.evaluation import evaluate_anomaly_recipe
from dtex.tasks.anomaly.evaluation_sets import collect_evaluation_sets
from dtex.tasks.anomaly.training import train_anomaly_model
from dtex.tasks.inputs import DiscoveryOptions


class AnomalyDetector(ModelEstimator[AnomalyManifest]):
    """Find defects in texture images, from good images alone.

    `X` and ``**discovery`` are as in `TextureClassifier`, and so are the parameters after `settings`.

    Parameters
    ----------
    settings : mapping, optional
        Values for `false_reject_rate` or `components`, as with ``--set``.

    Attributes
    ----------
    threshold_ : float
        The score above which an image is defective, at the model's false reject rate.
    """

    _manifest_class = AnomalyManifest

    def __init__(
        self,
        *,
        settings: Mapping[str, Any] | None = None,
        seed: int | None = None,
        scheduler: Any = None,
        workers: int | None = None,
        store: Location | None = None,
        progress: bool = False,
    ) -> None:
        self.settings = settings
        self.seed = seed
        self.scheduler = scheduler
        self.workers = workers
        self.store = store
        self.progress = progress

    def fit(self, X: Any, y: Any = None, groups: Any = None, **discovery: Any) -> Self:
        """Learn what good images look like. Unreadable ones are left out with a warning.

        Parameters
        ----------
        X : images
            Good images of one surface or several.
        y : array-like of shape (image_count,), optional
            Only checked: labels that mark some images as defective are an error.
        groups : array-like of shape (image_count,), optional
            The images of a group are held out together to calibrate the scores.
        **discovery
            The options for finding and reading images.

        Returns
        -------
        AnomalyDetector
            This object.
        """
        recipe = self._build_recipe()
        dataset = self._collect_samples(X, y, groups, discovery)
        with self._open_runner() as runner, self._create_model_directory() as directory:
            result = train_anomaly_model(runner, directory, recipe, dataset.samples)
            warn_left_out(result.unreadable, stacklevel=2)
            self._set_model(result.model)
        self._history = RevisionHistory()  # the new model derives from no saved one
        return self

    def detect(
        self,
        X: Any,
        output: Location | None = None,
        *,
        score_maps: bool = False,
        false_reject_rate: float | None = None,
        threshold: float | None = None,
        **discovery: Any,
    ) -> list[Detection]:
        """Give each image a score, a status, a list of defects and a heat map.

        Parameters
        ----------
        X : images
        output : path or URL, optional
            A directory for the files that ``dtex detect`` writes.
        score_maps : bool, default=False
            Whether those files include each pixel's score. The results always do.
        false_reject_rate, threshold : float, optional
            Either one replaces the model's rate.
        **discovery
            The options for finding and reading images.

        Returns
        -------
        list of Detection
            In input order. A notebook shows each as its overlay.
        """
        self._check_trained()
        parameters = DetectionParameters.from_arguments(false_reject_rate=false_reject_rate, threshold=threshold)
        output = convert_output("output", output)
        samples, _, sources = self._collect_samples(X, discovery=discovery)
        directory = DetectionDirectory(output, samples, sources, has_score_maps=score_maps) if output else None
        with self._open_runner() as runner:
            detections = detect_samples(runner, self.model_, samples, parameters, render_heat_map)
            return list(directory.save_detections(detections) if directory else detections)

    def decision_function(self, X: Any) -> DoubleArray:
        """Return each image's score. Unlike in scikit-learn's outlier detectors, higher is more anomalous.

        Parameters
        ----------
        X : images

        Returns
        -------
        ndarray of shape (image_count,)
            A good image exceeds a score of `s` with a probability of about ``10 ** -s``.

        Raises
        ------
        InputError
            If an image cannot be read.
        """
        self._check_trained()
        samples = self._collect_samples(X).samples
        scores = []
        with self._open_runner() as runner:
            for detection in detect_samples(runner, self.model_, samples, DetectionParameters()):
                if detection.score is None:
                    raise create_unreadable_error(repr(detection.path), detection.reason, "detect")
                scores.append(detection.score)
        return np.array(scores)

    def predict(self, X: Any) -> BoolArray:
        """Return whether each image is defective. The parameter and the errors are those of `decision_function`."""
        return self.decision_function(X) > self.threshold_

    def evaluate(
        self,
        X: Any,
        *,
        test: Any = None,
        test_labels: Any = None,
        test_annotations: Any = None,
        output: Location | None = None,
        **discovery: Any,
    ) -> AnomalyEvaluationResult:
        """Measure AUROC and AUPRO and recommend a threshold, as ``dtex evaluate`` does. This needs no fitting.

        Parameters
        ----------
        X : images
            Good training images or, without `test`, a directory in MVTec AD's layout.
        test : images, optional
            Good and defective images. Unreadable ones are left out with a warning.
        test_labels : array-like of shape (test_image_count,), optional
            Whether each is defective, or names among which "good" is one. A directory or a list has its own.
        test_annotations : path or URL, or sequence of array-like or None, optional
            The defects' masks or shapes.
        output : path or URL, optional
            A directory for results.json and report.html.
        **discovery
            The options for finding and reading images.

        Returns
        -------
        AnomalyEvaluationResult
            A notebook shows it as the report.
        """
        recipe = self._build_recipe()
        output = convert_output("output", output)
        options = DiscoveryOptions.from_arguments(**discovery)
        sets = collect_evaluation_sets(X, test, test_labels, test_annotations, options)
        directory = EvaluationDirectory.prepare_summary(output, sets.training, sets.test) if output else None
        with self._open_runner() as runner:
            evaluation = evaluate_anomaly_recipe(runner, recipe, sets, render_heat_map)
        results = evaluation.results
        report = render_anomaly_report(evaluation)
        if directory:
            directory.build_summary_changes(results, report).apply_changes()
        warn_left_out(evaluation.unreadable, stacklevel=2)
        threshold = results["recommended"]["threshold"]
        return AnomalyEvaluationResult(results["auroc"], results["aupro"], threshold, results, report.decode())

    @staticmethod
    def _list_recipe_parameters(manifest: AnomalyManifest) -> dict[str, Any]:
        settings = manifest.recipe.model_dump(exclude={"preset", "seed"}, exclude_defaults=True)
        return {"settings": settings or None, "seed": manifest.recipe.seed}

    def _build_recipe(self) -> AnomalyRecipe:
        return apply_overrides(AnomalyRecipe(), self.settings, self.seed)

    def _set_model(self, model: Model[AnomalyManifest]) -> Self:
        self.threshold_ = DetectionParameters().compute_threshold(model.manifest)
        return super()._set_model(model)
