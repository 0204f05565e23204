"""Choose the sample values that map to black and white."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dtex.errors import UnreadableImageError

#: Yields an image's opaque samples in strips, each time it is called.
type StripReader = Callable[[], Iterator[NDArray[Any]]]

_INTEGER_WHITE_LEVELS = (255, 1023, 4095, 16383, 65535)
# Radiance maps and standardised data would be nearly black on the 8-bit scale.
_MAX_SMALL_FLOAT_WHITE = 32
_FLOAT_WHITE_LEVELS = (1, 2, 4, 8, 16, _MAX_SMALL_FLOAT_WHITE, *_INTEGER_WHITE_LEVELS)
_WIDENING_FACTOR = 257  # 65535 / 255
# Resampling overshoots black and white, but not far, and seldom by a visible amount.
_MAX_OVERSHOOT = 0.25
_VISIBLE_OVERSHOOT = 0.02
_MAX_OVERSHOOT_FRACTION = 0.1
# A hot or dead pixel is in the lowest or highest 0.1% of the samples, and far from the others.
_SAMPLES_PER_OUTLIER = 1000
_OUTLIER_MARGIN = 0.25
_SUBSAMPLE_SIZE_PER_STRIP = 8192
_MAX_CLIPPED_PERCENT = 10
_MAX_RANGE_EXTENSION = 2


class ValueRange(NamedTuple):
    """The sample values that map to 0 and to 1."""

    black: float
    white: float

    @property
    def span(self) -> float:
        """The distance from black to white."""
        return self.white - self.black


class Normalisation(NamedTuple):
    """How a model scales samples of more than 8 bits.

    Attributes
    ----------
    value_range : ValueRange or None
        The range of the training images, which applies to every image that declares no bit depth.
        With None, each such image gets its own estimate.
    uses_declared_depth : bool
        False for a model of format 1, whose training images were scaled without it.
    """

    value_range: ValueRange | None = None
    uses_declared_depth: bool = True


UNIT_RANGE = ValueRange(0, 1)
DEFAULT_NORMALISATION = Normalisation()


class RangeStatistics(NamedTuple):
    """What an image's type, metadata and samples say about its range. `fixed` or `estimated` is always set.

    Attributes
    ----------
    fixed : ValueRange or None
        The range of samples that have, or were widened from, at most 8 bits. No model changes it.
    declared : ValueRange or None
        The range of the bit depth that the file declares.
    estimated : ValueRange or None
        The range that the samples suggest.
    central : ValueRange or None
        The lowest and highest deciles of the samples, which a model's range must not clip.
    is_saturated : bool
        Whether the largest sample equals the estimated white level.
    """

    fixed: ValueRange | None = None
    declared: ValueRange | None = None
    estimated: ValueRange | None = None
    central: ValueRange | None = None
    is_saturated: bool = False

    @property
    def suggested_range(self) -> ValueRange | None:
        """The range that the image contributes to a model's, or None if it is fixed."""
        return self.declared or self.estimated

    @property
    def has_known_depth(self) -> bool:
        """Whether the type, the metadata or saturated samples show the bit depth."""
        return bool(self.fixed or self.declared or self.is_saturated)

    def choose_range(self, normalisation: Normalisation) -> ValueRange:
        """Return the range of the declaration, the sample type, the model or the samples, in that order."""
        if self.declared is not None and normalisation.uses_declared_depth:
            return self.declared
        if self.fixed is not None:
            return self.fixed
        assert self.estimated is not None
        assert self.central is not None
        return _apply_model_range(normalisation.value_range, self.estimated, self.central)


def merge_value_ranges(ranges: Iterable[ValueRange | None]) -> ValueRange | None:
    """Merge the value ranges of several images.

    Parameters
    ----------
    ranges : iterable of ValueRange or None
        The estimated ranges. Each None is ignored.

    Returns
    -------
    ValueRange or None
        The smallest range that contains all of `ranges`, or None if each is None.
    """
    known_ranges = [value_range for value_range in ranges if value_range is not None]
    if not known_ranges:
        return None
    return ValueRange(min(black for black, _ in known_ranges), max(white for _, white in known_ranges))


def measure_range_statistics(
    read_strips: StripReader, dtype: np.dtype[Any], declared_white: int | None
) -> RangeStatistics:
    """Measure an image's range. Samples of at most 8 bits are not read, and most others are read once."""
    if declared_white is not None and declared_white < 255:
        return RangeStatistics(fixed=ValueRange(0, declared_white))
    if dtype == np.bool_:
        return RangeStatistics(fixed=UNIT_RANGE)
    if dtype == np.uint8:
        return RangeStatistics(fixed=ValueRange(0, 255))

    subsample, extremes = _summarise_samples(read_strips)
    low, high = _exclude_outliers(read_strips, subsample, extremes)
    declared = None
    if declared_white is not None and low >= 0:
        # Samples above the declared depth were shifted into the high bits of their type.
        declared = ValueRange(0, declared_white if high <= declared_white else np.iinfo(dtype).max)
    if _is_widened_from_8_bits(read_strips, low, high):
        return RangeStatistics(fixed=ValueRange(0, 65535), declared=declared)
    estimated = _estimate_value_range(read_strips, dtype, low, high)
    clipped_count = len(subsample) * _MAX_CLIPPED_PERCENT // 100
    central = ValueRange(float(subsample[clipped_count]), float(subsample[-1 - clipped_count]))
    return RangeStatistics(None, declared, estimated, central, is_saturated=high == estimated.white < 65535)


