"""Tell apart the pages of a TIFF file: channels, pyramid levels, masks and previews."""

import math
from collections import defaultdict
from itertools import islice
from typing import Any, NamedTuple

from dtex.errors import UnreadableImageError
from dtex.images.codecs.logs import capture_log
from dtex.images.codecs.tiff_planes import DAMAGED_MESSAGE
from dtex.images.formats import is_associated_image_name
from dtex.images.samples import STACK_MESSAGE

_MAX_PAGES = 1024
_MAX_SUBIFDS = 64
_MASK_PHOTOMETRIC = 4
_SLIDE_FLAGS = ("is_svs", "is_qpi", "is_ndpi", "is_scn", "is_bif", "is_philips")
_MIN_ASSOCIATED_IMAGE_RATIO = 16  # of the slide's pixels to those of its label or macro image
_CHANNEL_AXES = "CSE"  # tifffile's codes for channels, samples and wavelengths
_UNKNOWN_AXES = "IQ"


class LevelPages(NamedTuple):
    """The pages of one resolution.

    Attributes
    ----------
    pages : list of tifffile.TiffPage
        One page, or one for each channel.
    mask : tifffile.TiffPage or None
    images_per_page : int
        Above 1 where ImageJ stores all the channels after a single page header.
    names : tuple of str
        The channels' names, if the file has any.
    """

    pages: list[Any]
    mask: Any = None
    images_per_page: int = 1
    names: tuple[str, ...] = ()


def find_levels(file: Any, *, has_channel_choice: bool) -> list[LevelPages]:
    """Return the pages of the file's one image, from the full resolution down.

    Parameters
    ----------
    file : tifffile.TiffFile
    has_channel_choice : bool
        Whether the user selects channels, so that grey pages which no metadata describes count as channels.

    Raises
    ------
    UnreadableImageError
        With the reason alone, if the file has no page or several images.
    """
    pages = [page.aspage() for page in islice(file.pages, _MAX_PAGES + 1)]
    if len(pages) > _MAX_PAGES:
        raise UnreadableImageError(STACK_MESSAGE)
    if len(pages) == 1 and pages[0].is_reduced:  # the main page may be a SubIFD of its thumbnail
        pages += _list_subifds(pages[0])
    masks = [page for page in pages if _is_mask(page)]
    images = [page for page in pages if not _is_mask(page)]
    if not images:
        raise UnreadableImageError(DAMAGED_MESSAGE)

    main_page = max(images, key=lambda page: math.prod(_get_shape(page)))
    full_pages = [
        page
        for page in images
        if page is main_page or (_get_shape(page) == _get_shape(main_page) and not page.is_reduced)
    ]
    other_pages = [page for page in images if not any(page is full_page for full_page in full_pages)]
    if main_page.imagedepth > 1 or not all(_is_auxiliary(file, page, main_page) for page in other_pages):
        raise UnreadableImageError(STACK_MESSAGE)
    full_level = _arrange_channels(file, full_pages, has_channel_choice)
    subifds = [*_list_subifds(page) for page in full_level.pages]
    masks += filter(_is_mask, subifds)
    full_level = full_level._replace(mask=_find_mask(masks, main_page))
    return [full_level, *_find_reduced_levels(full_level, subifds or other_pages, masks)]


def _get_shape(page: Any) -> tuple[int, int]:
    return page.imagelength, page.imagewidth


def _get_sample_format(page: Any) -> tuple[Any, ...]:
    return page.samplesperpixel, page.dtype, page.bitspersample


def _is_mask(page: Any) -> bool:
    return bool(page.is_mask) or page.photometric == _MASK_PHOTOMETRIC


def _list_subifds(page: Any) -> list[Any]:
    with capture_log():  # the full resolution does not depend on its SubIFDs
        return [subifd.aspage() for subifd in islice(page.pages or (), _MAX_SUBIFDS)]


def _find_mask(masks: list[Any], page: Any) -> Any:
    return next((mask for mask in masks if _get_shape(mask) == _get_shape(page)), None)


def _is_scaled_copy(page: Any, main_page: Any) -> bool:
    """Return whether `page` is smaller than `main_page` and has its aspect ratio, but for rounding."""
    cross_difference = page.imagelength * main_page.imagewidth - page.imagewidth * main_page.imagelength
    return page.imagewidth < main_page.imagewidth and abs(cross_difference) <= 2 * max(_get_shape(main_page))


