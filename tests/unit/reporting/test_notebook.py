"""The reprs and notebook displays of the results that Python returns."""

import html
import io
import pickle
import re

import numpy as np
from PIL import Image

from dtex.reporting.explanations import draw_explanation
from dtex.reporting.notebook import AreaMapList, AreaMapResult, EvaluationResult, ExplanationResult, RowList
from dtex.tasks.explanation import Match, Region, Support
from dtex.tasks.predictions import Prediction
from dtex.tasks.segmentation.area_maps import AreaMap, count_values, list_areas
from dtex.tasks.segmentation.voting import FIRST_CLASS

PREDICTION = Prediction("<b>\udcff.png", "oak", 0.9, "ok", None, "", None)


def create_area_map(size):
    values = np.full((size, size), FIRST_CLASS, np.uint8)
    buffer = io.BytesIO()
    Image.new("L", (size, size)).save(buffer, "JPEG")
    return AreaMapResult("a.png", values, list_areas(count_values(values, 1), ["oak"]), buffer.getvalue())


def test_repr_truncates_only_long_list():
    assert repr(RowList([PREDICTION] * 5)) == repr([PREDICTION] * 5)
    text = repr(RowList([PREDICTION] * 1005))
    assert text.count("Prediction(") == 5
    assert text.endswith("... and 1,000 more]")


def test_row_table_is_escaped_and_truncated():
    table = RowList([PREDICTION] * 23)._repr_html_()
    assert re.findall("<th>(.*?)</th>", table) == list(Prediction._fields)
    assert table.count(r"<td>&lt;b&gt;\udcff.png</td><td>oak</td><td>0.9</td><td>ok</td><td></td>") == 20
    assert table.endswith("and 3 more</p>")
    assert RowList()._repr_html_() == "<table><tr></tr></table>"


def test_explanation_displays_its_figure():
    region = Region(1, 0, 0, 1)
    explanation = ExplanationResult(PREDICTION, b"", {region: [Support(0.5, [Match("b.png", region, 1.0, b"")])]})
    assert np.array_equal(Image.open(io.BytesIO(explanation._repr_png_())), draw_explanation(explanation))
    assert pickle.loads(pickle.dumps(explanation)) == explanation


def test_large_overlay_is_downscaled():
    assert Image.open(io.BytesIO(create_area_map(1500)._repr_png_())).width == 1280


def test_map_list_displays_overlays_and_errors():
    unreadable_map = AreaMapResult(*AreaMap.from_error("<b>.png", "truncated"))
    assert unreadable_map._repr_png_() is None
    figures = AreaMapList([create_area_map(32), *[unreadable_map] * 9])._repr_html_()
    assert figures.count("data:image/png;base64,") == 1
    assert figures.count("<figcaption>&lt;b&gt;.png: truncated</figcaption>") == 7
    assert figures.endswith("and 2 more</p>")


def test_evaluation_displays_report_in_sandboxed_frame():
    result = EvaluationResult({5: 0.123456}, {"notes": []}, '<p class="note">a & b</p>')
    assert repr(result) == "EvaluationResult(accuracy={5: 0.1235}, notes=[])"
    assert html.unescape(re.match('<iframe sandbox srcdoc="(.*?)"', result._repr_html_())[1]) == result.report
