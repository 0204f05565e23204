"""Tell masks from the images that can lie in the same directories."""

from collections.abc import Container, Sequence
from typing import NamedTuple

from dtex.datasets.annotations.files import AnnotationFile, split_components
from dtex.datasets.annotations.matching import get_stem, remove_mask_affix
from dtex.datasets.layouts import is_annotation_name
from dtex.datasets.samples import Sample
from dtex.images.formats import IMAGE_SUFFIXES, is_zarr_name

_VOC_MASK_DIRECTORIES = ("SegmentationClassPNG", "SegmentationClass")  # older LabelMe has both
_PHOTOGRAPH_SUFFIXES = (".jpg", ".jpeg", ".tif", ".tiff", ".heic", ".webp", ".bmp")


class MaskFiles(NamedTuple):
    """The masks at a location.

    Attributes
    ----------
    files : list of AnnotationFile
    is_certain : bool
        Whether their names show that they are masks. If not, annotations in any other format take precedence.
    """

    files: list[AnnotationFile]
    is_certain: bool


def select_masks(files: Sequence[AnnotationFile], images: Sequence[Sample]) -> MaskFiles:
    """Return the image files among `files` that are masks."""
    candidates = [file for file in files if file.suffix in IMAGE_SUFFIXES or is_zarr_name(file.file_name)]
    for name in _VOC_MASK_DIRECTORIES:
        if masks := [file for file in candidates if name in file.directories]:
            return MaskFiles(masks, True)

    image_paths = {image.path for image in images}
    candidate_paths = {file.path for file in candidates}
    if image_paths.isdisjoint(candidate_paths):
        masks = [file for file in candidates if any(map(is_annotation_name, file.directories))]
        return MaskFiles(masks or candidates, bool(masks))
    if masks := list(filter(_has_mask_name, candidates)):
        return MaskFiles(masks, True)
    if not image_paths <= candidate_paths:  # the masks have their own directory among the images
        return MaskFiles(candidates, False)
    photographs = {_get_stem_path(file) for file in candidates if file.suffix in _PHOTOGRAPH_SUFFIXES}
    return MaskFiles([file for file in candidates if _is_beside_photograph(file, photographs)], False)


def _has_mask_name(file: AnnotationFile) -> bool:
    stem = get_stem(file.file_name)
    return remove_mask_affix(stem) != stem or any(map(is_annotation_name, file.directories))


def _is_beside_photograph(file: AnnotationFile, photographs: Container[tuple[str, ...]]) -> bool:
    return file.suffix == ".png" and _get_stem_path(file) in photographs


def _get_stem_path(file: AnnotationFile) -> tuple[str, ...]:
    return (*split_components(file.path)[:-1], get_stem(file.file_name))
