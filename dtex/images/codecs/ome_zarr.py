"""Open OME-Zarr images, in versions 0.1 to 0.5 of the specification."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, override

import numpy as np
import zarr

from dtex.config.channels import Channels
from dtex.config.pixel_size import PixelSize, create_pixel_size, find_unit_length
from dtex.errors import UnreadableImageError
from dtex.images.chunks import MAX_CHUNK_BYTES, Band, ChunkedImage, ChunkIndex, Level, Plane
from dtex.images.codecs.zarr_store import ReadOnlyStore
from dtex.images.errors import convert_decoding_errors
from dtex.images.files import ContentIdentity, hash_blocks
from dtex.images.formats import is_associated_image_name
from dtex.images.samples import STACK_MESSAGE, BandLayout, RawImage, SampleArray, find_depth_maximum

_FORMAT_NAME = "OME-Zarr"
_DEFAULT_AXES = "tczyx"  # the only ones before version 0.3
_MAX_BANDS = 4096
_DIGEST_CHUNK_COUNT = 19


class _ZarrPlane(Plane):
    """The channels that share their chunks, from `first_channel` on."""

    def __init__(self, array: Any, axes: list[str], first_channel: int) -> None:
        self._array = array
        self._axes = axes
        lengths = dict(zip(axes, array.shape, strict=True))
        chunk_lengths = dict(zip(axes, array.chunks, strict=True))
        self.shape = (lengths["y"], lengths["x"])
        self.chunk_shape = (min(chunk_lengths["y"], lengths["y"]), min(chunk_lengths["x"], lengths["x"]))
        self.band_count = min(chunk_lengths.get("c", 1), lengths.get("c", 1) - first_channel)
        self.dtype = array.dtype.newbyteorder("=")
        self._channels = slice(first_channel, first_channel + self.band_count)

    @override
    def read_chunks(self, indices: Sequence[ChunkIndex]) -> Iterator[SampleArray]:
        height, width = self.chunk_shape
        remaining_axes = [axis for axis in self._axes if axis in ("y", "x", "c")]
        order = [remaining_axes.index(axis) for axis in "yxc" if axis in remaining_axes]
        for row, column in indices:
            slices = {
                "y": slice(row * height, (row + 1) * height),
                "x": slice(column * width, (column + 1) * width),
                "c": self._channels,
            }
            with convert_decoding_errors(_FORMAT_NAME):
                chunk = self._array[*(slices.get(axis, 0) for axis in self._axes)]
            yield np.atleast_3d(chunk.transpose(order).astype(self.dtype, copy=False))


def open_ome_zarr(path: str, channels: Channels | None) -> tuple[ChunkedImage, ContentIdentity]:
    """Parse the metadata of an OME-Zarr image.

    Parameters
    ----------
    path : str
        The image's group, or the root that bioformats2raw wrote for one image. It may be an fsspec URL.
    channels : tuple of int or None
        The bands to read, from 1.

    Returns
    -------
    image : ChunkedImage
    identity : ContentIdentity

    Raises
    ------
    UnreadableImageError
        With the reason alone, if `path` is not one two-dimensional image, or needs other `channels`.
    """
    with convert_decoding_errors(_FORMAT_NAME):
        store = ReadOnlyStore(path)
        group = _open_image_group(store)
        attributes = _get_ome_attributes(group)
        multiscale = attributes["multiscales"][0]
        arrays = [group[dataset["path"]] for dataset in multiscale["datasets"]]
        axes = _read_axes(multiscale, arrays[0].ndim)
        _check_array(arrays[0], axes)

        level_bands = [_create_bands(array, axes) for array in arrays]
        descriptions = attributes.get("omero", {}).get("channels", [])
        names = tuple(str(description.get("label", "")) for description in descriptions)
        selection = BandLayout(len(level_bands[0]), names=names).select_bands(channels)
        levels = [Level([bands[index] for index in selection.colours]) for bands in level_bands]
        declared_white = _find_declared_white(descriptions, arrays[0].dtype)
        interpret_samples = partial(RawImage, declared_white=declared_white)
        image = ChunkedImage(levels, interpret_samples, pixel_size=_find_pixel_size(multiscale, axes))
    return image, ContentIdentity(partial(_hash_levels, level_bands), partial(store.compute_version, arrays[0].path))


def _get_ome_attributes(node: Any) -> Any:
    attributes = dict(node.attrs)
    return attributes.get("ome", attributes)


def _open_image_group(store: ReadOnlyStore) -> Any:
    try:
        group: Any = zarr.open_group(store, mode="r", use_consolidated=False)
    except FileNotFoundError, zarr.errors.ContainsArrayError:
        raise UnreadableImageError("not an OME-Zarr image: there is no Zarr group at this path") from None
    attributes = _get_ome_attributes(group)
    if "multiscales" in attributes:
        return group
    if "0" not in group or "plate" in attributes:
        raise UnreadableImageError("the Zarr group is not one OME-Zarr image; list the groups that have multiscales")
    if "1" in group and not _is_associated_image(group["1"]):
        raise UnreadableImageError("the OME-Zarr directory has several images; list each group, such as image.zarr/0")
    return group["0"]


def _is_associated_image(group: Any) -> bool:
    name = _get_ome_attributes(group).get("multiscales", [{}])[0].get("name", "")
    return is_associated_image_name(name)


def _read_axes(multiscale: Any, dimension_count: int) -> list[str]:
    """Return a name for each axis, of which "y", "x" and "c" are the image's."""
    declared_axes = multiscale.get("axes") or _DEFAULT_AXES[-dimension_count:]
    axes = []
    for axis in declared_axes:
        name = axis if isinstance(axis, str) else "c" if axis.get("type") == "channel" else axis["name"]
        axes.append(name.lower())
    if not {"y", "x"} <= set(axes):
        axes[-2:] = "y", "x"
    return [axis if axis in ("y", "x", "c") else f"other {index}" for index, axis in enumerate(axes)]


