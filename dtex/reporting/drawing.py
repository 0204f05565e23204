"""Drawing helpers for figures and overlays: text in any script, and JPEG and PNG files."""

import contextlib
import io
from collections.abc import Callable
from functools import cache, lru_cache
from typing import IO

import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin
lazy import imagecodecs

from dtex.io.output_checks import OutputKind
from dtex.io.outputs import write_output

TEXT_COLOUR = (28, 32, 38)
SECONDARY_COLOUR = (95, 102, 112)
BACKGROUND_COLOUR = (255, 255, 255)

type Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

_NONCHARACTER = "\U0010ffff"  # every font draws its missing-glyph symbol for this
# Pillow searches the system's fonts for these: those of Linux, macOS and Windows, in that order.
_FONT_FILENAMES = (
    *("DejaVuSans.ttf", "NotoSansCJK-Regular.ttc", "wqy-microhei.ttc", "FreeSans.ttf"),
    "Arial Unicode.ttf",
    *("segoeui.ttf", "msyh.ttc", "malgun.ttf", "Nirmala.ttf", "LeelawUI.ttf"),
)


@cache
def _load_fonts(font_size: int) -> list[Font]:
    fonts: list[Font] = []
    for filename in _FONT_FILENAMES:
        with contextlib.suppress(OSError):
            fonts.append(ImageFont.truetype(filename, font_size))
    return [*fonts, ImageFont.load_default(font_size)]


@lru_cache(4096)
def _has_glyph(font: Font, character: str) -> bool:
    return character.isprintable() and bytes(font.getmask(character)) != bytes(font.getmask(_NONCHARACTER))


def select_font(text: str, font_size: int) -> tuple[str, Font]:
    """Return the drawable form of `text`, and the font that has glyphs for the most of its characters.

    A character without a glyph is escaped, since missing-glyph symbols would make different labels look identical.
    """
    font = max(_load_fonts(font_size), key=lambda font: sum(_has_glyph(font, character) for character in text))
    characters = (character if _has_glyph(font, character) else ascii(character)[1:-1] for character in text)
    return "".join(characters), font


def draw_text(
    image: Image.Image,
    origin: tuple[int, int],
    text: str,
    max_width: int,
    font_size: int = 13,
    colour: tuple[int, ...] = TEXT_COLOUR,
) -> None:
    """Draw one line at the (x, y) `origin`, with an ellipsis for its middle if it exceeds `max_width` pixels."""
    full_text, font = select_font(text, font_size)
    displayed_text = full_text
    affix_length = min(len(full_text), max_width) // 2
    while font.getlength(displayed_text) > max_width and affix_length:
        displayed_text = f"{full_text[:affix_length]}…{full_text[-affix_length:]}"
        affix_length = affix_length * 9 // 10
    ImageDraw.Draw(image).text(origin, displayed_text, colour, font)


def decode_jpeg(content: bytes, mode: str = "RGB") -> Image.Image:
    """Return `content` as an image in Pillow's `mode`, or a grey square if it is empty."""
    if not content:
        return Image.new(mode, (8, 8), "grey")
    image = Image.open(io.BytesIO(content))
    image.draft(mode, None)
    return image.convert(mode)


def define_png_kind(description: str, predicate: Callable[[Image.Image], bool]) -> OutputKind:
    """Return the kind of PNG file that satisfies `predicate`, which must check the size before it reads pixels."""

    def matches_file(file: IO[bytes]) -> bool:
        try:
            return predicate(PngImagePlugin.PngImageFile(file))  # Image.open rejects large label images
        except SyntaxError, ValueError, OSError:
            return False

    return OutputKind(description, (".png",), matches_file)


def save_png(location: str, image: Image.Image) -> None:
    """Write an RGB image. With one filter for every row, that takes a quarter of the time that Pillow does."""
    write_output(location, bytes(imagecodecs.png_encode(np.asarray(image), level=1, filter=imagecodecs.PNG.FILTER.SUB)))
