"""Convert masks to labelled tiles. What a value means depends on all the masks of a set."""

import contextlib
import logging
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dtex.datasets.annotations.blended_masks import (
    COLOUR_TOLERANCE,
    MAX_CLASS_NUMBER,
    has_many_values,
    is_blended,
    quantise_codes,
)
from dtex.datasets.annotations.class_names import ClassNames, parse_colour
from dtex.datasets.annotations.files import AnnotationFile
from dtex.datasets.annotations.mask_codes import (
    COLOUR_OFFSET,
    VOID_CODE,
    decode_colours,
    encode_colours,
    encode_pixels,
    format_colour,
)
from dtex.datasets.annotations.mask_files import MaskSource, open_mask
from dtex.datasets.annotations.regions import (
    Drawing,
    Label,
    Region,
    Tile,
    create_tile,
    iterate_tile_boxes,
    replace_labels,
)
from dtex.errors import InputError, UnreadableImageError
from dtex.images.chunks import is_constant
from dtex.images.geometry import Box, Shape
from dtex.images.samples import RawImage, check_size, create_raw_image

_MAX_WHOLE_MASK_PIXELS = 1 << 26  # a larger mask is converted tile by tile, and its values must be exact
_MAX_VALUE_COUNT = 4096
_VOC_VOID_INDEX = 255
_VOC_VOID_COLOUR = COLOUR_OFFSET + 0xE0E0C0
_WHITE = 255
_MIN_CANVAS_FRACTION = 0.6

_logger = logging.getLogger(__name__)


class Mask(NamedTuple):
    """A mask whose values have no names yet.

    Attributes
    ----------
    tiles : list of Tile
        Their labels are the codes of `encode_pixels`.
    shape : tuple of int
    palette : dict of int to int, or None
        The code of the colour of each index that is used, if the codes are indices.
    is_estimated : bool
        Whether the codes were recovered from blended colours.
    is_mostly_white : bool
    """

    tiles: list[Tile]
    shape: Shape
    palette: dict[int, int] | None = None
    is_estimated: bool = False
    is_mostly_white: bool = False

    @property
    def codes(self) -> set[int]:
        """The distinct codes."""
        return {code for tile in self.tiles for code in tile.labels}

    def replace_codes(self, codes: Mapping[int, int]) -> Mask:
        """Return the mask with other codes, and without a palette."""
        return self._replace(tiles=[replace_labels(tile, codes.__getitem__) for tile in self.tiles], palette=None)


def read_mask(file: AnnotationFile) -> Mask:
    """Read a mask's file, or raise an InputError that names it."""
    with _convert_mask_errors(repr(file.name)), open_mask(file.path) as source:
        return _convert_source(source)


def read_opacity(file: AnnotationFile) -> np.ndarray:
    """Read a grey mask of one class as an array of shape (height, width)."""
    with _convert_mask_errors(repr(file.name)), open_mask(file.path) as source:
        return source.read_samples(Box(0, 0, *source.shape[::-1])).colours.max(axis=2)


def convert_mask(array: Any, name: str) -> Mask:
    """Convert an array of class numbers or colours. Masked, NaN and negative values are unlabelled."""
    try:
        samples = np.asarray(array)
    except ValueError:
        raise InputError(f"{name} must be a rectangular array of class numbers.") from None
    has_image_shape = samples.ndim == 2 or (samples.ndim == 3 and samples.shape[2] in (1, 3, 4))
    if not has_image_shape or samples.dtype.kind not in "biuf":
        raise InputError(
            f"{name} must be class numbers of shape (height, width), or colours of shape (height, width, 3 or 4); "
            f"got {samples.dtype} of shape {samples.shape}."
        )
    with _convert_mask_errors(name):
        check_size(*samples.shape[:2])
        raw = create_raw_image(samples)
        if np.ma.is_masked(array):
            raw = raw._replace(is_masked=np.atleast_3d(np.ma.getmaskarray(array)).any(axis=2))
        return _convert_source(MaskSource(samples.shape[:2], raw.crop_box))


