import base64
import io
import json
from itertools import groupby

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from support.annotations import SHAPE, create_mask, load_class_names, name_values, save_image, save_text

from dtex.errors import InputError

pytestmark = pytest.mark.usefixtures("one_image")

MASK = create_mask()
EXPECTED = name_values(MASK, "", "oxide", "crack")
OXIDE_CORNERS = [[10, 5], [30, 5], [30, 20], [10, 20]]
CRACK_CORNERS = [[35, 24], [55, 24], [55, 36], [35, 36]]
VOC_OBJECT = """<object><name>{}</name><pose>Unspecified</pose><truncated>0</truncated><difficult>0</difficult>
<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"""
VOC_TEXT = f"""<?xml version="1.0"?>
<annotation><folder>images</folder><filename>a.png</filename>
<size><width>60</width><height>40</height><depth>1</depth></size>
{VOC_OBJECT.format("oxide", 11, 6, 30, 20)}{VOC_OBJECT.format("crack", "35.00", "24.00", "55.00", "36.00")}
</annotation>"""
YOLO_TEXT = (
    "0 0.333333 0.3125 0.333333 0.375\n\n1 0.583333 0.6 0.916667 0.6 0.916667 0.9 0.583333 0.9 0.87\n"  # a confidence
)


def encode_png(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


def encode_brush(is_inside):
    """Encode RGBA pixels as Label Studio does, with repeated runs outside and literal runs inside."""
    bits = f"{4 * is_inside.size:032b}{7:05b}{2:04b}{3:04b}{7:04b}{15:04b}"
    for is_painted, run in groupby(is_inside.flat):
        length = len(list(run))
        values = f"{0xFF8000FF:032b}" * length if is_painted else "0" * 8
        bits += f"{int(not is_painted)}11{4 * length - 1:016b}{values}"
    return np.packbits(list(map(int, bits))).tolist()


def create_coco(*annotations, file_name="a.png"):
    return {
        "images": [{"id": 7, "file_name": file_name, "width": 60, "height": 40}],
        "categories": [{"id": 1, "name": "oxide"}, {"id": 5, "name": "crack"}, {"id": 6, "name": "unused"}],
        "annotations": [{"id": index, "image_id": 7} | entry for index, entry in enumerate(annotations)],
    }


def create_labelme(*shapes):
    entries = [dict(zip(("label", "shape_type", "points", "mask"), shape, strict=False)) for shape in shapes]
    return {"version": "5.5.0", "shapes": entries, "imagePath": "..\\a.png", "imageHeight": 40, "imageWidth": 60}


def create_task(*values, image="/data/upload/3/0a1b2c3d-a.png"):
    common = {"original_width": 60, "original_height": 40, "image_rotation": 0, "from_name": "tag", "to_name": "image"}
    results = [common | {"id": f"r{index}", "value": value} for index, value in enumerate(values)]
    annotations = [{"result": results, "was_cancelled": False}, {"result": [], "was_cancelled": True}]
    return {"id": 1, "data": {"image": image}, "annotations": annotations, "predictions": []}


def create_feature(classification, kind, coordinates):
    properties = {"objectType": "annotation"} | ({"classification": classification} if classification else {})
    return {"type": "Feature", "geometry": {"type": kind, "coordinates": coordinates}, "properties": properties}


def load_document(document, **options):
    save_text("labels/a.json", json.dumps(document))
    return load_class_names("labels", for_training=False, **options)["images/a.png"]


COCO = create_coco(
    {"category_id": 1, "segmentation": [np.ravel(OXIDE_CORNERS).tolist()], "bbox": [0, 0, 60, 40]},
    {"category_id": 5, "segmentation": [], "bbox": [35, 24, 20, 12]},
)
LABELME = create_labelme(("oxide", "polygon", OXIDE_CORNERS), ("crack", "rectangle", [[55, 36], [35, 24]]))
STUDIO_VALUES = [
    {"points": (np.divide(OXIDE_CORNERS, (0.6, 0.4))).tolist(), "closed": True, "polygonlabels": ["oxide"]},
    {"x": 55 / 0.6, "y": 60, "width": 20, "height": 50, "rotation": 90, "rectanglelabels": ["crack"]},
]
FEATURES = [
    create_feature({"name": "oxide", "color": [200, 0, 0]}, "Polygon", [[*OXIDE_CORNERS, OXIDE_CORNERS[0]]]),
    create_feature({"name": "crack", "colorRGB": -3670016}, "MultiPolygon", [[[*CRACK_CORNERS, CRACK_CORNERS[0]]]]),
]
MINIMAL_TASK = {
    "image": "/data/local-files/?d=photos/a.png",
    "id": 1,
    "annotation_id": 4,
    "label": [value | {"original_width": 60, "original_height": 40} for value in STUDIO_VALUES],
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("instances.json", json.dumps(COCO)),
        ("a.json", json.dumps(LABELME)),
        ("renamed.json", json.dumps(LABELME)),
        ("project-3.json", json.dumps([create_task(*STUDIO_VALUES)])),
        ("project-4.json", json.dumps([MINIMAL_TASK])),
        ("a.geojson", json.dumps({"type": "FeatureCollection", "features": FEATURES})),
        ("a.png.json", json.dumps(FEATURES)),
        ("a.xml", VOC_TEXT),
        ("a.txt", YOLO_TEXT),
    ],
    ids=lambda value: value[:14],
)
def test_formats_give_the_same_pixels_beside_their_image(name, text, encoding, caplog):
    save_text(f"images/{name}", text, encoding)
    save_text("images/classes.txt", "oxide\r\ncrack\r\n", encoding)
    save_text("images/notes.json", '{"year": 2027}')
    assert_array_equal(load_class_names("images")["images/a.png"], EXPECTED)
    assert not caplog.text


