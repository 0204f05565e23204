"""The figure of an explanation: one row for each region of the image, with the training regions that reconstruct it."""

import re
from collections.abc import Iterable

from PIL import Image, ImageDraw, ImageOps

from dtex.errors import InputError
from dtex.io import paths
from dtex.io.output_checks import check_output, get_suffix
from dtex.reporting.drawing import (
    BACKGROUND_COLOUR,
    SECONDARY_COLOUR,
    decode_jpeg,
    define_png_kind,
    draw_text,
    save_png,
)
from dtex.tasks.explanation import MAX_MATCHES, Explanation, Region, Support
from dtex.tasks.predictions import Prediction

# Sizes are in pixels. A column has one class's matches.
_TILE_SIZE = 112
_TILE_GAP = 8
_MARGIN = 20
_HEADER_HEIGHT = 108
_CAPTION_HEIGHT = 46
_FOOTER_HEIGHT = 28
_TILE_STRIDE = _TILE_SIZE + _TILE_GAP
_ROW_HEIGHT = _TILE_SIZE + _CAPTION_HEIGHT
_COLUMN_WIDTH = MAX_MATCHES * _TILE_STRIDE - _TILE_GAP
_COLUMN_STRIDE = MAX_MATCHES * _TILE_STRIDE + _MARGIN
_FIRST_COLUMN_LEFT = 2 * _MARGIN + _TILE_STRIDE
_MAX_HEIGHT = 100_000
_COLUMN_TITLES = ("Winner", "Runner-up")
_COLUMN_COLOURS = ((0, 102, 172), (184, 84, 0))
_FOOTER_TEXT = "Under each training region: its contribution to reconstructing the region on the left, and its file."


def _compute_pixel_box(image: Image.Image, region: Region) -> tuple[float, float, float, float]:
    right = min(region.left + region.side, 1)
    bottom = min(region.top + region.side, 1)
    return region.left * image.width, region.top * image.height, right * image.width, bottom * image.height


def _crop_tile(image: Image.Image, region: Region) -> Image.Image:
    scale = _TILE_SIZE / max(image.size)
    width = max(1, round(image.width * scale))
    height = max(1, round(image.height * scale))
    return image.resize((width, height), Image.Resampling.LANCZOS, _compute_pixel_box(image, region))


def _get_column_left(column_index: int) -> int:
    return _FIRST_COLUMN_LEFT + column_index * _COLUMN_STRIDE


def _get_underline_box(column_index: int) -> tuple[int, int, int, int]:
    left = _get_column_left(column_index)
    return left, _HEADER_HEIGHT - 10, left + _COLUMN_WIDTH, _HEADER_HEIGHT - 7


def _draw_header(figure: Image.Image, prediction: Prediction, labels: list[object]) -> None:
    max_width = figure.width - 2 * _MARGIN
    title = f"{prediction.label}, with confidence {prediction.confidence:.1%}"
    if prediction.reason:
        title += f" (unfamiliar: {prediction.reason})"
    draw_text(figure, (_MARGIN, 14), title, max_width, 20)
    draw_text(figure, (_MARGIN, 44), prediction.path, max_width, colour=SECONDARY_COLOUR)
    heading_top = _HEADER_HEIGHT - 32
    draw_text(figure, (_MARGIN, heading_top), "This image", _TILE_SIZE, 15)
    for column_index, label in enumerate(labels):
        colour = _COLUMN_COLOURS[column_index]
        heading = f"{_COLUMN_TITLES[column_index]}: {label}"
        draw_text(figure, (_get_column_left(column_index), heading_top), heading, _COLUMN_WIDTH, 15, colour)
        figure.paste(colour, _get_underline_box(column_index))


def _draw_region(figure: Image.Image, top: int, image: Image.Image, region: Region) -> None:
    figure.paste(_crop_tile(image, region), (_MARGIN, top))
    caption_top = top + _TILE_SIZE + 3
    if region.level == 1:
        draw_text(figure, (_MARGIN, caption_top), "full image", _TILE_SIZE, 12)
        return
    locator_icon = ImageOps.expand(Image.new("RGB", (30, 30), BACKGROUND_COLOUR), 1, SECONDARY_COLOUR)
    ImageDraw.Draw(locator_icon).rectangle(_compute_pixel_box(locator_icon, region), SECONDARY_COLOUR)
    figure.paste(locator_icon, (_MARGIN, caption_top + 1))
    draw_text(figure, (_MARGIN + 38, caption_top), "region", _TILE_SIZE - 38, 12)


