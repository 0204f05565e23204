"""How a task gets its samples' pixels and content digests."""

import hashlib
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, fields
from math import prod
from typing import Any, NamedTuple

import numpy as np

from dtex.array_types import FloatArray
from dtex.config.channels import Channels
from dtex.config.pixel_size import PixelSize
from dtex.datasets.samples import Sample, UnreadableSample
from dtex.errors import InputError, UnreadableImageError
from dtex.execution.batches import CRASH_MESSAGE
from dtex.images.errors import ImageAccessError
from dtex.images.geometry import Box, Shape, compute_resampled_shape, limit_shape
from dtex.images.georeference import Georeference
from dtex.images.normalisation import ImageProfile
from dtex.images.source import ImageSource, open_array, open_image
from dtex.images.value_range import DEFAULT_NORMALISATION, UNIT_RANGE, Normalisation, ValueRange
from dtex.model.manifest import BaseManifest

_MAX_RETAINED_PIXELS = 20_000_000  # of the files that are opened for their headers and await decoding
_DIGEST_LENGTH = 32
_TILED_CACHE_BYTES = 52_000_000  # holds the file's tiles under one block of a map


class RegionAccess(NamedTuple):
    """What a task needs to read part of a large image without examining the rest.

    Attributes
    ----------
    profile : ImageProfile
        The value range and the colour mode of the full image.
    chunk_shape : tuple of int
        The height and width of the unit of decoding.
    is_striped : bool
        Whether each chunk spans the image's width.
    copy_location : str or None
        A tiled copy that the job has made of a file that cannot be read by region.
    """

    profile: ImageProfile
    chunk_shape: Shape
    is_striped: bool = False
    copy_location: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class ScannedSample(Sample):
    """A sample whose image has been examined once. Its `channels` and `pixel_size` are those that apply.

    Attributes
    ----------
    digest : str
        The hash of the file's or the array's content.
    image_shape : tuple of int
        The height and width of the full image.
    has_colour : bool
    value_range : ValueRange or None
        The range that the full image suggests, or None if its sample type fixes it.
    version : str
        The file's modification time or entity tag, where `digest` may not cover every byte.
    georeference : Georeference or None
        The map coordinates of the full image.
    region_access : RegionAccess or None
        None if each task decodes the full image.
    group_id : str
        The sample's group, given or inferred.
    fingerprint : bytes
        A perceptual hash, for finding near-duplicates.
    thumbnail : bytes
        A JPEG file, if the scan made one.
    """

    digest: str
    image_shape: Shape
    has_colour: bool
    value_range: ValueRange | None
    version: str = ""
    georeference: Georeference | None = field(default=None, compare=False, repr=False)
    region_access: RegionAccess | None = field(default=None, compare=False, repr=False)
    group_id: str = ""
    fingerprint: bytes = field(default=b"", repr=False)
    thumbnail: bytes = field(default=b"", repr=False)

    @property
    def shape(self) -> Shape:
        """The height and width of the sample, in its file's pixels."""
        return self.box.shape if self.box else self.image_shape

    def convert_to[S: ScannedSample](self, subclass: type[S], **extra_fields: Any) -> S:
        """Return this sample as an instance of `subclass`, which has `extra_fields` too."""
        values = {attribute.name: getattr(self, attribute.name) for attribute in fields(ScannedSample)}
        return subclass(**values, **extra_fields)


class SampleShapes(NamedTuple):
    """A sample's height and width in its file's pixels, and after resampling to a model's pixel size."""

    original: Shape
    resampled: Shape


def get_region_access(sample: Sample) -> RegionAccess | None:
    """Return how to read the sample by region, or None if it is not scanned or its image is decoded in full."""
    return sample.region_access if isinstance(sample, ScannedSample) else None


def has_strips(source: ImageSource) -> bool:
    """Return whether each chunk of `source` spans its width."""
    return source.chunk_shape[1] >= source.shape[1]


