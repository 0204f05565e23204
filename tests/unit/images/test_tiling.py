import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from dtex.errors import InputError, UnreadableImageError
from dtex.images.geometry import Box
from dtex.images.tiling import BlockLayout, Tiling

IMAGE_SIZES = st.integers(9, 90)


def count_pixel_coverage(boxes, height, width):
    counts = np.zeros((height, width), dtype=int)
    for box in boxes:
        assert 0 <= box.x < box.x + box.width <= width
        assert 0 <= box.y < box.y + box.height <= height
        counts[box.y : box.y + box.height, box.x : box.x + box.width] += 1
    return counts


def test_grid_text_is_rows_by_columns():
    assert Tiling.from_string("1x2").compute_boxes(10, 30) == [Box(0, 0, 15, 10), Box(15, 0, 15, 10)]


@pytest.mark.parametrize(("text", "expected"), [(" 3 X 4 ", "3x4"), ("3×4", "3x4"), ("200 PX", "200px")])
def test_parse_normalises_spelling(text, expected):
    assert str(Tiling.from_string(text)) == expected


@pytest.mark.parametrize("text", ["", "3", "0x3", "3x0", "0px", "-2px", "1.5px", "3x3x3", "1000x1001"])
def test_invalid_tiling_is_rejected(text):
    with pytest.raises(InputError, match="tiling"):
        Tiling.from_string(text)


@given(IMAGE_SIZES, IMAGE_SIZES, st.integers(1, 9), st.integers(1, 9))
def test_grid_covers_each_pixel_once(height, width, rows, columns):
    boxes = Tiling.from_string(f"{rows}x{columns}").compute_boxes(height, width)
    assert len(boxes) == rows * columns
    assert (count_pixel_coverage(boxes, height, width) == 1).all()
    assert np.ptp([box[2:] for box in boxes], axis=0).max() <= 1


@given(IMAGE_SIZES, IMAGE_SIZES, st.integers(3, 100))
def test_square_tiles_cover_image_with_minimum_count(height, width, size):
    boxes = Tiling.from_string(f"{size}px").compute_boxes(height, width)
    assert count_pixel_coverage(boxes, height, width).min() >= 1
    assert {box[2:] for box in boxes} == {(min(size, width), min(size, height))}
    assert len(set(boxes)) == len(boxes) == np.ceil(height / size) * np.ceil(width / size)
    assert boxes == sorted(boxes, key=lambda box: (box.y, box.x))


@pytest.mark.parametrize(("text", "size", "reason"), [("5x5", 4, "too few"), ("1px", 10**9, "over the limit")])
def test_incompatible_image_size_is_rejected(text, size, reason):
    with pytest.raises(UnreadableImageError, match=reason):
        Tiling.from_string(text).compute_boxes(size, size)


@given(st.tuples(st.integers(1, 300), st.integers(1, 300)), st.integers(8, 60), st.integers(1, 5), st.integers(0, 40))
def test_block_cores_cover_each_pixel_once(shape, step, max_step_count, margin):
    counts = np.zeros(shape, int)
    for core, extent in BlockLayout(step, max_step_count, margin).compute_blocks(shape):
        counts[core.slices] += 1
        assert core.x % step == core.y % step == 0
        assert max(core.shape) < (max_step_count + 1) * step
        is_core = np.zeros(shape, bool)
        is_core[core.slices] = True
        assert (ndimage.find_objects(ndimage.maximum_filter(is_core, 2 * margin + 1).astype(int))) == [extent.slices]
    assert (counts == 1).all()
