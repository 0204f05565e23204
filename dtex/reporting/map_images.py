"""The two images of a map: its values as a palette PNG or TIFF, and an overlay with a legend."""

import colorsys
from collections.abc import Sequence

import numpy as np
from PIL import Image

from dtex.io.outputs import open_output_buffer
from dtex.reporting.drawing import (
    BACKGROUND_COLOUR,
    SECONDARY_COLOUR,
    decode_jpeg,
    define_png_kind,
    draw_text,
)
from dtex.reporting.tiff_pyramids import define_tiff_kind, write_tiff_pyramid
from dtex.tasks.segmentation.area_maps import Area, AreaMap
from dtex.tasks.segmentation.voting import FIRST_CLASS, TRANSPARENT

AREAS_FILENAME = "areas.csv"
_LABEL_IMAGE_DESCRIPTION = "a map's label image"
_RESERVED_COLOURS = ((0, 0, 0), (200, 200, 200), (255, 0, 0))  # transparent, blank and unfamiliar
_GOLDEN_RATIO_CONJUGATE = (5**0.5 - 1) / 2
_PALETTE_SIZE = 256
_GREY_LEVELS = 256
_OPACITY = 0.45
_MIN_OVERLAY_SIZE = 384
_MAX_OVERLAY_SIZE = 8192
_MAX_LEGEND_CLASSES = 40
_MIN_FONT_SIZE = 14
_LEGEND_WIDTH = 22  # in font sizes


