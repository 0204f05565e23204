"""Read masks, strokes and shapes, and rasterise them as a class for each pixel."""

from dtex.datasets.annotations.annotation import UNLABELLED, Annotation, AnnotationSet
from dtex.datasets.annotations.loading import build_array_annotations, load_annotations

__all__ = ["UNLABELLED", "Annotation", "AnnotationSet", "build_array_annotations", "load_annotations"]
