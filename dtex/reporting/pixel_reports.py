"""The report and the terminal's table of a pixel classifier's evaluation."""

import base64
from typing import Any, NamedTuple

import numpy as np

from dtex.array_types import BoolArray
from dtex.pipeline.thumbnails import encode_jpeg
from dtex.reporting.drawing import decode_jpeg
from dtex.reporting.evaluation_tables import Table
from dtex.reporting.map_images import create_palette
from dtex.reporting.notebook import embed_report
from dtex.reporting.reports import render_template
from dtex.tasks.evaluation.pixel_evaluation import Comparison, PixelEvaluation
from dtex.tasks.segmentation.voting import BLANK, FIRST_CLASS, TRANSPARENT, UNFAMILIAR

_OPACITY = 0.55
_ERROR_COLOUR = (255, 0, 170)


class PixelEvaluationResult(NamedTuple):
    """The result of evaluating a `TextureSegmenter`, which a notebook shows as its report.

    Attributes
    ----------
    mean_iou : float
        From 0 to 1.
    results : dict
        The content of results.json.
    report : str
        The content of report.html.
    """

    mean_iou: float
    results: dict[str, Any]
    report: str

    def __repr__(self) -> str:
        return f"PixelEvaluationResult(mean_iou={self.mean_iou:.4f}, notes={self.results['notes']})"

    def _repr_html_(self) -> str:
        return embed_report(self.report)


def build_class_table(results: dict[str, Any]) -> Table:
    """Return a header, and each class's IoU, its true and mapped shares of the labelled pixels, and its area error."""
    pixel_count = sum(results["true_pixels"].values())
    table: Table = [["Class", "IoU", "True area", "Mapped area", "Area error"]]
    for name in results["classes"]:
        shares = [f"{results[key][name] / pixel_count:.2%}" for key in ("true_pixels", "predicted_pixels")]
        if results["iou"][name] is None:
            table.append([name, "-", *shares, "-"])
        else:
            table.append([name, f"{results['iou'][name]:.1%}", *shares, f"{results['area_error'][name]:+.1%}"])
    return table


def render_pixel_report(evaluation: PixelEvaluation) -> bytes:
    """Return an HTML page in UTF-8 that shows the metrics, and the worst maps beside their ground truth."""
    results = evaluation.results
    palette = create_palette(FIRST_CLASS + len(results["classes"]))
    colours = [f"#{colour.tobytes().hex()}" for colour in palette]
    return render_template(
        "pixel_evaluation.html",
        results=results,
        table=build_class_table(results),
        class_colours=colours[FIRST_CLASS:],
        other_colours={"unfamiliar": colours[UNFAMILIAR], "blank": colours[BLANK]},
        error_colour=f"#{bytes(_ERROR_COLOUR).hex()}",
        comparisons=[(image.summary, _draw_panels(image, palette)) for image in evaluation.worst_images],
    )


def _draw_panels(comparison: Comparison, palette: np.ndarray) -> dict[str, str]:
    """Return four JPEG files in base64, by title."""
    _, background, true_values, predicted_values = comparison
    image = decode_jpeg(background).resize(true_values.shape[::-1])
    grey = np.asarray(image.convert("L").convert("RGB"))
    is_labelled = true_values != TRANSPARENT
    is_visible = predicted_values != TRANSPARENT
    panels = {
        "Image": np.asarray(image),
        "Ground truth": _tint_pixels(grey, is_labelled, palette[true_values[is_labelled]]),
        "Map": _tint_pixels(grey, is_visible, palette[predicted_values[is_visible]]),
        "Errors": _tint_pixels(grey, is_labelled & is_visible & (true_values != predicted_values), _ERROR_COLOUR),
    }
    return {title: base64.b64encode(encode_jpeg(pixels)).decode() for title, pixels in panels.items()}


def _tint_pixels(grey: np.ndarray, is_tinted: BoolArray, colours: Any) -> np.ndarray:
    pixels = grey.copy()
    pixels[is_tinted] = (1 - _OPACITY) * grey[is_tinted] + np.multiply(_OPACITY, colours)
    return pixels