def test_coco_run_lengths():
    crack = MASK == 2
    crack[[0, 39], 59] = True
    crack[30, 40:45] = False
    compressed_counts = "`\\1<l000000000JUOOk01UOOk01UOOk01UOOk01UOOk07000000000000000000X4ERL0"  # from pycocotools
    counts = [len(list(run)) for _, run in groupby((MASK == 1).T.flat)]
    document = create_coco(
        {"category_id": 1, "iscrowd": 1, "segmentation": {"size": SHAPE, "counts": counts}},
        {"category_id": 5, "segmentation": {"size": SHAPE, "counts": compressed_counts}},
    )
    assert_array_equal(load_document(document), name_values((MASK == 1) + 2 * crack, "", "oxide", "crack"))


def test_coco_image_without_shapes_is_background_and_missing_image_is_named(caplog):
    save_image("images/b.png")
    document = COCO | {"images": [*COCO["images"], {"id": 8, "file_name": "b.png"}, {"id": 9, "file_name": "c.png"}]}
    save_text("all.json", json.dumps(document))
    names = load_class_names("all.json", background="matrix", classes="5=flaw")
    assert_array_equal(names["images/a.png"], name_values(MASK, "matrix", "oxide", "flaw"))
    assert (names["images/b.png"] == "matrix").all()
    assert caplog.messages == ["Left out 1 annotation with no image: 'c.png' in 'all.json'."]


def test_smaller_shape_is_never_hidden():
    names = load_document(create_labelme(("oxide", "polygon", OXIDE_CORNERS), ("all", "rectangle", [[0, 0], [60, 40]])))
    assert_array_equal(names, name_values(MASK, "all", "oxide", "all"))


def test_labelme_shape_types():
    document = create_labelme(
        ("circle", "circle", [[45, 10], [48, 14]]),
        ("line", "line", [[0.5, 38.5], [20.5, 38.5]]),
        ("strip", "linestrip", [[0.5, 0.5], [0.5, 9.5], [4.5, 9.5]]),
        ("point", "point", [[58.7, 1.2]]),
        ("oxide", "oriented_rectangle", OXIDE_CORNERS),
        ("crack", "mask", [[35, 24], [54, 35]], encode_png(np.ones((12, 20), np.uint8))),
        ("__ignore__", "rectangle", [[0, 30], [3, 33]]),
    )
    rows, columns = np.indices(SHAPE) + 0.5
    expected = name_values(MASK, "matrix", "oxide", "crack")
    expected[np.hypot(columns - 45, rows - 10) < 5] = "circle"
    expected[38, :21] = "line"
    expected[:10, 0] = expected[9, :5] = "strip"
    expected[1, 58] = "point"
    expected[30:33, :3] = ""
    assert_array_equal(load_document(document, background="matrix"), expected)


def test_label_studio_brush_ellipse_and_key_point():
    task = create_task(
        {"format": "rle", "rle": encode_brush(MASK == 1), "brushlabels": ["oxide"]},
        {"x": 75, "y": 62.5, "radiusX": 20, "radiusY": 10, "rotation": 30, "ellipselabels": ["pore"]},
        {"x": 2.5, "y": 96, "width": 0.4, "keypointlabels": ["point"]},
    )
    names = load_document([task])
    assert_array_equal(names == "oxide", MASK == 1)
    assert np.argwhere(names == "point").tolist() == [[38, 1]]
    (x, y), axes, angle = cv2.fitEllipse(cv2.convexHull(np.argwhere(names == "pore")[:, ::-1].astype(np.int32)))
    assert (x, y, *axes, angle) == pytest.approx((44.5, 24.5, 8, 24, 120), abs=1.1)


