import cv2
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from support.annotations import SHAPE, create_mask, load_class_names, name_values, save_image, save_text

from dtex.datasets.annotations import build_array_annotations, masks
from dtex.errors import InputError

pytestmark = pytest.mark.usefixtures("one_image")

MASK = create_mask()
COLOURS = np.array([(0, 0, 0), (255, 0, 0), (0, 255, 0)], np.uint8)
COLOUR_NAMES = name_values(MASK, "", "#ff0000", "#00ff00")


def load_mask(shape=SHAPE, **options):
    return load_class_names("masks", shape=shape, **options)["images/a.png"]


def draw_strokes(colours, line_type, thickness):
    """Return a circle and a line in two colours."""
    pixels = np.zeros((120, 160, len(colours[0])), np.uint8)
    cv2.circle(pixels, (45, 60), 30, colours[0], -1, line_type)
    cv2.line(pixels, (90, 10), (150, 105), colours[1], thickness, line_type)
    return pixels.squeeze()


@pytest.mark.parametrize(
    ("name", "pixels", "palette"),
    [
        ("a.png", MASK, None),
        ("a.png", MASK.astype(np.uint16), None),
        ("a.png", np.dstack([MASK] * 3), None),
        ("a.tif", MASK.astype(np.int32), None),
        ("a.tif", MASK.astype(np.float32), None),
        ("a.bmp", MASK, None),
        *((f"a.{suffix}", MASK, COLOURS) for suffix in ("png", "gif", "bmp", "tif")),
    ],
)
def test_values_are_named_by_number(name, pixels, palette):
    save_image(f"masks/{name}", pixels, palette=palette)
    assert_array_equal(load_mask(), name_values(MASK, "", "1", "2"))


@pytest.mark.parametrize(
    ("options", "expected_names"),
    [
        ({"background": "matrix", "classes": "1=oxide, 2 = crack"}, ("matrix", "oxide", "crack")),
        ({"classes": {0: "matrix", 1: "flaw", 2: "flaw"}}, ("matrix", "flaw", "flaw")),
        ({"background": "matrix", "classes": "2="}, ("matrix", "1", "")),
        ({"classes": "red=oxide,#0F0=crack"}, ("", "oxide", "crack")),
    ],
)
def test_background_and_classes_name_values(options, expected_names):
    save_image("masks/a.png", MASK, palette=COLOURS)
    assert_array_equal(load_mask(**options), name_values(MASK, *expected_names))


@pytest.mark.parametrize("pixels", [MASK > 0, np.uint8(255) * (MASK > 0)])
def test_binary_mask_is_selected_as_1(pixels):
    save_image("masks/a.png", pixels)
    assert_array_equal(load_mask(background="good", classes="1=flaw"), name_values(MASK, "good", "flaw", "flaw"))


def test_background_is_no_class_in_complete_masks():
    assert build_array_annotations([MASK + 1], background="matrix").classes == ["1", "2", "3"]


def test_colours_are_named_in_hexadecimal(caplog):
    save_image("masks/a.png", COLOURS[MASK])
    assert_array_equal(load_mask(classes="1=oxide"), COLOUR_NAMES)
    assert "--classes names '1', which no annotation has; they have '#00ff00', '#ff0000'" in caplog.text


def test_white_canvas_is_unlabelled_unless_it_is_named():
    save_image("masks/a.png", np.where(MASK[..., np.newaxis], COLOURS[MASK], 255))
    assert_array_equal(load_mask(), COLOUR_NAMES)
    assert load_mask(classes="white=paper")[0, 0] == "paper"


def test_black_and_translucent_strokes_on_transparent_layer():
    layer = np.array([(255, 255, 255, 0), (0, 0, 0, 255), (0, 0, 255, 80)], np.uint8)
    save_image("masks/a.png", layer[MASK])
    assert_array_equal(load_mask(), name_values(MASK, "", "#000000", "#0000ff"))


def test_grey_mask_that_an_encoder_gave_a_palette_keeps_its_values():
    save_image("masks/a.gif", MASK + 1)
    assert_array_equal(load_mask(), name_values(MASK, "1", "2", "3"))


def test_palettes_in_different_orders_are_matched_by_colour():
    save_image("images/b.png")
    save_image("masks/a.png", MASK, palette=COLOURS)
    save_image("masks/b.png", np.array([2, 0, 1], np.uint8)[MASK], palette=COLOURS[[1, 2, 0]])
    assert_array_equal(list(load_class_names("masks").values()), [COLOUR_NAMES] * 2)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("class_names.txt", "_background_\noxide\ncrack"),
        ("labelmap.txt", "# label:color_rgb:parts:actions\nbackground:0,0,0::\noxide:128,0,0::\ncrack:0,128,0::\n"),
    ],
)
def test_voc_layout_uses_class_masks_with_void_and_names(name, text):
    palette = np.zeros((256, 3), np.uint8)
    palette[[1, 2, 255]] = [(128, 0, 0), (0, 128, 0), (224, 224, 192)]
    mask = MASK.copy()
    mask[4, 10:30] = 255
    save_image("voc/SegmentationClass/a.png", mask, palette=palette)
    save_image("voc/SegmentationObject/a.png", MASK * 3, palette=palette)
    save_text(f"voc/{name}", text)
    expected = name_values(mask.clip(max=3), "matrix", "oxide", "crack", "")
    assert_array_equal(load_class_names("voc", background="matrix")["images/a.png"], expected)


