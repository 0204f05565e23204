"""A model's detectors, and the choice between them."""

from typing import NamedTuple, Self

from dtex.array_types import FloatArray
from dtex.classifiers.anomaly.detector import Detector
from dtex.model.anomaly_manifest import AnomalyManifest
from dtex.model.manifest import Part
from dtex.model.parts import raise_damaged_model
from dtex.model.reader import Model
from dtex.pipeline.reading import ScannedSample


class Detectors(NamedTuple):
    """A model's detectors. A grey image is judged by its luma alone, so the lack of colour is no defect."""

    grey: Detector
    colour: Detector | None

    @classmethod
    def from_model(cls, model: Model[AnomalyManifest]) -> Self:
        """Read the detectors, which are small enough to send with each task."""
        colour_part = model.manifest.colour_detector
        grey = _read_detector(model, model.manifest.grey_detector, has_colour=False)
        return cls(grey, _read_detector(model, colour_part, has_colour=True) if colour_part else None)

    def select_detector(self, sample: ScannedSample) -> Detector:
        """Return the detector for the image of `sample`."""
        return self.colour if self.colour and sample.has_colour else self.grey

    def compute_scores(self, sample: ScannedSample, pixels: FloatArray) -> FloatArray:
        """Return the scores of the cells of `pixels`, which are all or part of `sample`."""
        return self.select_detector(sample).compute_scores(pixels)


def _read_detector(model: Model[AnomalyManifest], part: Part, *, has_colour: bool) -> Detector:
    try:
        return Detector.from_arrays(model.read(part), model.manifest.recipe.components, has_colour=has_colour)
    except ValueError as error:
        raise_damaged_model(f"in {model.directory / 'parts' / part.name}, {error}")