def _is_auxiliary(file: Any, page: Any, main_page: Any) -> bool:
    """Return whether `page` is a pyramid level, a thumbnail or a slide's label, and not a second image."""
    if page.is_reduced or (2 * page.imagewidth <= main_page.imagewidth + 1 and _is_scaled_copy(page, main_page)):
        return True
    is_slide = any(getattr(file, flag) for flag in _SLIDE_FLAGS)
    if not is_slide and not file.is_ome:
        return False
    if is_slide and not page.is_tiled:
        return True
    if _MIN_ASSOCIATED_IMAGE_RATIO * math.prod(_get_shape(page)) <= math.prod(_get_shape(main_page)):
        return True
    return is_associated_image_name(_find_series(file, page).name or "")


def _find_series(file: Any, page: Any) -> Any:
    """Return tifffile's series of the pages that have the shape of `page`."""
    with capture_log():  # tifffile falls back to generic series where metadata contradicts the pages
        all_series = [*file.series]
    return next((series for series in all_series if _get_shape(series.keyframe) == _get_shape(page)), all_series[0])


def _arrange_channels(file: Any, pages: list[Any], has_channel_choice: bool) -> LevelPages:
    """Return the full-resolution pages as channels. Raise UnreadableImageError if they are slices or frames."""
    page = pages[0]
    if len(pages) == 1 and (file.is_ome or page.is_tiled or page.compression != 1):
        return LevelPages(pages)  # only uncompressed images can follow a single page header
    series = _find_series(file, page)
    image_count = max(1, series.size // page.size)
    if len(pages) == image_count == 1:
        return LevelPages(pages)

    outer_axes = [
        axis for axis, size in zip(series.axes, series.shape, strict=True) if size > 1 and axis not in page.axes
    ]
    is_uniform = all(_get_sample_format(other) == _get_sample_format(page) for other in pages)
    if not is_uniform or page.samplesperpixel > 1 or len(outer_axes) > 1:
        raise UnreadableImageError(STACK_MESSAGE)
    if series.kind not in ("ome", "imagej") and (not outer_axes or outer_axes[0] in _UNKNOWN_AXES):
        if not has_channel_choice:
            raise UnreadableImageError(f"{STACK_MESSAGE}, or choose with --channels if its pages are channels")
        return LevelPages(pages, images_per_page=image_count if len(pages) == 1 else 1)
    if not outer_axes or outer_axes[0] not in _CHANNEL_AXES or len(pages) not in (1, image_count):
        raise UnreadableImageError(STACK_MESSAGE)

    names = tuple(name for name in series.coords.get("C", ()) if isinstance(name, str))
    names = tuple("" if name.startswith("Channel:") else str(name) for name in names)  # OME's default identifiers
    if len(pages) == 1:
        return LevelPages(pages, images_per_page=image_count, names=names)
    if series.kind == "ome":  # its metadata may list the channels in another order
        pages_by_offset = {page.offset: page for page in pages}
        pages = [pages_by_offset[frame.offset] for frame in series.pages]
    return LevelPages(pages, names=names)


def _find_reduced_levels(full_level: LevelPages, candidates: list[Any], masks: list[Any]) -> list[LevelPages]:
    """Return the smaller resolutions that have every channel and mask of `full_level`, in the same format."""
    main_page = full_level.pages[0]
    pages_by_shape = defaultdict(list)
    for page in candidates:
        has_same_format = _get_sample_format(page) == _get_sample_format(main_page)
        is_thumbnail = main_page.is_tiled and not page.is_tiled
        if has_same_format and not is_thumbnail and _is_scaled_copy(page, main_page):
            pages_by_shape[_get_shape(page)].append(page)
    levels = []
    for _, pages in sorted(pages_by_shape.items(), reverse=True):
        mask = _find_mask(masks, pages[0])
        has_every_channel = len(pages) == len(full_level.pages) * full_level.images_per_page
        if has_every_channel and (mask is None) == (full_level.mask is None):
            levels.append(LevelPages(pages, mask))
    return levels
