"""Pair each annotation with its image."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from dtex.datasets.annotations.files import Record, split_components
from dtex.datasets.layouts import find_split_names, is_annotation_name
from dtex.datasets.samples import Sample
from dtex.errors import InputError
from dtex.images.formats import is_image_name, is_zarr_name
from dtex.io.path_lookup import normalise_text

_MASK_WORD = r"(?:(?:mask|label|stroke|scribble|annotation|segmentation)s?|anno|seg|gt|ground[-_ ]?truth)"
_MASK_AFFIX = re.compile(rf"[-_. ]{_MASK_WORD}$|^{_MASK_WORD}[-_. ]", re.IGNORECASE)
_IMAGE_AFFIX = re.compile(r"[-_. ](?:image|img)$|^(?:image|img)[-_. ]", re.IGNORECASE)
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(?:-|__)")  # Label Studio's
_UNSAFE_CHARACTER = re.compile(r"[^-\w.]")


class Matches(NamedTuple):
    """The record of each image that has one, keyed by its path, and the records that have no image."""

    records: dict[str, Record]
    unmatched_records: list[Record]


def match_records(records: Sequence[Record], images: Sequence[Sample]) -> Matches:
    """Match by file name, and among equal names by the directory names that occur on both sides.

    Raises
    ------
    InputError
        If a record fits several images, or an image several records.
    """
    if not records:
        return Matches({}, [])
    image_directories = [_split_directories(image.path) for image in images]
    record_directories = list(map(_list_record_directories, records))
    root_depth = _count_common_ancestors(image_directories + record_directories)
    shared_names = _collect_names(image_directories, root_depth) & _collect_names(record_directories, root_depth)

    def select_shared_names(directories: list[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for name in directories[root_depth:] if name in shared_names))

    indices: defaultdict[tuple[int, str, tuple[str, ...]], list[Sample]] = defaultdict(list)
    for image, directories in zip(images, image_directories, strict=True):
        for rank, key in enumerate(_list_image_keys(split_components(image.path)[-1])):
            indices[rank, key, select_shared_names(directories)].append(image)

    matches = Matches({}, [])
    for record, directories in zip(records, record_directories, strict=True):
        keys = ((rank, key, select_shared_names(directories)) for rank, key in _iterate_record_keys(record))
        candidates = next((indices[key] for key in keys if key in indices), None)
        if candidates is None:
            matches.unmatched_records.append(record)
            continue
        image = _choose_image(record, candidates, root_depth)
        previous_record = matches.records.setdefault(image.path, record)
        if previous_record is not record:
            raise InputError(
                f"{image.name!r} has two annotations, {previous_record.source} and {record.source}; "
                "give the directory or file that has only one."
            )
    return matches


def get_stem(file_name: str) -> str:
    """Return a file name without its suffixes, as in ``slide.ome.tif`` or ``photo.jpg.json``."""
    stem = posixpath.splitext(file_name)[0]
    if is_image_name(stem) or is_zarr_name(stem):
        stem = posixpath.splitext(stem)[0]
    return stem.removesuffix(".ome")


def remove_mask_affix(stem: str) -> str:
    """Return a stem without a word such as ``_mask``."""
    return _MASK_AFFIX.sub("", stem, count=1)


def _split_directories(path: str) -> list[str]:
    return [normalise_text(name) for name in split_components(path)[:-1]]


def _list_record_directories(record: Record) -> list[str]:
    directories = _split_directories(record.file.path)
    if not record.is_named_after_image:  # as in instances_train.json
        directories += sorted(find_split_names(record.file.file_name)) + _split_directories(record.image_name or "")
    return directories


def _count_common_ancestors(directory_lists: list[list[str]]) -> int:
    levels = zip(*directory_lists, strict=False)
    return len(list(takewhile(lambda names: len(set(names)) == 1, levels)))


def _collect_names(directory_lists: Iterable[list[str]], root_depth: int) -> set[str]:
    return {name for directories in directory_lists for name in directories[root_depth:]}


def _list_image_keys(file_name: str) -> tuple[str, str, str, str]:
    """Return the keys of an image, from the strictest to the loosest."""
    file_name = normalise_text(file_name)
    stem = get_stem(file_name)
    return file_name, stem, _simplify_stem(stem), _simplify_stem(_IMAGE_AFFIX.sub("", stem))


def _iterate_record_keys(record: Record) -> Iterator[tuple[int, str]]:
    """Yield the keys to try in order, each with its index in the result of `_list_image_keys`."""
    declared_name = normalise_text((split_components(record.image_name or "") or [""])[-1])
    declared_stem = get_stem(declared_name)
    if record.is_named_after_image:
        file_name = normalise_text(record.file.file_name)
        stem = get_stem(file_name)
        yield 0, declared_name if declared_stem == stem else posixpath.splitext(file_name)[0]
        for name in (stem, remove_mask_affix(stem)):
            yield from ((1, name), (2, _simplify_stem(name)))
        yield 3, _simplify_stem(remove_mask_affix(stem))
    if declared_name:
        yield from ((0, declared_name), (1, declared_stem), (2, _simplify_stem(declared_stem)))
    for stem in (declared_stem, get_stem(record.file.file_name) if record.is_named_after_image else ""):
        if _UPLOAD_PREFIX.match(stem):
            yield 2, _simplify_stem(_UPLOAD_PREFIX.sub("", stem))


def _simplify_stem(stem: str) -> str:
    """Remove case, and the characters that Label Studio removes from the name of an upload."""
    return _UNSAFE_CHARACTER.sub("", normalise_text(stem).replace(" ", "_")).casefold()


def _choose_image(record: Record, candidates: list[Sample], root_depth: int) -> Sample:
    """Return the only candidate, not counting those in other directories of masks."""
    if len(candidates) > 1:
        candidates = [
            image
            for image in candidates
            if not any(map(is_annotation_name, _split_directories(image.path)[root_depth:]))
        ] or candidates
    if len(candidates) > 1:
        raise InputError(
            f"The annotation {record.source} could belong to {candidates[0].name!r} or {candidates[1].name!r}; "
            "give the annotations the same subdirectories as the images, or --exclude one."
        )
    return candidates[0]