def choose_probe_paths(samples: Sequence[Sample]) -> list[str]:
    """Return a few of the samples' files, with which to check that workers can read them."""
    return [sample.path for sample in samples[:: len(samples) // 3 + 1] if sample.array is None]


def create_reread_error(sample: Sample, reason: object) -> InputError:
    """Return the error for an image that an earlier stage has read, and that the job therefore depends on."""
    return InputError(f"{sample} became unreadable during the job ({reason}); run again.")


def check_box(box: Box | None, image_shape: Shape) -> None:
    """Raise UnreadableImageError if `box` does not fit in an image of this height and width."""
    height, width = image_shape
    if box and (box.x + box.width > width or box.y + box.height > height):
        raise UnreadableImageError(f"the box lies outside the image of {width}×{height} pixels")


def _hash_array(array: Any, source: ImageSource) -> str:
    """Hash an in-memory image in a form that does not depend on a model's value range."""
    estimated_range = source.profile.estimated_range
    if estimated_range is None:
        values = source.read_region()
    else:
        values = np.ascontiguousarray(np.where(np.ma.getmaskarray(array), np.nan, np.asarray(array)))
    if estimated_range == UNIT_RANGE:
        values = values.astype(np.float32, copy=False)  # as `read_image` returns it
    digest = hashlib.sha256(values.data)
    digest.update(repr(values.shape).encode())
    return digest.hexdigest()[:_DIGEST_LENGTH]


class _Header(NamedTuple):
    """What is known about an image before it is decoded. An array's digest is empty."""

    digest: str
    version: str
    image_shape: Shape
    pixel_size: PixelSize | None


class SampleReader:
    """Reads the samples of one task. It opens each file once, and holds one decoded image at a time.

    Its methods raise UnreadableImageError with the reason alone, unless they say otherwise. That is an
    ImageAccessError if the cause is not the image's content, so that the result must not be cached.

    Parameters
    ----------
    normalisation : Normalisation, optional
    channels : tuple of int, optional
        The bands of a sample that names none.
    pixel_size : PixelSize, optional
        The size that samples are resampled to if they have one.
    """

    def __init__(
        self,
        normalisation: Normalisation = DEFAULT_NORMALISATION,
        channels: Channels | None = None,
        pixel_size: PixelSize | None = None,
    ) -> None:
        self._normalisation = normalisation
        self._channels = channels
        self._pixel_size = pixel_size
        self._headers: dict[str, _Header] = {}
        self._array_digests: dict[str, str] = {}
        self._errors: dict[str, UnreadableImageError] = {}
        self._retained_sources: dict[str, ImageSource] = {}
        self._retained_pixel_count = 0
        self._current_key: tuple[str, Channels | None] | None = None
        self._current_source: ImageSource | None = None

    def get_digest(self, sample: Sample) -> str:
        """Return a hash of the content of the sample's image, or the reason that there is none."""
        try:
            return self._get_header(sample).digest or self._get_array_digest(sample)
        except UnreadableImageError as error:
            return str(error)

    def get_cache_identity(self, sample: Sample) -> Any:
        """Return JSON-serialisable values that determine the sample's pixels, or the reason that it has none."""
        try:
            header = self._get_header(sample)
        except UnreadableImageError as error:
            return str(error)
        pixel_sizes = (header.pixel_size, self._pixel_size) if header.pixel_size else None
        return self.get_digest(sample), header.version, sample.box, sample.channels or self._channels, pixel_sizes

    def scan_sample(self, sample: Sample) -> ScannedSample:
        """Examine the sample's full image. The result omits an in-memory image, which the client has already."""
        source = self.open_source(sample)
        header = self._get_header(sample)
        check_box(sample.box, source.shape)
        profile = source.profile
        access = RegionAccess(profile, source.chunk_shape, has_strips(source)) if source.is_read_by_region else None
        return ScannedSample(
            sample.path,
            sample.name,
            sample.label,
            sample.group,
            sample.box,
            channels=sample.channels or self._channels,
            pixel_size=sample.pixel_size or source.pixel_size,
            digest=self.get_digest(sample),
            image_shape=source.shape,
            has_colour=profile.has_colour,
            value_range=profile.estimated_range,
            version=header.version,
            georeference=source.georeference,
            region_access=access,
        )

    def get_shapes(self, sample: Sample) -> SampleShapes:
        """Return the sample's shapes, without decoding it."""
        header = self._get_header(sample)
        check_box(sample.box, header.image_shape)
        shape = sample.box.shape if sample.box else header.image_shape
        return SampleShapes(shape, compute_resampled_shape(shape, header.pixel_size, self._pixel_size))

    def open_source(self, sample: Sample) -> ImageSource:
        """Return the sample's full image, and release the previous one."""
        key = (sample.path, sample.channels)
        if isinstance(sample, UnreadableSample) or key != self._current_key or self._current_source is None:
            self._current_source = None  # free it before the next is decoded
            self._current_source = self._pop_retained_source(sample.path) or self._open_checked_source(sample)
            self._current_key = key
        return self._current_source

    def read_sample(self, sample: Sample, shape: Shape | None = None) -> FloatArray:
        """Return the sample's pixels, resampled to `shape` or else to the reader's pixel size."""
        source = self.open_source(sample)
        shapes = self.get_shapes(sample)
        shape = shape or shapes.resampled
        # Interpolation would mix in the pixels around the box, and samples of one colour must be interchangeable.
        if shapes.resampled != shapes.original and (colour := self.find_uniform_colour(sample)):
            pixel = np.frombuffer(colour, np.float32).squeeze()
            return np.full((*shape, *pixel.shape), pixel)
        return source.read_region(sample.box, shape=shape)

    def find_uniform_colour(self, sample: Sample) -> bytes | None:
        """Return the sample's only pixel value as float32 bytes, if its file's chunks show that it has no other."""
        if sample.box is None:
            return None
        source = self.open_source(sample)
        shapes = self.get_shapes(sample)
        # `is_blank` would fetch chunks of the full resolution, which a smaller level makes unnecessary.
        uses_smaller_level = len(source.level_shapes) > 1 and prod(shapes.resampled) < prod(shapes.original)
        if uses_smaller_level or not source.is_blank(sample.box):
            return None
        return source.read_region(sample.box._replace(width=1, height=1)).tobytes()

    def read_pixels(
        self, samples: Sequence[Sample], max_size: int | None = None
    ) -> Iterator[FloatArray | UnreadableImageError]:
        """Yield each sample's pixels, reduced to at most `max_size` a side, or the reason that there are none."""
        for sample in samples:
            try:
                self.open_source(sample)
                shape = limit_shape(self.get_shapes(sample).resampled, max_size) if max_size else None
                yield self.read_sample(sample, shape)
            except UnreadableImageError as error:
                yield copy(error)

    def _pop_retained_source(self, path: str) -> ImageSource | None:
        source = self._retained_sources.pop(path, None)
        if source:
            self._retained_pixel_count -= prod(source.shape)
        return source

    def _get_array_digest(self, sample: Sample) -> str:
        if sample.path not in self._array_digests:
            self._array_digests[sample.path] = _hash_array(sample.array, self.open_source(sample))
        return self._array_digests[sample.path]

    def _get_header(self, sample: Sample) -> _Header:
        if isinstance(sample, ScannedSample):
            return _Header(sample.digest, sample.version, sample.image_shape, sample.pixel_size)
        if isinstance(sample, UnreadableSample) or sample.path not in self._headers:
            source = self._open_checked_source(sample)
            if self._retained_pixel_count + prod(source.shape) < _MAX_RETAINED_PIXELS or not self._retained_sources:
                self._retained_sources[sample.path] = source
                self._retained_pixel_count += prod(source.shape)
        header = self._headers[sample.path]
        return header._replace(pixel_size=sample.pixel_size) if sample.pixel_size else header

    def _open_checked_source(self, sample: Sample) -> ImageSource:
        """Open the sample's image. A file that has failed once is not opened again."""
        if isinstance(sample, UnreadableSample):
            error_type = ImageAccessError if sample.error_message == CRASH_MESSAGE else UnreadableImageError
            raise error_type(sample.error_message)
        if sample.path in self._errors:
            raise copy(self._errors[sample.path])
        try:
            return self._open_tiled_copy(sample) or self._open_original(sample)
        except UnreadableImageError as error:
            self._errors[sample.path] = copy(error)  # without the traceback, which holds the file's content
            raise

    def _open_tiled_copy(self, sample: Sample) -> ImageSource | None:
        access = get_region_access(sample)
        if access is None or access.copy_location is None:
            return None
        try:
            return open_image(
                access.copy_location,
                self._normalisation,
                profile=access.profile,
                prefers_regions=True,
                chunk_cache_bytes=_TILED_CACHE_BYTES,
            )
        except ImageAccessError:  # the sample has outlived the job that scanned it
            return None

    def _open_original(self, sample: Sample) -> ImageSource:
        channels = sample.channels or self._channels
        if sample.array is not None:
            source = open_array(sample.array, self._normalisation, channels=channels)
            self._headers[sample.path] = _Header("", "", source.shape, None)
            return source
        access = get_region_access(sample)
        source = open_image(
            sample.path,
            self._normalisation,
            channels=channels,
            profile=access.profile if access else None,
            chunk_cache_bytes=_TILED_CACHE_BYTES if access and not access.is_striped else 0,
        )
        if not isinstance(sample, ScannedSample) and sample.path not in self._headers:
            self._headers[sample.path] = _Header(source.digest, source.version, source.shape, source.pixel_size)
        expected = self._get_header(sample)
        if source.version != expected.version or (not source.version and source.digest != expected.digest):
            raise ImageAccessError("the file changed while dtex was reading it")
        return source


def create_model_reader(manifest: BaseManifest) -> SampleReader:
    """Return a reader that gives samples' pixels as this model sees them."""
    return SampleReader(manifest.normalisation, manifest.recipe.channels, manifest.recipe.pixel_size)
