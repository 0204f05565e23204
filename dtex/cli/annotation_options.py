"""The options with which ``train`` and ``evaluate`` take annotations."""

from collections.abc import Sequence
from dataclasses import dataclass

import click

from dtex.cli import options
from dtex.errors import InputError
lazy from dtex.datasets.annotations import AnnotationSet, load_annotations
lazy from dtex.datasets.samples import Sample


@dataclass(frozen=True)
class AnnotationArguments:
    """Where the annotations are, and what their classes are called."""

    annotations: str | None = None
    background: str | None = None
    classes: str | None = None

    def __post_init__(self) -> None:
        for name, value in (("background", self.background), ("classes", self.classes)):
            if value is not None and self.annotations is None:
                raise InputError(f"--{name} {value!r} applies to annotations; add --annotations, or leave it out.")

    def load_annotations(
        self, samples: Sequence[Sample], encoding: str | None, *, for_training: bool = True
    ) -> AnnotationSet:
        """Read the annotations of `samples`."""
        assert self.annotations is not None
        return load_annotations(
            self.annotations,
            samples,
            background=self.background,
            classes=self.classes,
            encoding=encoding,
            for_training=for_training,
        )


annotation_options = options.bundle_options(
    "annotation_arguments",
    AnnotationArguments,
    click.option(
        "--annotations",
        type=options.LOCATION,
        help="Masks, strokes, or COCO, VOC, YOLO, LabelMe, Label Studio or GeoJSON files that label the pixels.",
    ),
    click.option("--background", metavar="NAME", help="The class of a mask's 0, and of pixels outside every shape."),
    click.option("--classes", metavar="1=oxide,2=crack", help="Names for the annotations' values or colours."),
)
