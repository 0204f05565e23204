"""Load the annotations of a list of samples."""

from collections.abc import Iterable, Sequence
from typing import Any

from dtex.datasets.annotations.alignment import align_drawing
from dtex.datasets.annotations.annotation import UNLABELLED, Annotation, AnnotationSet
from dtex.datasets.annotations.class_names import ClassesArgument, ClassNames, format_names, sort_classes
from dtex.datasets.annotations.files import Record, convert_format_errors, list_annotation_files
from dtex.datasets.annotations.masks import convert_mask, label_masks, read_mask
from dtex.datasets.annotations.name_files import MASK_NAME_FILES, find_class_names
from dtex.datasets.annotations.regions import Drawing, replace_labels
from dtex.datasets.annotations.selection import select_records
from dtex.datasets.samples import Sample
from dtex.errors import InputError
from dtex.io.paths import redact_url
from dtex.io.text import check_encoding


def load_annotations(
    location: str,
    samples: Sequence[Sample],
    *,
    background: str | None = None,
    classes: ClassesArgument = None,
    encoding: str | None = None,
    for_training: bool = True,
) -> AnnotationSet:
    """Read the annotations of `samples`, in the format that is found at `location`.

    A logged warning names the annotations that have no image, and the images that have no annotation.

    Parameters
    ----------
    location : str
        A file, a directory, an archive or a glob, local or at an fsspec URL.
    samples : sequence of Sample
        The images. They may include the masks.
    background : str, optional
        The class of a mask's value 0, and of the pixels outside every shape. By default they are unlabelled.
    classes : str or mapping, optional
        Names for values, colours or the format's own names, as in ``1=oxide,2=crack``.
    encoding : str, optional
        The codec of the text files. By default it is detected.
    for_training : bool
        Whether at least two classes are required.

    Returns
    -------
    AnnotationSet

    Raises
    ------
    InputError
        If a file is invalid or ambiguous, no annotation has an image, or there are too few or too many classes.
    """
    class_names = ClassNames(background, classes)
    if encoding is not None:
        check_encoding(encoding)
    source = repr(redact_url(location))
    files = list_annotation_files(location, encoding)
    images = {sample.path: sample for sample in samples}
    records = select_records(source, files, list(images.values()))
    drawings = _read_drawings(list(records.values()), class_names)
    sources = [record.source for record in records.values()]
    drawings = list(map(align_drawing, drawings, [images[path] for path in records], sources, strict=True))
    result = _build_annotations(source, sources, drawings, class_names, for_training)
    annotations = dict(zip(records, result.annotations, strict=True))
    return AnnotationSet(result.classes, [annotations.get(sample.path) for sample in samples])


def build_array_annotations(
    masks: Iterable[Any], *, background: str | None = None, classes: ClassesArgument = None, for_training: bool = True
) -> AnnotationSet:
    """Convert masks that are in memory. The other parameters and the errors are those of `load_annotations`.

    Parameters
    ----------
    masks : iterable of array-like or None
        For each sample, class numbers of shape (height, width), colours of shape (height, width, 3 or 4), or None.
        Negative, NaN and masked values are unlabelled.

    Returns
    -------
    AnnotationSet
    """
    class_names = ClassNames(background, classes)
    arrays = {f"y[{index}]": array for index, array in enumerate(masks)}
    converted_masks = {name: convert_mask(array, name) for name, array in arrays.items() if array is not None}
    drawings = label_masks(list(converted_masks.values()), class_names, {})
    result = _build_annotations("y", list(converted_masks), drawings, class_names, for_training)
    annotations = dict(zip(converted_masks, result.annotations, strict=True))
    return AnnotationSet(result.classes, list(map(annotations.get, arrays)))


def _read_drawings(records: list[Record], class_names: ClassNames) -> list[Drawing]:
    """Read records that are all masks, or all shapes."""
    if records[0].read_drawing is None:
        names_by_key = find_class_names(records[0].file, MASK_NAME_FILES)
        return label_masks([read_mask(record.file) for record in records], class_names, names_by_key)
    drawings = []
    for record in records:
        assert record.read_drawing is not None
        with convert_format_errors(record.source, record.format_name):
            drawings.append(record.read_drawing())
    return drawings


def _build_annotations(
    source: str, sources: list[str], drawings: list[Drawing], class_names: ClassNames, for_training: bool
) -> AnnotationSet:
    """Return the classes, and an annotation for each drawing."""
    labels = {label for drawing in drawings for region in drawing.regions for label in region.labels} - {None}
    names = {label: class_names.get_name(label) for label in labels}
    background = "" if all(drawing.is_complete for drawing in drawings) else class_names.background or ""
    classes = sort_classes([background, *names.values()], source)
    _check_class_count(source, classes, class_names, for_training)
    if for_training:
        class_names.report_unused_keys(labels)

    indices = {name: index for index, name in enumerate(classes)} | {"": UNLABELLED}
    annotations: list[Annotation | None] = []
    for drawing_source, drawing in zip(sources, drawings, strict=True):
        # Smaller regions are drawn last, so that none is hidden by one that contains it.
        ordered_regions = sorted(drawing.regions, key=lambda region: -region.area)
        regions = tuple(replace_labels(region, lambda label: indices[names[label]]) for region in ordered_regions)
        annotation = Annotation(drawing_source, regions, indices[background], drawing.shape, drawing.is_relative)
        annotations.append(annotation if regions or background else None)
    return AnnotationSet(classes, annotations)


def _check_class_count(source: str, classes: list[str], class_names: ClassNames, for_training: bool) -> None:
    if not classes:
        raise InputError(f"The annotations at {source} label no pixel; draw at least two classes.")
    if for_training and len(classes) == 1:
        remedy = (
            "draw another" if class_names.background else "name the other pixels with --background, or draw another"
        )
        raise InputError(f"The annotations at {source} have only the class {format_names(classes)}; {remedy}.")
