import pytest

from dtex.config.pixel_size import format_pixel_size, parse_pixel_size
from dtex.errors import InputError


@pytest.mark.parametrize("value", ["0.5um", "0.5 µm", "0.5μm/px", "500nm", ".0005 Millimetres", "5e-7m", (5e-7, 5e-7)])
def test_one_size_is_equal_in_every_unit(value):
    assert parse_pixel_size(value) == (5e-7, 5e-7)


@pytest.mark.parametrize("text", ["0.499um", "0.5x0.25mm", "0.3m", "30m", "2nm"])
def test_format_is_inverse_of_parse(text):
    assert format_pixel_size(parse_pixel_size(text)) == text


@pytest.mark.parametrize("value", ["0.5", 0.5, "0um", "-1um", "1e999m", "nanum", "300dpi", "5ms", "0,5um", (1, 0), ""])
def test_invalid_size_is_rejected(value):
    with pytest.raises(InputError, match="--pixel-size must be"):
        parse_pixel_size(value)
