from unittest.mock import Mock

from PIL import ImageFont

from dtex.reporting import drawing
from dtex.reporting.drawing import select_font


def create_stub_font(characters):
    """Return a font that renders every character outside `characters` as the same box."""
    return Mock(getmask=lambda character: character.encode() if character in characters else b"box")


def test_unprintable_characters_are_escaped():
    assert select_font("=1+1 <b>\n\udcff\U000f0000", 13)[0] == r"=1+1 <b>\n\udcff\U000f0000"


def test_characters_missing_from_every_font_are_escaped(monkeypatch):
    monkeypatch.setattr(drawing, "_load_fonts", lambda font_size: [ImageFont.load_default(font_size)])
    assert select_font("oak 织物", 13)[0] == r"oak \u7ec7\u7269"


def test_font_with_highest_glyph_coverage_is_selected(monkeypatch):
    fonts = [create_stub_font("a"), create_stub_font("织物"), create_stub_font("织")]
    monkeypatch.setattr(drawing, "_load_fonts", lambda font_size: fonts)
    assert select_font("织物", 13) == ("织物", fonts[1])