def _summarise_samples(read_strips: StripReader) -> tuple[NDArray[np.float64], ValueRange]:
    """Return evenly spaced samples, sorted, and the minimum and maximum of all the samples."""
    strip_subsamples = []
    low = math.inf
    high = -math.inf
    for strip in read_strips():
        # An odd stride does not stay in one column of an image whose width is a power of two.
        strip_subsamples.append(strip.ravel()[:: strip.size // _SUBSAMPLE_SIZE_PER_STRIP | 1].astype(np.float64))
        low = min(low, float(strip.min()))
        high = max(high, float(strip.max()))
    subsample = np.concatenate(strip_subsamples)
    subsample.sort()
    return subsample, ValueRange(low, high)


def _exclude_outliers(
    read_strips: StripReader, subsample: NDArray[np.float64], extremes: ValueRange
) -> tuple[float, float]:
    """Return the minimum and maximum of the samples, without hot and dead pixels."""
    low, high = extremes
    if not math.isfinite(2 * (high - low)):
        raise UnreadableImageError("some values are infinite; mark missing pixels with NaN")

    outlier_count = len(subsample) // _SAMPLES_PER_OUTLIER
    typical_low = float(subsample[outlier_count])
    typical_high = float(subsample[-1 - outlier_count])
    margin = _OUTLIER_MARGIN * (typical_high - min(typical_low, 0))
    if not outlier_count or margin <= 0:
        return low, high
    if low < min(typical_low, 0) - margin:
        low = typical_low
    if high > typical_high + margin:
        limit = np.float64(typical_high + margin)
        high = max(float(np.max(strip, initial=0, where=strip <= limit)) for strip in read_strips())
    return low, high


def _is_widened_from_8_bits(read_strips: StripReader, low: float, high: float) -> bool:
    """Return whether every sample is an 8-bit value multiplied by 257.

    A dark 8-bit image widened to 16 bits would otherwise be read as a brighter 12-bit or 14-bit one.
    """
    if low < 0 or not _WIDENING_FACTOR <= high <= 65535 or high % _WIDENING_FACTOR:
        return False
    return not any((strip % _WIDENING_FACTOR).any() for strip in read_strips())


def _estimate_value_range(read_strips: StripReader, dtype: np.dtype[Any], low: float, high: float) -> ValueRange:
    is_float = dtype.kind == "f"
    if is_float and low >= 0 and high <= 1:
        return UNIT_RANGE
    black = min(low, 0)
    if not is_float or all((strip == np.rint(strip)).all() for strip in read_strips()):
        return ValueRange(black, black + _round_up_to_white_level(high - black, _INTEGER_WHITE_LEVELS))
    white = _round_up_to_white_level(high / (1 + _MAX_OVERSHOOT), _FLOAT_WHITE_LEVELS)
    if low >= -_MAX_OVERSHOOT * white and _measure_overshoot_fraction(read_strips, white) <= _MAX_OVERSHOOT_FRACTION:
        return ValueRange(0, white)
    return ValueRange(black, black + _round_up_to_white_level(high - black, _FLOAT_WHITE_LEVELS))


def _apply_model_range(model_range: ValueRange | None, estimated: ValueRange, central: ValueRange) -> ValueRange:
    """Return the model's range, unless the image is in other units.

    The range is extended where it would clip much of the image, so that a brighter frame keeps its texture and its
    scale changes continuously.
    """
    if model_range is None or (estimated == UNIT_RANGE and model_range.span > _MAX_SMALL_FLOAT_WHITE):
        return estimated
    extended = ValueRange(min(model_range.black, central.black), max(model_range.white, central.white))
    return extended if extended.span <= _MAX_RANGE_EXTENSION * model_range.span else estimated


def _round_up_to_white_level(value: float, white_levels: tuple[int, ...]) -> float:
    """Return the first of `white_levels` that is at least `value`, or else the maximum of a larger bit depth."""
    return next((white for white in white_levels if value <= white), 2.0 ** math.frexp(value)[1] - 1)


def _measure_overshoot_fraction(read_strips: StripReader, white: float) -> float:
    """Return the fraction of the samples that are visibly outside the range from 0 to `white`."""
    # As float64 scalars, the bounds are not rounded to the type of the samples.
    low = np.float64(-_VISIBLE_OVERSHOOT * white)
    high = np.float64((1 + _VISIBLE_OVERSHOOT) * white)
    outside_count = 0
    total_count = 0
    for strip in read_strips():
        outside_count += int(np.count_nonzero((strip < low) | (strip > high)))
        total_count += strip.size
    return outside_count / total_count
