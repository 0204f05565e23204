"""Reading by region and mapping in blocks, with the size thresholds lowered so that small images count as large."""

import csv
import os
from collections import Counter
from pathlib import Path

import fsspec
import numpy as np
import pytest
import tifffile
from PIL import Image
from support.segmentation import WINDOW_SIZE, fit_classifier, generate_image

import dtex
from dtex.images import blocks, image_source, source
from dtex.pipeline import extraction, large_images
from dtex.storage import tiled_copies
from dtex.tasks import classification
from dtex.tasks.segmentation import block_maps, large_maps, window_maps
from dtex.tasks.segmentation.voting import BLANK, FIRST_CLASS, TRANSPARENT

HEIGHT = 384
WIDTH = 576
CHUNK_SIZE = 32


@pytest.fixture(scope="module")
def classifier():
    return fit_classifier("fast", views="steered,tone")


@pytest.fixture(scope="module")
def slide():
    """Return two classes on either side of a diagonal, with a white background in the right third."""
    rows, columns = np.indices((HEIGHT, WIDTH, 3))[:2]
    pixels = np.where(rows + columns < 400, generate_image(0, 9, HEIGHT, WIDTH), generate_image(2, 9, HEIGHT, WIDTH))
    pixels[:, 384:] = 255
    return pixels