def _draw_support(figure: Image.Image, left: int, top: int, support: Support) -> None:
    if not support.matches:
        origin = (left, top + _TILE_SIZE // 2 - 8)
        draw_text(figure, origin, "No region of this class contributed.", _COLUMN_STRIDE, colour=SECONDARY_COLOUR)
    caption_top = top + _TILE_SIZE + 3
    for match_index, match in enumerate(support.matches):
        tile_left = left + match_index * _TILE_STRIDE
        filename = re.split(r"[/\\]", match.path)[-1]
        figure.paste(_crop_tile(decode_jpeg(match.thumbnail), match.region), (tile_left, top))
        caption = f"{match.share:.1%}, inferred" if match.is_inferred else f"{match.share:.1%}"
        draw_text(figure, (tile_left, caption_top), caption, _TILE_SIZE, 12)
        draw_text(figure, (tile_left, caption_top + 16), filename, _TILE_SIZE, 11, SECONDARY_COLOUR)


def draw_explanation(explanation: Explanation) -> Image.Image:
    """Draw the figure of an explanation.

    Parameters
    ----------
    explanation : Explanation
        The prediction and its supporting regions.

    Returns
    -------
    PIL.Image.Image
        An RGB image with a row for each region, and a column for the winner and for any runner-up.
    """
    prediction = explanation.prediction
    image = decode_jpeg(explanation.image)
    labels = [label for label in (prediction.label, prediction.runner_up) if label is not None]
    width = _get_column_left(len(labels))
    height = _HEADER_HEIGHT + len(explanation.regions) * _ROW_HEIGHT + _FOOTER_HEIGHT
    figure = Image.new("RGB", (width, height), BACKGROUND_COLOUR)
    _draw_header(figure, prediction, labels)
    for row_index, (region, supports) in enumerate(explanation.regions.items()):
        top = _HEADER_HEIGHT + row_index * _ROW_HEIGHT
        _draw_region(figure, top, image, region)
        for column_index, support in enumerate(supports):
            _draw_support(figure, _get_column_left(column_index), top, support)
    draw_text(figure, (_MARGIN, height - _FOOTER_HEIGHT + 2), _FOOTER_TEXT, width - 2 * _MARGIN, 12, SECONDARY_COLOUR)
    return figure


def _is_explanation(image: Image.Image) -> bool:
    """Return whether `image` has the width of an explanation and the underline of the winner's heading."""
    valid_widths = [_get_column_left(column_count) for column_count in (1, 2)]
    if image.mode != "RGB" or image.width not in valid_widths or not _HEADER_HEIGHT < image.height < _MAX_HEIGHT:
        return False
    underline = image.crop(_get_underline_box(0))
    return underline.getcolors() == [(underline.width * underline.height, _COLUMN_COLOURS[0])]


_EXPLANATION_KIND = define_png_kind("an explanation figure", _is_explanation)


def check_explanation_output(location: str, inputs: Iterable[str]) -> None:
    """Check that an explanation's figure can be written.

    Parameters
    ----------
    location : str
        The output's path or URL.
    inputs : iterable of str
        The locations that the job reads.

    Raises
    ------
    InputError
        If `location` does not end in .png, is not writable, is an input, or holds anything but an earlier figure.
    """
    check_output(location, _EXPLANATION_KIND, inputs)
    if get_suffix(location) != ".png":
        raise InputError(f"output must be a PNG file; got output={paths.redact_url(location)!r}; end its name in .png.")


def save_explanation(location: str, explanation: Explanation) -> None:
    """Write the figure of an explanation as a PNG file.

    Parameters
    ----------
    location : str
        A path or URL that has passed `check_explanation_output`.
    explanation : Explanation
        The prediction and its supporting regions.
    """
    save_png(location, draw_explanation(explanation))