def label_masks(masks: Sequence[Mask], class_names: ClassNames, names_by_key: Mapping[str, str]) -> list[Drawing]:
    """Name the values of a set of masks. `names_by_key` has the format's own names, by number or colour."""
    if _has_arbitrary_indices(masks):
        masks = [mask.replace_codes(mask.palette) if mask.palette else mask for mask in masks]
    masks = _merge_estimated_colours(masks, [*class_names.names_by_key, *names_by_key])
    if _has_white_canvas(masks) and not class_names.has_name(Label("255", ("#ffffff",))):
        _logger.warning("The masks are colours on white, which counts as 0; to make it a class, name it in --classes.")
        masks = [mask.replace_codes({code: code for code in mask.codes} | {_WHITE: 0}) for mask in masks]
    drawn_codes = {code for mask in masks for code in mask.codes} - {0, VOID_CODE}

    drawings = []
    for mask in masks:
        labels = {code: _create_label(code, mask, drawn_codes, names_by_key) for code in mask.codes}
        # 0 draws nothing, unless --classes names it.
        zero_label = labels.pop(0, None)
        if zero_label is not None and class_names.has_name(zero_label):
            labels[0] = zero_label
        tiles = [replace(tile, labels=tuple(map(labels.get, tile.labels))) for tile in mask.tiles]
        regions: list[Region] = [tile for tile in tiles if any(tile.labels)]
        drawings.append(Drawing(regions, mask.shape, is_complete=len(labels) == len(mask.codes)))
    return drawings


@contextlib.contextmanager
def _convert_mask_errors(name: str) -> Iterator[None]:
    try:
        yield
    except UnreadableImageError as error:
        raise InputError(f"Cannot use the mask {name}: {error}.") from error


def _convert_source(source: MaskSource) -> Mask:
    if math.prod(source.shape) <= _MAX_WHOLE_MASK_PIXELS:
        raw = source.read_samples(Box(0, 0, *source.shape[::-1]))
        if source.is_lossy or raw.alpha is not None or raw.colours.shape[2] > 1 or has_many_values(raw.colours):
            return _convert_drawing(source, raw)
        source = source._replace(read_samples=raw.crop_box)
    tiles = (_read_tile(source, box) for box in iterate_tile_boxes(source.shape))
    return _collect_tiles(tiles, source.shape, source.palette)


def _convert_drawing(source: MaskSource, raw: RawImage) -> Mask:
    """Convert a mask that may come from a paint program, whose values must be examined together."""
    codes = encode_pixels(raw)
    palette = source.palette
    if palette is not None and is_blended(codes) and is_blended(colour_codes := _encode_palette(palette)[codes]):
        codes = colour_codes
        palette = None
    is_estimated = palette is None and raw.colours.dtype == np.uint8 and (source.is_lossy or is_blended(codes))
    if is_estimated:
        codes = quantise_codes(codes, is_lossy=source.is_lossy)
    tiles = (create_tile(box, codes[box.slices]) for box in iterate_tile_boxes(source.shape))
    is_mostly_white = palette is None and bool(np.mean(codes == _WHITE) > _MIN_CANVAS_FRACTION)
    mask = _collect_tiles(tiles, source.shape, palette)
    return mask._replace(is_estimated=is_estimated, is_mostly_white=is_mostly_white)


def _collect_tiles(tiles: Iterable[Tile], shape: Shape, palette: np.ndarray | None) -> Mask:
    mask = Mask([], shape)
    distinct_codes: set[int] = set()
    for tile in tiles:
        distinct_codes.update(tile.labels)
        if len(distinct_codes) > _MAX_VALUE_COUNT:
            raise UnreadableImageError(f"it has over {_MAX_VALUE_COUNT:,} values; give each class one value or colour")
        mask.tiles.append(tile)
    if palette is None:
        return mask
    colours = _encode_palette(palette)
    return mask._replace(palette={index: int(colours[index]) for index in distinct_codes})