def _compute_class_colour(class_index: int) -> tuple[float, float, float]:
    """Return a class's RGB colour, from 0 to 255. The hues exclude red, which marks unfamiliar pixels."""
    hue = 0.08 + 0.76 * ((0.66 + class_index * _GOLDEN_RATIO_CONJUGATE) % 1)
    saturation = (0.9, 0.55)[class_index // 5 % 2]
    brightness = (245, 165)[class_index // 3 % 2]
    return colorsys.hsv_to_rgb(hue, saturation, brightness)


def create_palette(value_count: int) -> np.ndarray:
    """Return the RGB colour of each map value, as uint8 of shape (value_count, 3)."""
    class_colours = map(_compute_class_colour, range(value_count - FIRST_CLASS))
    return np.array([*_RESERVED_COLOURS, *class_colours], np.uint8)


def save_label_image(location: str, values: np.ndarray) -> None:
    """Write a map's `values` as a palette PNG, or as 16-bit grey if there are too many classes for a palette."""
    image = Image.fromarray(values)
    if values.dtype == np.uint8:
        image.putpalette(create_palette(_PALETTE_SIZE).tobytes())
    with open_output_buffer(location) as file:
        image.save(file, "PNG", compress_level=3, transparency=TRANSPARENT)


def save_label_pyramid(location: str, area_map: AreaMap) -> None:
    """Write a large map's values as a pyramidal TIFF, with a palette unless there are too many classes."""
    palette = create_palette(_PALETTE_SIZE) if area_map.values.dtype == np.uint8 else None
    with open_output_buffer(location) as file:
        write_tiff_pyramid(
            file,
            area_map.values,
            _LABEL_IMAGE_DESCRIPTION,
            pixel_size=area_map.pixel_size,
            palette=palette,
            nodata=TRANSPARENT,
        )


def _compute_font_size(image: Image.Image) -> int:
    return max(_MIN_FONT_SIZE, max(image.size) // 90)


def _draw_legend(areas: Sequence[Area], palette: np.ndarray, font_size: int) -> Image.Image:
    class_areas = [area for area in areas if area.status == "ok"]
    reserved_areas = [area for area in areas if area.status != "ok"]
    entries = [*class_areas[:_MAX_LEGEND_CLASSES], *reserved_areas]
    pixel_count = sum(area.pixels for area in areas)
    line_height = font_size * 8 // 5
    legend = Image.new("RGB", (_LEGEND_WIDTH * font_size, (len(entries) + 3) * line_height), BACKGROUND_COLOUR)
    for entry_index, area in enumerate(entries):
        top = font_size + entry_index * line_height
        if area.status == "ok":
            draw_text(legend, (3 * font_size, top), f"{area.share:.1%}", 5 * font_size, font_size)
            draw_text(legend, (font_size * 15 // 2, top), str(area.label), 14 * font_size, font_size)
        else:
            top += line_height // 2
            text = f"{area.status}: {area.pixels / pixel_count:.1%} of the image"
            draw_text(legend, (3 * font_size, top), text, 19 * font_size, font_size, SECONDARY_COLOUR)
        swatch_box = (font_size, top, font_size * 11 // 5, top + font_size * 6 // 5)
        legend.paste(tuple(palette[area.value].tolist()), swatch_box)
    omitted_count = len(class_areas) - _MAX_LEGEND_CLASSES
    if omitted_count > 0:
        text = f"{omitted_count} smaller classes are in {AREAS_FILENAME}"
        draw_text(legend, (font_size, legend.height - line_height), text, 20 * font_size, font_size, SECONDARY_COLOUR)
    return legend


def _tint_pixels(grey: np.ndarray, values: np.ndarray, palette: np.ndarray) -> Image.Image:
    """Blend each pixel's grey level with the colour of its value, through a table of every combination."""
    table = np.zeros((len(palette), _GREY_LEVELS, 4), np.uint8)  # Pillow stores RGB in four bytes
    table[..., :3] = _OPACITY * palette[:, None] + (1 - _OPACITY) * np.arange(_GREY_LEVELS)[:, None]
    table[TRANSPARENT, :, :3] = palette[TRANSPARENT]
    pixels = table.view(np.uint32).take(values.astype(np.int32) * _GREY_LEVELS + grey)
    return Image.frombytes("RGB", grey.shape[::-1], pixels.tobytes(), "raw", "RGBX")


def draw_overlay(area_map: AreaMap) -> Image.Image:
    """Draw the image of `area_map` in grey, tinted with the colours of its values, beside a legend."""
    background = decode_jpeg(area_map.background, "L")
    scale = max(1, _MIN_OVERLAY_SIZE // max(background.size))
    background = background.resize((background.width * scale, background.height * scale))
    palette = create_palette(max(FIRST_CLASS, *(area.value + 1 for area in area_map.areas)))
    step = max(1, max(area_map.values.shape) // max(background.size))
    subsample = Image.fromarray(area_map.values[::step, ::step])
    values = np.asarray(subsample.resize(background.size, Image.Resampling.NEAREST))
    tinted = _tint_pixels(np.asarray(background), values, palette)
    legend = _draw_legend(area_map.areas, palette, _compute_font_size(background))
    overlay = Image.new("RGB", (tinted.width + legend.width, max(tinted.height, legend.height)), BACKGROUND_COLOUR)
    overlay.paste(tinted)
    overlay.paste(legend, (tinted.width, 0))
    return overlay


def _is_label_image(image: Image.Image) -> bool:
    """Return whether `image` has the transparent value and the palette or bit depth that `save_label_image` writes."""
    expected_palette = create_palette(_PALETTE_SIZE).tobytes()
    has_palette = image.palette is not None and bytes(image.palette.palette) == expected_palette
    return image.info.get("transparency") == TRANSPARENT and (has_palette or image.mode == "I;16")


def _has_legend(pixels: np.ndarray, font_size: int) -> bool:
    """Return whether `pixels` end in a legend: blank margins, and a uniform swatch where the first entry is."""
    legend = pixels[:, -_LEGEND_WIDTH * font_size :]
    is_blank = (legend == BACKGROUND_COLOUR).all(axis=2)
    swatch_end = font_size * 11 // 5
    swatch = legend[2 * font_size, font_size:swatch_end]
    has_swatch = (swatch == swatch[0]).all() and not is_blank[2 * font_size, font_size]
    has_margins = is_blank[:font_size].all() and is_blank[:, :font_size].all()
    return bool(has_swatch and has_margins and is_blank[:, swatch_end : font_size * 5 // 2].all())


def _is_overlay(image: Image.Image) -> bool:
    if image.mode != "RGB" or max(image.size) > _MAX_OVERLAY_SIZE:
        return False
    max_font_size = min(image.width // _LEGEND_WIDTH, image.height // 4, _compute_font_size(image))
    top_rows = np.asarray(image.crop((0, 0, image.width, 4 * max_font_size)))
    return any(_has_legend(top_rows, font_size) for font_size in range(_MIN_FONT_SIZE, max_font_size + 1))


LABEL_IMAGE_KIND = define_png_kind(_LABEL_IMAGE_DESCRIPTION, _is_label_image)
LABEL_PYRAMID_KIND = define_tiff_kind(_LABEL_IMAGE_DESCRIPTION)
OVERLAY_KIND = define_png_kind("a map's overlay", _is_overlay)
