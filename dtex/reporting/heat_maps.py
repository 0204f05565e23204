"""The overlay of a detection: the image in grey, tinted where it is unusual, with a box around each defect."""

import io
import zlib

import cv2
import numpy as np
from PIL import Image, PngImagePlugin

from dtex.reporting.drawing import define_png_kind
from dtex.tasks.anomaly.decisions import Detection

_DESCRIPTION = "a detection's overlay"
# A palette image encodes in a third of the time. The lower half of its indices are greys, and the rest tinted greys.
_GREY_COUNT = 128
_TINTED_GREY_COUNT = 16
# The margin by which a pixel's score exceeds the threshold, from which each tint applies; its colour; and its opacity.
_TINTS = (
    (-1.5, (255, 235, 60), 0.15),
    (-1.0, (255, 225, 40), 0.27),
    (-0.5, (255, 190, 20), 0.38),
    (0.0, (255, 110, 0), 0.45),
    (1.0, (245, 50, 10), 0.45),
    (2.0, (225, 0, 40), 0.45),
    (4.0, (200, 0, 140), 0.45),
)
_BOX_INDEX = _GREY_COUNT + len(_TINTS) * _TINTED_GREY_COUNT
_BOX_COLOUR = (0, 230, 255)
_BOX_PADDING = 2
_PIXELS_PER_LINE_WIDTH = 600


def _create_palette() -> bytes:
    tinted_greys = np.linspace(0, 255, _TINTED_GREY_COUNT)[:, None]
    colours = [np.linspace((0, 0, 0), (255, 255, 255), _GREY_COUNT)]
    colours += [(1 - opacity) * tinted_greys + opacity * np.array(colour) for _, colour, opacity in _TINTS]
    return np.vstack([*colours, _BOX_COLOUR]).round().astype(np.uint8).tobytes()


def render_heat_map(detection: Detection, threshold: float, preview: np.ndarray) -> bytes:
    """Draw a detection's overlay. This is an `OverlayRenderer`.

    Parameters
    ----------
    detection : Detection
        That of a readable image.
    threshold : float
        The score at which yellow turns to orange.
    preview : ndarray of uint8, shape (height, width)
        The image in grey, which may be reduced.

    Returns
    -------
    bytes
        A PNG file of the size of `preview`.
    """
    assert detection.score_map is not None
    height, width = preview.shape
    margins = detection.score_map.resize_scores((height, width)) - (threshold + detection.area_correction)
    indices = preview // (256 // _GREY_COUNT)
    is_tinted = margins > _TINTS[0][0]
    tint_indices = np.searchsorted([margin for margin, _, _ in _TINTS[1:]], margins[is_tinted])
    tinted_greys = preview[is_tinted] // (256 // _TINTED_GREY_COUNT)
    indices[is_tinted] = _GREY_COUNT + _TINTED_GREY_COUNT * tint_indices + tinted_greys

    origin = np.array(detection.box[:2] if detection.box else (0, 0))
    scale = np.divide((width, height), detection.score_map.shape[::-1])
    line_width = 1 + max(height, width) // _PIXELS_PER_LINE_WIDTH
    for defect in detection.defects:
        corners = np.array([(defect.x, defect.y), (defect.x + defect.width, defect.y + defect.height)]) - origin
        corners = np.clip(corners * scale + [[-_BOX_PADDING], [_BOX_PADDING]], 0, (width - 1, height - 1))
        first, last = corners.astype(int).tolist()
        cv2.rectangle(indices, first, last, _BOX_INDEX, line_width)

    image = Image.fromarray(indices)
    image.putpalette(_create_palette())
    text = PngImagePlugin.PngInfo()
    text.add_text("Description", _DESCRIPTION)
    buffer = io.BytesIO()
    image.save(buffer, "PNG", pnginfo=text, compress_level=1, compress_type=zlib.Z_HUFFMAN_ONLY)
    return buffer.getvalue()


HEAT_MAP_KIND = define_png_kind(_DESCRIPTION, lambda image: image.info.get("Description") == _DESCRIPTION)