def _check_array(array: Any, axes: list[str]) -> None:
    lengths = dict(zip(axes, array.shape, strict=True))
    if any(length > 1 for axis, length in lengths.items() if axis not in ("y", "x", "c")):
        raise UnreadableImageError(STACK_MESSAGE)
    if lengths.get("c", 1) > _MAX_BANDS:
        raise UnreadableImageError(f"{lengths['c']:,} channels are over the limit of {_MAX_BANDS:,}")
    chunk_bytes = math.prod(array.chunks) * array.dtype.itemsize
    if chunk_bytes > MAX_CHUNK_BYTES:
        raise UnreadableImageError(
            f"a chunk of {chunk_bytes:,} bytes is over the limit of {MAX_CHUNK_BYTES:,}; save smaller chunks"
        )


def _create_bands(array: Any, axes: list[str]) -> list[Band]:
    channel_count = array.shape[axes.index("c")] if "c" in axes else 1
    bands: list[Band] = []
    while len(bands) < channel_count:
        plane = _ZarrPlane(array, axes, len(bands))
        bands += [Band(plane, index) for index in range(plane.band_count)]
    return bands


def _find_declared_white(descriptions: list[Any], dtype: np.dtype[Any]) -> int | None:
    """Return the maximum of the channels' display ranges, if they agree on that of a bit depth."""
    maxima = {description.get("window", {}).get("max", 0) for description in descriptions}
    white = maxima.pop() if len(maxima) == 1 else 0
    return find_depth_maximum(white, dtype) if white > 255 else None


def _find_pixel_size(multiscale: Any, axes: list[str]) -> PixelSize | None:
    transforms = [
        *multiscale["datasets"][0].get("coordinateTransformations", ()),
        *multiscale.get("coordinateTransformations", ()),
    ]
    scales = [transform["scale"] for transform in transforms if "scale" in transform]
    if not scales:
        return None
    sides = []
    for index in axes.index("x"), axes.index("y"):
        axis = multiscale["axes"][index]
        unit_length = find_unit_length(axis.get("unit") or "") if isinstance(axis, dict) else None
        sides.append(math.prod(scale[index] for scale in scales) * (unit_length or 0))
    return create_pixel_size(*sides)


def _hash_levels(level_bands: list[list[Band]]) -> str:
    """Return a digest of a sample of the full resolution, and of the smallest level, which covers the whole image."""
    sampled_levels = [level_bands[0], *level_bands[1:][-1:]]
    return hash_blocks(block for bands in sampled_levels for block in _iterate_level_sample(bands))


def _iterate_level_sample(bands: list[Band]) -> Iterator[bytes]:
    """Yield a level's format, then evenly spaced chunks."""
    planes = [*dict.fromkeys(band.plane for band in bands)]
    yield repr((planes[0].shape, len(bands), planes[0].dtype.name)).encode()
    grid_shape = (len(planes), *planes[0].grid_shape)
    flat_indices = np.unique(np.linspace(0, math.prod(grid_shape) - 1, _DIGEST_CHUNK_COUNT, dtype=np.int64))
    for plane_index, row, column in zip(*np.unravel_index(flat_indices, grid_shape), strict=True):
        yield next(planes[plane_index].read_chunks([(int(row), int(column))])).tobytes()
