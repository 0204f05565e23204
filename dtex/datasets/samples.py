"""Samples: images, or boxes in images, with their labels."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from dtex.config.channels import Channels
from dtex.config.pixel_size import PixelSize
from dtex.images.geometry import Box
from dtex.images.tiling import Tiling
from dtex.redaction import redact_relative_url, redact_url


@dataclass(frozen=True, slots=True)
class Sample:
    """One image, or one box in it, before any pixel is read.

    Attributes
    ----------
    path : str
        An absolute local path or an fsspec URL, which any worker can open, or a unique identifier of `array`.
        It keeps a URL's credentials, so it belongs in no output, message or repr.
    name : str
        The path as the user wrote it, without credentials, for outputs and messages.
    label : str or None
        The class, where it is known.
    group : str or None
        The group, where the user gave one.
    box : Box or None
        The part of the image, or None for all of it.
    array : array-like or None
        The pixels, where they were given in memory.
    channels : tuple of int or None
        The bands to read, or None for the model's.
    pixel_size : PixelSize or None
        The size of the image's pixels, or None for the one that its file declares.
    """

    path: str = field(repr=False)
    name: str
    label: str | None = None
    group: str | None = None
    box: Box | None = None
    array: Any = field(default=None, compare=False, repr=False)
    channels: Channels | None = None
    pixel_size: PixelSize | None = None

    def __post_init__(self) -> None:
        if self.path.startswith(("http://", "https://")) and "://" not in self.name:
            object.__setattr__(self, "name", redact_relative_url(self.name))
        for attribute in ("name", "label", "group"):
            text = getattr(self, attribute)
            if text and "://" in text:
                object.__setattr__(self, attribute, redact_url(text))

    def __str__(self) -> str:
        return f"{self.name!r} at {tuple(self.box)}" if self.box else repr(self.name)

    def crop_to_box(self, box: Box) -> Self:
        """Return the part of this sample in `box`, which is relative to the sample's own top-left corner."""
        if self.box:
            box = box._replace(x=self.box.x + box.x, y=self.box.y + box.y)
        return replace(self, box=box)

    def split_into_tiles(self, tiling: Tiling, height: int, width: int) -> list[Self]:
        """Return the tiles of this sample, whose size is `height` by `width`."""
        return [self.crop_to_box(box) for box in tiling.compute_boxes(height, width)]

    def mark_unreadable(self, error_message: str) -> UnreadableSample:
        """Return this sample as one that cannot be used."""
        return UnreadableSample(self.path, self.name, self.label, self.group, self.box, error_message=error_message)


@dataclass(frozen=True, slots=True)
class UnreadableSample(Sample):
    """A sample that cannot be used. `error_message` gives the reason."""

    error_message: str = field(kw_only=True)
