"""The physical size of a pixel, and units of length."""

import re
import unicodedata
from collections.abc import Sequence
from numbers import Real
from typing import NamedTuple

from dtex.errors import InputError

_DISPLAY_UNITS = {"km": 1e3, "m": 1.0, "mm": 1e-3, "um": 1e-6, "nm": 1e-9}
_UNIT_ALIASES = {
    1e3: "km kilometer",
    1.0: "m meter",
    1e-1: "dm decimeter",
    1e-2: "cm centimeter",
    1e-3: "mm millimeter",
    1e-6: "um μm micron micrometer",
    1e-9: "nm nanometer",
    1e-10: "å angstrom",
    1e-12: "pm picometer",
    0.0254: "in inch inches",
    0.3048: "ft foot feet",
    0.9144: "yd yard",
}
_METRES_PER_UNIT = {name: metres for metres, names in _UNIT_ALIASES.items() for name in names.split()}
_MIN_METRES = 1e-13
_MAX_METRES = 1e7
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_PIXEL_SIZE_PATTERN = re.compile(
    rf"(?P<width>{_NUMBER})\s*(?:[x×]\s*(?P<height>{_NUMBER})\s*)?(?P<unit>[^\W\d]+)(?:/(?:px|pixel))?"
)


class PixelSize(NamedTuple):
    """The width and height of one pixel of the upright image, in metres."""

    width: float
    height: float

    @property
    def area(self) -> float:
        """The area of one pixel, in square metres."""
        return self.width * self.height


def find_unit_length(unit: str) -> float | None:
    """Return the length in metres of a unit such as ``um``, ``µm`` or ``microns``, or None if it is unknown."""
    name = unicodedata.normalize("NFKC", unit).strip().lower().replace("metre", "meter")
    singular = name.removesuffix("s") if len(name) > 3 else name  # "ms" is not the plural of "m"
    return _METRES_PER_UNIT.get(name) or _METRES_PER_UNIT.get(singular)


def create_pixel_size(width: float, height: float) -> PixelSize | None:
    """Return the size with these sides in metres, or None unless both are plausible lengths.

    The sides are rounded, so that one size is equal in whichever unit it was given.
    """
    if not all(_MIN_METRES <= side <= _MAX_METRES for side in (width, height)):
        return None
    return PixelSize(float(f"{width:.9g}"), float(f"{height:.9g}"))


def parse_pixel_size(value: str | Sequence[float]) -> PixelSize:
    """Validate a pixel size.

    Parameters
    ----------
    value : str or pair of float
        A length with its unit, such as ``"0.5um"``, ``"30 cm"`` or ``"0.5x0.6um"``, or a width and a height in metres.

    Returns
    -------
    PixelSize

    Raises
    ------
    InputError
        If `value` has no known unit, or is not a plausible length.
    """
    size = None
    if isinstance(value, str):
        size = _parse_text(value)
    elif isinstance(value, Sequence) and len(value) == 2 and all(isinstance(side, Real) for side in value):
        size = create_pixel_size(*value)
    if size is None:
        raise InputError(
            f"--pixel-size must be a positive length with its unit, such as 0.5um, 0.1mm or 30cm; got {value!r}."
        )
    return size


def choose_length_unit(metres: float) -> tuple[str, float]:
    """Return the name and length in metres of the largest unit in which `metres` is at least 0.1."""
    return next(((name, length) for name, length in _DISPLAY_UNITS.items() if metres / length > 0.0999), ("nm", 1e-9))


def format_pixel_size(size: PixelSize) -> str:
    """Return `size` as `parse_pixel_size` takes it, to six significant digits."""
    unit, unit_length = choose_length_unit(min(size))
    sides = dict.fromkeys(f"{side / unit_length:g}" for side in size)
    return "x".join(sides) + unit


def _parse_text(text: str) -> PixelSize | None:
    match = _PIXEL_SIZE_PATTERN.fullmatch(text.strip())
    unit_length = find_unit_length(match["unit"]) if match else None
    if match is None or unit_length is None:
        return None
    width = float(match["width"])
    height = float(match["height"] or width)
    return create_pixel_size(width * unit_length, height * unit_length)