def test_malformed_line_of_a_label_map_is_named():
    save_image("voc/SegmentationClass/a.png", MASK)
    save_text("voc/labelmap.txt", "background:0,0,0::\noxide 128,0,0\ncrack:0,128,0::\n")
    with pytest.raises(InputError, match="has the line 'oxide 128,0,0'"):
        load_class_names("voc")


@pytest.mark.parametrize("thickness", [2, 9])
@pytest.mark.parametrize(
    ("colours", "classes", "suffix", "line_type"),
    [
        ([(255,), (255,)], "255=a", "png", cv2.LINE_AA),
        ([(255,), (255,)], "255=a", "jpg", cv2.LINE_8),
        ([(255, 0, 0), (0, 0, 255)], "red=a,blue=b", "png", cv2.LINE_AA),
        ([(255, 0, 0), (255, 255, 0)], "red=a,yellow=b", "jpg", cv2.LINE_8),
        ([(255, 0, 0, 255), (0, 0, 255, 255)], "red=a,blue=b", "png", cv2.LINE_AA),
    ],
)
def test_blended_masks_give_the_drawn_classes(colours, classes, suffix, line_type, thickness):
    pixels = draw_strokes(colours, line_type, thickness)
    save_image(f"masks/a.{suffix}", pixels)
    names = load_mask(pixels.shape[:2], background="matrix", classes=classes)
    expected = name_values(draw_strokes([(1,), (2,)], cv2.LINE_8, thickness), "matrix", "a", classes[-1])
    assert set(names.flat) == set(expected.flat)
    assert np.mean(names == expected) > 0.98


def test_blended_edge_is_not_given_an_intermediate_class():
    pixels = draw_strokes([(255,), (128,)], cv2.LINE_AA, 9)
    save_image("masks/a.png", pixels)
    names = load_mask(pixels.shape)
    assert set(names[:, :80].flat) == {"", "255"}
    assert set(names[:, 80:].flat) == {"", "128"}


def test_grey_strokes_in_jpeg_are_recovered_or_refused():
    pixels = draw_strokes([(255,), (128,)], cv2.LINE_8, 5)
    save_image("masks/a.jpg", pixels)
    names = load_mask(pixels.shape, classes="128=line,255=circle")
    assert np.mean(names == name_values(pixels // 127, "", "line", "circle")) > 0.99
    save_image("masks/a.jpg", draw_strokes([(255,), (128,)], cv2.LINE_8, 1))
    with pytest.raises(InputError, match="save the original mask as PNG"):
        load_mask(pixels.shape)


def test_many_thin_classes_stay_exact():
    mask = np.zeros(SHAPE, np.uint8)
    mask[2:38:3, 5:50] = np.arange(20, 260, 20)[:, np.newaxis]
    save_image("masks/a.png", mask)
    assert_array_equal(load_mask(background="0"), mask.astype(str))


def test_large_mask_is_read_by_tile(monkeypatch):
    monkeypatch.setattr(masks, "_MAX_WHOLE_MASK_PIXELS", 0)
    mask = np.pad(MASK, ((500, 600), (500, 600)))
    tifffile.imwrite("a.tif", mask, tile=(256, 256), compression="zlib")
    assert_array_equal(load_class_names("a.tif", shape=mask.shape)["images/a.png"], name_values(mask, "", "1", "2"))


def test_negative_nan_and_masked_values_are_unlabelled():
    arrays = [np.array([[-1, 0, 1]]), None, np.array([[np.nan, 0, 1]]), np.ma.masked_equal([[7, 0, 1]], 7)]
    classes, annotations = build_array_annotations(arrays, background="matrix")
    assert classes == ["1", "matrix"]
    assert annotations.pop(1) is None
    assert [annotation.rasterise((1, 3)).tolist() for annotation in annotations] == [[[-1, 1, 0]]] * 3


@pytest.mark.parametrize(
    ("name", "pixels", "options", "message"),
    [
        ("a.png", MASK[:, :50], {}, "'masks/a.png' is 50×40 pixels, but its image is 60×40"),
        ("a.png", MASK.clip(max=1), {}, "only the class '1'; name the other pixels with --background"),
        ("a.png", MASK * 0, {}, "label no pixel"),
        ("a.jpg", MASK, {}, "'masks/a.jpg': JPEG compression has mixed its class numbers"),
        ("a.tif", MASK / np.float32(4), {}, "has the value 0.25"),
        ("a.png", np.random.default_rng(0).integers(0, 256, SHAPE, np.uint8), {}, "vary like a photograph"),
        ("a.png", np.arange(2400, dtype=np.uint16).reshape(SHAPE), {}, "2,399 classes, over the limit of 250"),
        ("a.png", MASK, {"classes": "oxide,crack"}, "classes must be pairs"),
        ("a.png", MASK, {"classes": "1=a,1=b"}, "classes names 1 twice"),
        ("a.png", MASK, {"classes": "1=Oxide,2=oxide"}, "differ only in case"),
        ("a.png", MASK, {"background": " "}, "background must be a class name"),
    ],
)
def test_invalid_mask_is_named(name, pixels, options, message):
    save_image(f"masks/{name}", pixels)
    with pytest.raises(InputError, match=message):
        load_mask(**options)


@pytest.mark.parametrize("array", [[1, 2], [["a"]], [[1], [1, 2]], np.zeros((0, 4)), np.zeros((4, 4, 5))])
def test_invalid_array_is_named(array):
    with pytest.raises(InputError, match=r"y\[1\]"):
        build_array_annotations([MASK, array])