def _read_tile(source: MaskSource, box: Box) -> Tile:
    raw = source.read_samples(box)
    if raw.alpha is None and raw.is_masked is None and is_constant(raw.colours):
        raw = raw.crop_box(Box(0, 0, 1, 1))
    return create_tile(box, encode_pixels(raw))


def _encode_palette(palette: np.ndarray) -> np.ndarray:
    """Return the code of each RGBA colour. Black is a colour like any other if another index is transparent."""
    codes = encode_colours(palette[:, :3])
    is_transparent = palette[:, 3] == 0
    if is_transparent.any():
        codes[codes == 0] = COLOUR_OFFSET
    return np.where(is_transparent, 0, codes)


def _has_arbitrary_indices(masks: Sequence[Mask]) -> bool:
    """Return whether the colours identify the classes, because an editor or optimiser chose each file's palette."""
    palettes = [mask.palette for mask in masks if mask.palette]
    if any(len(set(palette.values())) < len(palette) for palette in palettes):
        return False
    indices_by_colour = defaultdict(set)
    for palette in palettes:
        for index, colour in palette.items():
            indices_by_colour[colour].add(index)
    other_codes = {code for mask in masks if not mask.palette for code in mask.codes} - {0}
    return (
        any(len(indices) > 1 for indices in indices_by_colour.values())
        or any(palette.get(0) and 0 in palette.values() for palette in palettes)  # black is not at index 0
        or 0 < max(indices_by_colour, default=0) <= MAX_CLASS_NUMBER  # the colours are the class numbers
        or any(code not in indices_by_colour.get(code, {code}) for code in other_codes)
    )


def _has_white_canvas(masks: Sequence[Mask]) -> bool:
    """Return whether the masks are strokes on a white page, which have no black to mark the unlabelled pixels."""
    codes = {code for mask in masks for code in mask.codes}
    return all(mask.is_mostly_white for mask in masks) and 0 not in codes and max(codes, default=0) > COLOUR_OFFSET


def _merge_estimated_colours(masks: Sequence[Mask], keys: Iterable[str]) -> list[Mask]:
    """Replace each estimated colour by a similar one that is named, or that another mask has."""
    known_codes = [0, *(code for key in keys if (code := _parse_code(key)) is not None)]
    known_codes += sorted({code for mask in masks if not (mask.is_estimated or mask.palette) for code in mask.codes})

    def find_known_code(code: int) -> int:
        if code in (VOID_CODE, COLOUR_OFFSET):
            return code
        differences = decode_colours(np.array(known_codes)).astype(int) - decode_colours(np.array(code))
        distances = np.abs(differences).max(axis=1)
        if distances.min() <= COLOUR_TOLERANCE:
            return known_codes[distances.argmin()]
        known_codes.append(code)
        return code

    return [
        mask.replace_codes({code: find_known_code(code) for code in sorted(mask.codes)}) if mask.is_estimated else mask
        for mask in masks
    ]


def _parse_code(key: str) -> int | None:
    if re.fullmatch(r"[0-9]{1,3}", key):
        return int(key)
    colour = parse_colour(key)
    return None if colour is None else int(encode_colours(np.array([list(bytes.fromhex(colour[1:]))]))[0])


def _create_label(code: int, mask: Mask, drawn_codes: set[int], names_by_key: Mapping[str, str]) -> Label:
    if code == VOID_CODE:
        return Label("")
    colour = mask.palette[code] if mask.palette else code
    keys = [format_colour(code) if code >= COLOUR_OFFSET else str(code)]
    if not _WHITE < colour < COLOUR_OFFSET:
        keys.append(format_colour(colour))
    if drawn_codes == {code} and code in (1, _WHITE):  # binary masks are saved with either value
        keys += ["1", "255"]
    has_colour_palette = any(index != entry for index, entry in (mask.palette or {}).items())
    if (code == _VOC_VOID_INDEX and has_colour_palette and len(drawn_codes) > 1) or colour == _VOC_VOID_COLOUR:
        return Label("", tuple(keys))
    return Label(next((names_by_key[key] for key in keys if key in names_by_key), keys[0]), tuple(keys))
