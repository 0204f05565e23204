"""The selection of an image's bands."""

from collections.abc import Iterable

from dtex.errors import InputError

#: One band number for grey, or three for red, green and blue. The first band is 1.
type Channels = tuple[int, ...]


def parse_channels(value: str | int | Iterable[int]) -> Channels:
    """Validate a selection of bands.

    Parameters
    ----------
    value : str, int or iterable of int
        One or three band numbers, such as ``2``, ``"4,3,2"`` or ``[4, 3, 2]``.

    Returns
    -------
    tuple of int

    Raises
    ------
    InputError
        If `value` is not one or three integers of at least 1.
    """
    if isinstance(value, str):
        items: list[object] = [*value.split(",")]
    else:
        items = [*value] if isinstance(value, Iterable) else [value]
    numbers = [str(item).strip() for item in items]
    if len(numbers) not in (1, 3) or not all(_is_band_number(number) for number in numbers):
        raise InputError(f"--channels must be one or three band numbers from 1, such as 2 or 4,3,2; got {value!r}.")
    return tuple(map(int, numbers))


def format_channels(channels: Channels) -> str:
    """Return `channels` as `parse_channels` takes them."""
    return ",".join(map(str, channels))


def _is_band_number(text: str) -> bool:
    return text.isdecimal() and len(text) < 10 and int(text) > 0
