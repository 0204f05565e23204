"""Choose which of the files at a location are the annotations, and pair them with the images."""

import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dtex.datasets.annotations.files import AnnotationFile, Record
from dtex.datasets.annotations.formats import json_files, label_studio, voc, yolo
from dtex.datasets.annotations.mask_selection import select_masks
from dtex.datasets.annotations.matching import Matches, match_records
from dtex.datasets.samples import Sample
from dtex.errors import InputError

_MAX_LISTED_FILES = 5

_logger = logging.getLogger(__name__)


class _Candidates(NamedTuple):
    """The records of one kind, and the images that they can belong to."""

    records: list[Record]
    images: Sequence[Sample]


def select_records(source: str, files: Sequence[AnnotationFile], images: Sequence[Sample]) -> dict[str, Record]:
    """Return the record of each image's path, from the most exact kind of annotation that fits any image.

    Raises
    ------
    InputError
        If no annotation has an image. `source` names the location.
    """
    unmatched_records: list[Record] = []
    for records, candidate_images in _iterate_candidates(files, images):
        matches = match_records(records, candidate_images)
        if len(records) == len(candidate_images) == 1 and _needs_no_name(records[0]):
            matches = Matches({candidate_images[0].path: records[0]}, [])
        if matches.records:
            _report_unmatched(matches, candidate_images)
            return matches.records
        unmatched_records = unmatched_records or records
    if not unmatched_records:
        raise InputError(
            f"There are no annotations at {source}; give masks, or files of COCO, Pascal VOC, YOLO, LabelMe, "
            "Label Studio or GeoJSON. A mask beside its image needs a suffix such as _mask."
        )
    remedy = f"give each the name of its image, such as {images[0].name!r}"
    if label_studio.is_brush_file(unmatched_records[0].file):
        remedy = "Label Studio's PNG export does not name the images, so give its JSON export"
    raise InputError(f"No annotation at {source} has an image, starting with {unmatched_records[0].source}; {remedy}.")


def _iterate_candidates(files: Sequence[AnnotationFile], images: Sequence[Sample]) -> Iterator[_Candidates]:
    json_records = (json_files.list_records(file) for file in files if file.suffix in json_files.JSON_SUFFIXES)
    yield _Candidates([*records for records in json_records], images)

    brush_files = list(filter(label_studio.is_brush_file, files))
    yield _Candidates(label_studio.list_brush_records(brush_files), _exclude_files(images, brush_files))

    masks = select_masks(files, images)
    mask_candidates = _Candidates([Record(file) for file in masks.files], _exclude_files(images, masks.files))
    if masks.is_certain:
        yield mask_candidates
    yield _Candidates([*voc.list_records(file) for file in files if file.suffix == ".xml"], images)
    yield _Candidates(yolo.list_records(files), images)
    if not masks.is_certain and not brush_files:
        yield mask_candidates


def _exclude_files(images: Sequence[Sample], files: Sequence[AnnotationFile]) -> list[Sample]:
    excluded_paths = {file.path for file in files}
    return [image for image in images if image.path not in excluded_paths]


def _needs_no_name(record: Record) -> bool:
    """Return whether the only record belongs to the only image, whatever their names."""
    return record.is_named_after_image and (record.file.is_location or label_studio.is_brush_file(record.file))


def _report_unmatched(matches: Matches, images: Sequence[Sample]) -> None:
    if sources := [record.source for record in matches.unmatched_records]:
        _logger.warning("Left out %s with no image: %s.", *_describe_items(sources, "annotation"))
    if names := [repr(image.name) for image in images if image.path not in matches.records]:
        _logger.warning("Left out %s with no annotation: %s.", *_describe_items(names, "image"))


def _describe_items(names: list[str], noun: str) -> tuple[str, str]:
    """Return a count with its noun, and the first few names."""
    listed_names = names if len(names) <= _MAX_LISTED_FILES else [*names[:_MAX_LISTED_FILES], "…"]
    return f"{len(names):,} {noun}{'' if len(names) == 1 else 's'}", ", ".join(listed_names)