@pytest.mark.parametrize(
    "image", ["/data/upload/1/8f3c2a1b-my_scan_1.png", "s3://bucket/my%20scan%20(1).png?signature=x/y"]
)
def test_label_studio_image_names(image):
    save_image("images/my scan (1).png")
    save_text("export.json", json.dumps([create_task(*STUDIO_VALUES, image=image)]))
    assert_array_equal(load_class_names("export.json")["images/my scan (1).png"], EXPECTED)


def test_label_studio_png_export():
    for value, name in enumerate(["oxide", "crack"], 1):
        save_image(f"export/task-3-annotation-5-by-1-tag-{name}-0.png", np.uint8(255) * np.equal(MASK, value))
    assert_array_equal(load_class_names("export")["images/a.png"], EXPECTED)
    save_image("images/b.png")
    with pytest.raises(InputError, match="does not name the images, so give its JSON export"):
        load_class_names("export")
    save_image("images/task-3.png")
    assert list(load_class_names("export")) == ["images/task-3.png"]


def test_geojson_holes_lines_points_and_unclassified_shapes(caplog):
    frame = [[0, 0], [60, 0], [60, 40], [0, 40], [0, 0]]
    features = [
        create_feature({"names": ["Tumor", "Positive"]}, "Polygon", [frame, OXIDE_CORNERS, CRACK_CORNERS]),
        create_feature({"name": "line"}, "LineString", [[12.5, 8.5], [20.5, 8.5]]),
        create_feature({"name": "point"}, "MultiPoint", [[40, 30], [42, 30]]),
        create_feature({"name": "Region*"}, "Polygon", [OXIDE_CORNERS]),
        create_feature(None, "Polygon", [CRACK_CORNERS]),
    ]
    expected = name_values(MASK, "Tumor: Positive", "", "")
    expected[8, 12:21] = "line"
    expected[30, [40, 42]] = "point"
    assert_array_equal(load_document(features), expected)
    assert "Left out 1 of the 5 shapes in 'labels/a.json', which have no class." in caplog.messages


@pytest.mark.parametrize("names", ["['no', crack]", "\n  0: no\n  1: crack"])
@pytest.mark.parametrize("location", ["set", "set/data.yaml", "set/labels/train"])
def test_yolo_names_in_yaml(names, location):
    save_text("set/labels/train/a.txt", YOLO_TEXT)
    save_text("set/data.yaml", f"train: images/train\nnc: 2\nnames: {names}\n")
    assert_array_equal(load_class_names(location)["images/a.png"], name_values(MASK, "", "no", "crack"))


def test_yolo_class_0_is_not_background():
    save_text("labels/a.txt", YOLO_TEXT)
    names = load_class_names("labels", background="matrix", classes="1=crack")["images/a.png"]
    assert_array_equal(names, name_values(MASK, "matrix", "0", "crack"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '{"shapes": [', "'labels/a.json' is not valid JSON"),
        ("a.json", LABELME | {"imageWidth": 30}, "is 30×40 pixels, but its image is 60×40"),
        ("a.json", create_labelme(("a", "cuboid", OXIDE_CORNERS)), "shape_type 'cuboid' with 4 points is unknown"),
        ("a.json", create_labelme(("a", "point", [[float("nan"), 1]])), "LabelMe .a shape has the coordinate nan"),
        ("a.json", create_labelme(("a", "mask", [[0, 0], [1, 1]], "AAAA")), "'labels/a.json' is not valid LabelMe"),
        ("a.json", create_coco({"category_id": 1}), "'a.png' in 'labels/a.json' is not valid COCO .'bbox' is missing"),
        ("a.json", create_coco({"category_id": 1, "bbox": [1, 1, 5, 5]}), "only the class 'oxide'; name the other"),
        ("a.json", create_coco({"category_id": 1, "segmentation": {"size": SHAPE, "counts": [5]}}), "do not add up"),
        ("a.json", [create_task({"rle": encode_brush(MASK == 1)[:30], "brushlabels": ["a"]})], "is truncated"),
        ("a.xml", "<annotation><object>", "'labels/a.xml' is not valid XML"),
        ("a.xml", VOC_TEXT.replace("<ymax>20</ymax>", ""), "an object has no bndbox/ymax"),
        ("a.txt", "0 20 12 20 15", "line 1: the coordinates must be fractions"),
        ("a.txt", "\n0 0,5 0,5 0,1 0,1", "line 2: could not convert string to float: '0,5'"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_file_is_named(name, content, message):
    save_text(f"labels/{name}", content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(InputError, match=message):
        load_class_names("labels")