@pytest.fixture(autouse=True)
def _lower_thresholds(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DTEX_STORE", str(tmp_path / "store"))
    monkeypatch.setattr(source, "MAX_WHOLE_TIFF_PIXELS", 100_000)
    monkeypatch.setattr(blocks, "_BLOCK_PIXELS", CHUNK_SIZE**2)
    monkeypatch.setattr(large_images, "MIN_LARGE_PIXELS", 100_000)
    monkeypatch.setattr(classification, "MIN_LARGE_PIXELS", 100_000)


@pytest.fixture
def _small_blocks(monkeypatch):
    monkeypatch.setattr(window_maps, "MAX_SMALL_PIXELS", 100_000)
    monkeypatch.setattr(large_maps, "_MAX_BLOCK_SIZE", 4 * WINDOW_SIZE + 64)


@pytest.fixture
def decode_counts(monkeypatch):
    """Count tifffile's decodes by page width and chunk index."""
    counts = Counter()
    create_decoder = tifffile.TiffPage.decode.func

    def create_counting_decoder(page):
        def decode_chunk(content, index, **options):
            counts[page.imagewidth, index] += 1
            return create_decoder(page)(content, index, **options)

        return decode_chunk

    monkeypatch.setattr(tifffile.TiffPage, "decode", property(create_counting_decoder))
    return counts


@pytest.fixture
def full_decodes(monkeypatch):
    """List the shape of each image that is decoded in full."""
    shapes = []
    load_samples = image_source.WholeImageSource._load_samples

    def record_decoding(self):
        if self._raw is None:
            shapes.append(self.shape)
        return load_samples(self)

    monkeypatch.setattr(image_source.WholeImageSource, "_load_samples", record_decoding)
    return shapes


def write_tiled(path, pixels, **options):
    tifffile.imwrite(path, pixels, tile=(CHUNK_SIZE, CHUNK_SIZE), compression="zlib", **options)


def crop_box(pixels, box):
    return pixels[box.y : box.y + box.height, box.x : box.x + box.width]


def list_scratch_files():
    return [path for path in Path("store/dtex-scratch").rglob("*") if path.is_file()]


@pytest.mark.parametrize("layout", ["tiled", "striped"])
def test_tiles_match_array_and_chunks_are_decoded_at_most_twice(classifier, slide, layout, decode_counts, full_decodes):
    if layout == "tiled":
        write_tiled("slide.tif", slide)
    else:
        tifffile.imwrite("slide.tif", slide, rowsperstrip=10, compression="zlib")
    predictions = classifier.classify("slide.tif", tiles="48px")
    assert sum(count > 2 for count in decode_counts.values()) <= 1  # one chunk also shows that the file has colour
    assert not full_decodes
    assert [prediction[1:] for prediction in predictions] == [
        prediction[1:] for prediction in classifier.classify([slide], tiles="48px")
    ]


def test_blank_tiles_share_one_extraction(classifier, slide, monkeypatch):
    write_tiled("slide.tif", np.where(np.arange(WIDTH)[:, None] < 48, slide, np.uint8(255)))
    calls = []
    create_stack = extraction.ImageStack
    monkeypatch.setattr(extraction, "ImageStack", lambda images: calls.extend(images) or create_stack(images))
    reasons = Counter(prediction.reason for prediction in classifier.classify("slide.tif", tiles="48px"))
    assert reasons["the image is blank"] == 88
    assert len(calls) < 88 / 3


def test_shuffled_boxes_keep_their_order(classifier, slide, full_decodes):
    Image.fromarray(slide).save("slide.png")
    corners = np.random.default_rng(0).integers(0, 330, (40, 2)).tolist()
    lines = [f"slide.png,{x},{y},48,48" for x, y in [*corners, (WIDTH - 47, 0)]]
    Path("boxes.csv").write_text("\n".join(["path,x,y,width,height", *lines]))
    *predictions, outside = classifier.classify("boxes.csv")
    assert full_decodes == [(HEIGHT, WIDTH)]
    assert (outside.status, outside.reason) == ("unreadable", "the box lies outside the image of 576×384 pixels")
    assert [list(prediction.box[:2]) for prediction in predictions] == corners
    expected = classifier.classify([crop_box(slide, prediction.box) for prediction in predictions])
    assert [prediction[1:4] for prediction in predictions] == [prediction[1:4] for prediction in expected]


def test_oversized_png_is_decoded_once_and_blank_tiles_do_not_vote(classifier, slide, full_decodes):
    pixels = np.full_like(slide, 255)
    pixels[:48, :96] = slide[:48, :96]
    Image.fromarray(pixels).save("slide.png")
    [prediction] = classifier.classify("slide.png")
    assert full_decodes == [(HEIGHT, WIDTH)]
    assert not list_scratch_files()
    [expected] = classifier.classify([pixels[:48, :96]])
    assert (prediction.label, prediction.confidence) == (expected.label, expected.confidence)


def test_tiles_are_equal_with_remote_copy_and_without_copy(classifier, slide, monkeypatch, full_decodes):
    Image.fromarray(slide[:192]).save("slide.png")
    monkeypatch.setenv("DTEX_STORE", "memory://copies")
    expected = classifier.classify("slide.png", tiles="48px")
    assert len(full_decodes) == 1
    assert not fsspec.filesystem("memory").find("copies/dtex-scratch")
    monkeypatch.setattr(tiled_copies, "_MAX_PIXELS", 0)
    assert classifier.classify("slide.png", tiles="48px") == expected


def test_training_on_tiles_decodes_each_png_once(full_decodes):
    for class_index in (0, 2):
        Path(f"train/{class_index}").mkdir(parents=True)
        Image.fromarray(generate_image(class_index, 0, 320, 320)).save(f"train/{class_index}/plate.png")
    trained = dtex.TextureClassifier("fast", settings={"views": "steered"}, workers=1).fit("train", tiles="4x4")
    assert full_decodes == [(320, 320)] * 2
    assert not list_scratch_files()
    assert trained.predict([generate_image(class_index, 1, 80, 80) for class_index in (0, 2)]).tolist() == ["0", "2"]


def test_file_that_is_edited_in_place_is_read_again(classifier, slide, monkeypatch):
    monkeypatch.setattr(image_source.ImageSource, "digest", "the sampled blocks are unchanged")
    labels = []
    for modification_time, pixels in enumerate([slide, slide[::-1]]):
        tifffile.imwrite("slide.tif", pixels, tile=(CHUNK_SIZE, CHUNK_SIZE))
        with open("slide.tif", "ab") as file:  # a small file would be hashed in full
            file.truncate(5_000_000)
        os.utime("slide.tif", (modification_time, modification_time))
        predictions = classifier.classify("slide.tif", tiles="48px")
        labels.append(np.reshape([prediction.label for prediction in predictions], (8, 12)))
    assert labels[0][0, 4] == labels[1][7, 4] != labels[1][0, 4]


def test_map_in_blocks_matches_map_of_full_image(classifier, slide, decode_counts, request):
    [expected] = classifier.map([slide])
    request.getfixturevalue("_small_blocks")
    write_tiled("slide.tif", slide)
    [area_map] = classifier.map("slide.tif")
    assert np.mean(area_map.values == expected.values) > 0.98
    assert {area.value: area.pixels for area in area_map.areas} == Counter(area_map.values.ravel().tolist())
    assert sum(count > 2 for count in decode_counts.values()) <= 1  # one chunk also shows that the file has colour

    decode_counts.clear()
    assert np.array_equal(classifier.map("slide.tif")[0].values, area_map.values)
    assert decode_counts.total() < 30  # of 216; the blocks are cached


@pytest.mark.usefixtures("_small_blocks")
def test_noisy_background_and_transparency_are_not_classified(classifier, slide):
    pixels = np.dstack([slide, np.full((HEIGHT, WIDTH), 255, np.uint8)])
    pixels[:, 192:, :3] = np.random.default_rng(0).normal(240, 1.5, (HEIGHT, WIDTH - 192, 1))
    pixels[192:, :, 3] = 0
    [area_map] = classifier.map([pixels])
    assert (area_map.values[192:] == TRANSPARENT).all()
    assert (area_map.values[:192, 200:] == BLANK).all()
    assert np.mean(area_map.values[:192, :192] == FIRST_CLASS) > 0.95


@pytest.mark.usefixtures("_small_blocks")
def test_large_map_replaces_png_with_pyramid(classifier, slide, monkeypatch):
    pixels = np.pad(slide[:192, :192], ((0, 3), (0, 1000), (0, 0)), constant_values=255)
    write_tiled("slide.tif", pixels)
    [expected] = classifier.map("slide.tif", "out")
    monkeypatch.setattr(block_maps, "_MAX_UNCOMPRESSED_PIXELS", 100_000)
    for _ in range(2):
        [area_map] = classifier.map("slide.tif", "out")
    assert sorted(os.listdir("out")) == [
        "areas.csv",
        "objects.csv",
        "slide.geojson",
        "slide.labels.tif",
        "slide.overlay.png",
    ]
    assert np.array_equal(area_map.values, expected.values)
    with open("out/areas.csv", encoding="utf-8") as file:
        assert {row["file"] for row in csv.DictReader(file)} == {"slide.labels.tif"}
    with Image.open("out/slide.labels.tif") as image:
        assert (image.mode, image.n_frames) == ("P", 3)
        for index in range(3):
            image.seek(index)
            assert np.array_equal(image, expected.values[:: 2**index, :: 2**index])

    write_tiled("out/slide.labels.tif", pixels)
    with pytest.raises(dtex.InputError, match="exists and is not a map's label image"):
        classifier.map("slide.tif", "out")
    assert np.array_equal(tifffile.imread("out/slide.labels.tif"), pixels)


@pytest.mark.usefixtures("_small_blocks")
def test_damaged_chunk_makes_map_unreadable(classifier, slide):
    write_tiled("slide.tif", np.pad(slide[:48, :48], ((0, 200), (0, 500), (0, 0))))
    with tifffile.TiffFile("slide.tif") as file:
        offset = file.pages.first.dataoffsets[-1]
    with open("slide.tif", "r+b") as file:
        file.seek(offset)
        file.write(b"damage")
    [area_map] = classifier.map("slide.tif")
    assert "damaged" in area_map.fault


@pytest.mark.usefixtures("_small_blocks")
def test_coarser_model_reads_only_smaller_level(slide, decode_counts):
    images = [generate_image(*indices, WINDOW_SIZE, WINDOW_SIZE) for indices in np.ndindex(3, 4)]
    coarse = dtex.TextureClassifier("fast", settings={"views": "steered", "pixel_size": "2um"}, workers=1)
    coarse.fit(images, np.repeat(range(3), 4))
    level = slide[:192]
    with tifffile.TiffWriter("slide.tif") as writer:
        writer.write(level.repeat(4, axis=0).repeat(4, axis=1), tile=(256, 256), compression="zlib", metadata=None)
        writer.write(level, tile=(CHUNK_SIZE, CHUNK_SIZE), compression="zlib", subfiletype=1, metadata=None)
    [area_map] = coarse.map("slide.tif", pixel_size="0.5um")
    assert sum(count for (width, _), count in decode_counts.items() if width > WIDTH) <= 1  # to find colour
    assert area_map.values.shape == (4 * 192, 4 * WIDTH)
    assert np.mean(area_map.values[2::4, 2::4] == coarse.map([level])[0].values) > 0.97
