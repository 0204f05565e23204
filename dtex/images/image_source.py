"""Read regions of an open image, at any scale."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from itertools import tee
from typing import IO, Self, override

from dtex.array_types import FloatArray
from dtex.config.pixel_size import PixelSize
from dtex.errors import UnreadableImageError
from dtex.images.blocks import iterate_profile_blocks
from dtex.images.chunks import ChunkedImage
from dtex.images.errors import convert_memory_errors
from dtex.images.files import ContentIdentity
from dtex.images.geometry import Box, Shape
from dtex.images.georeference import Georeference
from dtex.images.normalisation import BlockReader, ImageProfile, measure_profile, normalise_samples
from dtex.images.resampling import SCALE_TOLERANCE, AxisMapping, resample_region
from dtex.images.samples import EncodedImage, RawImage, check_size
from dtex.images.value_range import Normalisation
lazy from dtex.images.codecs.tiled_copy import write_tiled_copy

_WHOLE_IMAGE_BLOCK_SHAPE = (256, 256)


class ImageSource(ABC):
    """An open image. Threads may share it. Every failure is an UnreadableImageError with the reason alone.

    `dtex.images.source.open_image` and `open_array` create one. Coordinates and shapes are those of the upright image.

    Attributes
    ----------
    is_read_by_region : bool
        Whether a region decodes only the chunks that it touches. If not, the first use of the pixels
        decodes the entire image, and the source keeps the samples.
    """

    is_read_by_region: bool

    def __init__(self, identity: ContentIdentity, normalisation: Normalisation, profile: ImageProfile | None) -> None:
        self._identity = identity
        self._normalisation = normalisation
        self._profile = profile
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_details: object) -> None:
        self.close()

    @property
    @abstractmethod
    def level_shapes(self) -> list[Shape]:
        """The height and width of each level of the pyramid, from the full resolution down."""

    @property
    @abstractmethod
    def chunk_shape(self) -> Shape:
        """The height and width of the smallest part that can be decoded."""

    @property
    @abstractmethod
    def pixel_size(self) -> PixelSize | None:
        """The physical size of a pixel, if the file declares it."""

    @property
    @abstractmethod
    def georeference(self) -> Georeference | None:
        """The map coordinates of the pixels, if the file declares them."""

    @property
    def shape(self) -> Shape:
        """The height and width at full resolution."""
        return self.level_shapes[0]

    @cached_property
    def digest(self) -> str:
        """A hash that is equal for every copy: of the content or, for a large file, of blocks spread over it."""
        return self._identity.compute_digest()

    @cached_property
    def version(self) -> str:
        """A value that changes when the file is rewritten. It is empty unless the image is read by region."""
        return self._identity.compute_version()

    @property
    def profile(self) -> ImageProfile:
        """The value range, transparency, and grey or colour. It is measured on first use, unless it was given."""
        with self._lock, convert_memory_errors():
            if self._profile is None:
                self._profile = measure_profile(self._create_block_reader())
            return self._profile

    def read_region(self, box: Box | None = None, scale: float = 1.0, *, shape: Shape | None = None) -> FloatArray:
        """Read a rectangle of the image.

        Parameters
        ----------
        box : Box, optional
            In full-resolution pixels. By default, the entire image.
        scale : float, optional
            The output's size relative to the box. The coarsest level that is fine enough is resampled.
        shape : tuple of int, optional
            The output's height and width, instead of `scale`.

        Returns
        -------
        ndarray of float32, shape (height, width) or (height, width, 3)
            A new C-contiguous array from 0 to 1. Transparent pixels are NaN.

        Raises
        ------
        UnreadableImageError
            If `box` is not inside the image, the output is over the pixel limit, or the pixels cannot be decoded.
        """
        box = self._resolve_box(box)
        shape = shape or (max(1, round(box.height * scale)), max(1, round(box.width * scale)))
        check_size(*shape)
        with convert_memory_errors():
            if shape == box.shape:
                return self._read_pixels(0, box)
            level_index = self._choose_level(shape[0] / box.height, shape[1] / box.width)
            level_height, level_width = self.level_shapes[level_index]
            y_mapping = _map_axis(box.y, box.height, self.shape[0], level_height, shape[0])
            x_mapping = _map_axis(box.x, box.width, self.shape[1], level_width, shape[1])
            block_shape = self.chunk_shape if self.is_read_by_region else _WHOLE_IMAGE_BLOCK_SHAPE
            return resample_region(partial(self._read_pixels, level_index), block_shape, y_mapping, x_mapping)

    def write_tiled_copy(self, file: str | IO[bytes]) -> None:
        """Write the entire image as a tiled TIFF file, which gives the same pixels when it is opened with `profile`."""
        write_tiled_copy(file, partial(self._read_samples, 0), self.shape, self.profile.alpha_threshold)

    @abstractmethod
    def is_blank(self, box: Box) -> bool:
        """Return whether the stored chunks show that `box` has one value throughout.

        Absent and repeated uniform chunks are not decoded, and the first other chunk stays cached for `read_region`.
        The result is False unless the image is read by region.
        """

    @abstractmethod
    def close(self) -> None:
        """Release the file and the decoded samples."""

    @abstractmethod
    def _read_samples(self, level_index: int, box: Box) -> RawImage: ...

    @abstractmethod
    def _create_block_reader(self) -> BlockReader: ...

    def _read_pixels(self, level_index: int, box: Box) -> FloatArray:
        profile = self.profile
        return normalise_samples(self._read_samples(level_index, box), profile, self._normalisation)

    def _resolve_box(self, box: Box | None) -> Box:
        height, width = self.shape
        if box is None:
            return Box(0, 0, width, height)
        if not (0 <= box.x < box.x + box.width <= width and 0 <= box.y < box.y + box.height <= height):
            raise UnreadableImageError(f"the box lies outside the image of {width}×{height} pixels")
        return box

    def _choose_level(self, y_scale: float, x_scale: float) -> int:
        min_height = self.shape[0] * y_scale * (1 - SCALE_TOLERANCE)
        min_width = self.shape[1] * x_scale * (1 - SCALE_TOLERANCE)
        levels = enumerate(self.level_shapes)
        return max((index for index, shape in levels if shape[0] >= min_height and shape[1] >= min_width), default=0)


class WholeImageSource(ImageSource):
    """An image that is decoded in full, on first use."""

    is_read_by_region = False

    def __init__(
        self,
        image: EncodedImage,
        identity: ContentIdentity,
        normalisation: Normalisation,
        profile: ImageProfile | None,
    ) -> None:
        super().__init__(identity, normalisation, profile)
        self._image = image
        self._raw: RawImage | None = None

    @property
    @override
    def level_shapes(self) -> list[Shape]:
        return [self._image.shape]

    @property
    @override
    def chunk_shape(self) -> Shape:
        return self.shape

    @property
    @override
    def pixel_size(self) -> PixelSize | None:
        return self._image.pixel_size

    @property
    @override
    def georeference(self) -> Georeference | None:
        return self._image.georeference

    @override
    def is_blank(self, box: Box) -> bool:
        return False

    @override
    def close(self) -> None:
        self._raw = None

    @override
    def _read_samples(self, level_index: int, box: Box) -> RawImage:
        return self._load_samples().crop_box(box)

    @override
    def _create_block_reader(self) -> BlockReader:
        return lambda: [self._load_samples()]

    def _load_samples(self) -> RawImage:
        if (raw := self._raw) is not None:
            return raw
        with self._lock, convert_memory_errors():
            if self._raw is None:
                self._raw = self._image.decode()
            return self._raw


class RegionImageSource(ImageSource):
    """An image whose chunks are decoded on demand."""

    is_read_by_region = True

    def __init__(
        self,
        image: ChunkedImage,
        close_file: Callable[[], None],
        identity: ContentIdentity,
        normalisation: Normalisation,
        profile: ImageProfile | None,
    ) -> None:
        super().__init__(identity, normalisation, profile)
        self._image = image
        self._close_file = close_file

    @property
    @override
    def level_shapes(self) -> list[Shape]:
        return self._image.level_shapes

    @property
    @override
    def chunk_shape(self) -> Shape:
        return self._image.chunk_shape

    @property
    @override
    def pixel_size(self) -> PixelSize | None:
        return self._image.pixel_size

    @property
    @override
    def georeference(self) -> Georeference | None:
        return self._image.georeference

    @override
    def is_blank(self, box: Box) -> bool:
        with convert_memory_errors():
            return self._image.is_uniform(self._resolve_box(box))

    @override
    def close(self) -> None:
        self._image.clear_cache()
        self._close_file()

    @override
    def _read_samples(self, level_index: int, box: Box) -> RawImage:
        return self._image.read_samples(box, level_index)

    @override
    def _create_block_reader(self) -> BlockReader:
        [boxes] = tee(iterate_profile_blocks(self._image), 1)  # each further `tee` replays it from the start
        return lambda: map(self._image.read_samples, tee(boxes, 1)[0])


def _map_axis(start: int, length: int, full_length: int, level_length: int, output_length: int) -> AxisMapping:
    factor = level_length / full_length
    return AxisMapping(start * factor, (start + length) * factor, level_length, output_length)
