"""The results that Python returns, with short reprs and with displays for notebooks."""

import base64
import html
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

lazy from PIL import Image

from dtex.tasks.explanation import Explanation
from dtex.tasks.segmentation.area_maps import AreaMap
lazy from dtex.reporting.explanations import draw_explanation
lazy from dtex.reporting.map_images import draw_overlay

_MAX_REPR_ELEMENTS = 5
_MAX_DISPLAYED_ROWS = 20
_MAX_DISPLAYED_MAPS = 8
_MAX_DISPLAYED_SIZE = 1280


def _encode_png(image: Image.Image) -> bytes:
    image.thumbnail((_MAX_DISPLAYED_SIZE, _MAX_DISPLAYED_SIZE))
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


def _escape_text(value: Any) -> str:
    return "" if value is None else html.escape(str(value).encode(errors="backslashreplace").decode())


def _describe_remainder(element_count: int, displayed_count: int) -> str:
    return f"<p>… and {element_count - displayed_count:,} more</p>" if element_count > displayed_count else ""


class ExplanationResult(Explanation):
    """An `Explanation` that a notebook shows as its figure."""

    __slots__ = ()

    def _repr_png_(self) -> bytes:
        return _encode_png(draw_explanation(self))


class AreaMapResult(AreaMap):
    """An `AreaMap` that a notebook shows as its overlay."""

    __slots__ = ()

    def _repr_png_(self) -> bytes | None:
        return None if self.fault else _encode_png(draw_overlay(self))


class ResultList[T](list[T]):
    """A list whose repr shows only its first elements."""

    def __repr__(self) -> str:
        if len(self) <= _MAX_REPR_ELEMENTS:
            return super().__repr__()
        elements = ",\n ".join(map(repr, self[:_MAX_REPR_ELEMENTS]))
        return f"[{elements},\n ... and {len(self) - _MAX_REPR_ELEMENTS:,} more]"


class RowList(ResultList[Any]):
    """A list of named tuples, which a notebook shows as a table."""

    def _repr_html_(self) -> str:
        columns: Sequence[str] = self[0]._fields if self else ()
        header = "".join(f"<th>{column}</th>" for column in columns)
        rows = ("".join(f"<td>{_escape_text(value)}</td>" for value in row) for row in self[:_MAX_DISPLAYED_ROWS])
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        return f"<table><tr>{header}</tr>{body}</table>{_describe_remainder(len(self), _MAX_DISPLAYED_ROWS)}"


class AreaMapList(ResultList[Any]):
    """A list of maps, which a notebook shows as their overlays."""

    def _repr_html_(self) -> str:
        figures = []
        for area_map in self[:_MAX_DISPLAYED_MAPS]:
            png = area_map._repr_png_()
            content = f'<img src="data:image/png;base64,{base64.b64encode(png).decode()}">' if png else ""
            caption = _escape_text(area_map.path if png else f"{area_map.path}: {area_map.fault}")
            figures.append(f"<figure>{content}<figcaption>{caption}</figcaption></figure>")
        return "".join(figures) + _describe_remainder(len(self), _MAX_DISPLAYED_MAPS)


class EvaluationResult(NamedTuple):
    """The result of an evaluation, which a notebook shows as its report.

    Attributes
    ----------
    accuracy : dict of int or None to float
        The mean accuracy, from 0 to 1, for each number of training images per class. The key is None for a fixed split.
    results : dict
        The content of results.json, without the names of the trials' files.
    report : str
        The content of report.html.
    """

    accuracy: dict[int | None, float]
    results: dict[str, Any]
    report: str

    def __repr__(self) -> str:
        accuracy = {size: round(mean, 4) for size, mean in self.accuracy.items()}
        return f"EvaluationResult(accuracy={accuracy}, notes={self.results['notes']})"

    def _repr_html_(self) -> str:
        return embed_report(self.report)


def embed_report(report: str) -> str:
    """Return an HTML page inside a frame, which keeps its styles out of the notebook."""
    return f'<iframe sandbox srcdoc="{html.escape(report)}" width="100%" height="700" style="border: 0"></iframe>'
