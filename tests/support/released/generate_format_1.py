"""Generate format-1-models.tar.xz: models and pickles written by dtex 0.1.0, with the results that it returned.

Run it from the repository root against a checkout of the release, and never against later code:

    git worktree add ../dtex-0.1.0 66e69fc
    PYTHONPATH=../dtex-0.1.0 python tests/support/released/generate_format_1.py

Each model has a directory in the archive. Its training images are not included.

    model/           the saved model
    images/          the images that the lists name
    test.csv         images of every class, including the one that add-new.csv adds
    probes.csv       test.csv, then blends of two classes, other classes, noise and a blank image
    add-known.csv    more images of the first class
    add-new.csv      images of a class to add after the second class has been removed
    expected.json    the label type, the tiling, and the released results for probes.csv

pickles/ holds a pickle of each public estimator. That of TextureClassifier is the model `integer-labels`.
"""

import contextlib
import csv
import json
import pickle
import shutil
import tarfile
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import tifffile
from dtex.collection.synthetic import texture
from PIL import Image

import dtex

ARCHIVE = Path(__file__).resolve().with_name("format-1-models.tar.xz")
IMAGE_SIZE = 48
TEXTURE_INDICES = (0, 3, 6, 1)  # weave, spots, streaks, cells
PICKLED_MODEL = "integer-labels"
MIN_LOG_PROBABILITY_GAP = 0.02
UNFAMILIAR_RATES = (0.047, 0.053)  # on each side of the default
MAX_SAMPLE_VALUE_TAG = 281
SMALL_SETTINGS = {"components": 10, "dimensions": 20, "cutoff": 4}
THREE_VIEW_SETTINGS = {"components": 10, "dimensions": 20, "views": "sift,steered,tone"}
DICTIONARY_SETTINGS = {"atoms": 48, "rounds": 3, "minibatch": 512}


def draw_colour(texture_index, sample_index, size):
    return texture(texture_index, sample_index, height=size, width=size, variation=0.5)


def draw_grey(texture_index, sample_index, size):
    return np.asarray(Image.fromarray(draw_colour(texture_index, sample_index, size)).convert("L"))


def draw_rotation_equivalent(texture_index, sample_index, size):
    """Draw a grey image. The first class is the third class rotated by 90 degrees."""
    if texture_index == TEXTURE_INDICES[0]:
        return np.rot90(draw_grey(TEXTURE_INDICES[2], sample_index + 1000, size))
    return draw_grey(texture_index, sample_index, size)


def draw_16_bit(texture_index, sample_index, size):
    """Draw a grey image that uses the full uint16 range."""
    return (draw_colour(texture_index, sample_index, size) @ [76, 150, 30]).astype(np.uint16)


def draw_12_bit(texture_index, sample_index, size):
    """Draw a grey 12-bit image. Every third sample is a dark frame, whose maximum is below 1023."""
    divisor = 80 if sample_index % 3 == 2 else 16
    return draw_16_bit(texture_index, sample_index, size) // divisor


def write_png(path, image):
    Image.fromarray(image).save(path)


def write_packed_tiff(path, image):
    tifffile.imwrite(path, image, bitspersample=12)


def write_tagged_tiff(path, image):
    tifffile.imwrite(path, image, extratags=[(MAX_SAMPLE_VALUE_TAG, "H", 1, 4095, True)])


@dataclass(frozen=True)
class Fixture:
    """One model. `labels` has those of the training classes, and `new_label` that of add-new.csv."""

    preset: str = "fast"
    settings: dict = field(default_factory=THREE_VIEW_SETTINGS.copy)
    labels: tuple = ("weave", "spots", "streaks")
    new_label: object = "cells"
    images_per_class: int = 6
    draw_image: Callable = draw_grey
    write_image: Callable = write_png
    suffix: str = ".png"
    tiles: str | None = None
    has_groups: bool = False


FIXTURES = {
    "exact-colour": Fixture(settings=SMALL_SETTINGS | {"index": "exact", "shards": 3}, draw_image=draw_colour),
    "cells-sum-pooling": Fixture("default", SMALL_SETTINGS | DICTIONARY_SETTINGS | {"index": "cells", "shards": 2}),
    # At most 192 feature vectors in each shard, so that building a graph does not compile pynndescent.
    "nndescent": Fixture(settings=THREE_VIEW_SETTINGS | {"index": "nndescent", "shards": 2}),
    "max-pooling-no-projection": Fixture(
        "lc-crc", DICTIONARY_SETTINGS | {"levels": "1,2", "scales": "2,1.26", "neighbours": 12}
    ),
    "lmnn-vote": Fixture("klein", {"drawn": 1500, "kept": 800, "cutoff": 4, "neighbours": 8}),
    "rotation-equivalent": Fixture(
        settings=SMALL_SETTINGS, labels=("rotated", "spots", "streaks"), draw_image=draw_rotation_equivalent
    ),
    "integer-labels": Fixture(labels=(2, 10, -1), new_label=7),  # numeric order differs from text order
    "float-labels": Fixture(labels=(2.0, 10.0, -1.0), new_label=7.0),
    "boolean-labels": Fixture(labels=(True, False), new_label=False),
    "tiles-groups": Fixture(images_per_class=4, tiles=f"{IMAGE_SIZE}px", has_groups=True),
    "tiles-single-image": Fixture(images_per_class=1, tiles="2x2"),
    "single-image": Fixture(images_per_class=1),
    "tiff-16-bit": Fixture(draw_image=draw_16_bit, write_image=tifffile.imwrite, suffix=".tif"),
    "tiff-12-bit-undeclared": Fixture(draw_image=draw_12_bit, write_image=tifffile.imwrite, suffix=".tif"),
    "tiff-12-bit-packed": Fixture(draw_image=draw_12_bit, write_image=write_packed_tiff, suffix=".tif"),
    "tiff-12-bit-tagged": Fixture(draw_image=draw_12_bit, write_image=write_tagged_tiff, suffix=".tif"),
}


def get_image_size(fixture):
    return 2 * IMAGE_SIZE if fixture.tiles else IMAGE_SIZE


def write_samples(fixture, directory, texture_indices, sample_indices):
    """Write each sample of each class in `texture_indices`, which is keyed by label, and return the list rows."""
    Path(directory).mkdir(exist_ok=True)
    rows = []
    for label, texture_index in texture_indices.items():
        for sample_index in sample_indices:
            path = f"{directory}/{texture_index}-{sample_index}{fixture.suffix}"
            fixture.write_image(path, fixture.draw_image(texture_index, sample_index, get_image_size(fixture)))
            row = {"path": path, "label": label}
            if fixture.has_groups:
                row["group"] = f"{label}-{sample_index // 2}"
            rows.append(row)
    return rows


def write_probes(fixture):
    """Write unlabelled images, whose confidences do not saturate, and return their list rows."""
    size = get_image_size(fixture)
    first, second, third = (fixture.draw_image(index, 30, size) for index in TEXTURE_INDICES[:3])
    images = {
        "blend-0": 0.5 * first + 0.5 * second,
        "blend-1": 0.4 * second + 0.6 * third,
        "other-0": fixture.draw_image(4, 30, size),
        "other-1": fixture.draw_image(9, 30, size),
        "noise": np.random.default_rng(0).uniform(0, first.max(), first.shape),
        "dark": first / 5,
        "blank": np.full_like(first, first.max() // 2),
    }
    rows = []
    for name, image in images.items():
        path = f"images/{name}{fixture.suffix}"
        fixture.write_image(path, image.astype(first.dtype))
        rows.append({"path": path})
    return rows


def write_list(path, rows):
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def is_numerically_stable(model, path, tiles):
    """Return False if rounding could change a label, a runner-up or a status of the image at `path`."""
    statuses = [
        [row.status for row in model.classify([path], tiles=tiles, unfamiliar=rate)] for rate in UNFAMILIAR_RATES
    ]
    image = dtex.read_image(path)
    boxes = [row.box or (0, 0, IMAGE_SIZE, IMAGE_SIZE) for row in model.classify([path], tiles=tiles)]
    probabilities = model.predict_proba([image[y : y + height, x : x + width] for x, y, width, height in boxes])
    gaps = np.diff(np.log(np.sort(probabilities)))
    # A gap of exactly 0 is between classes with no neighbour, which the class order resolves.
    return statuses[0] == statuses[1] and bool(np.all((gaps == 0) | (gaps > MIN_LOG_PROBABILITY_GAP)))


def generate_model(fixture):
    """Write one fixture in the working directory, and return the fitted estimator."""
    texture_indices = dict(zip(fixture.labels, TEXTURE_INDICES, strict=False))
    training_rows = write_samples(fixture, "train", texture_indices, range(fixture.images_per_class))
    model = dtex.TextureClassifier(fixture.preset, settings=fixture.settings, workers=1)
    model.fit(
        [row["path"] for row in training_rows],
        [row["label"] for row in training_rows],
        [row["group"] for row in training_rows] if fixture.has_groups else None,
        tiles=fixture.tiles,
    )
    model.save("model")
    shutil.rmtree("train")

    new_class = {fixture.new_label: texture_indices.get(fixture.new_label, TEXTURE_INDICES[3])}
    first_class = {fixture.labels[0]: TEXTURE_INDICES[0]}
    write_list("add-known.csv", write_samples(fixture, "images", first_class, range(10, 12)))
    write_list("add-new.csv", write_samples(fixture, "images", new_class, range(12, 12 + fixture.images_per_class)))
    test_indices = range(21, 22) if fixture.tiles else range(21, 24)
    test_rows = write_samples(fixture, "images", texture_indices | new_class, test_indices)
    write_list("test.csv", test_rows)

    candidates = [row["path"] for row in test_rows + write_probes(fixture)]
    paths = [path for path in candidates if is_numerically_stable(model, path, fixture.tiles)]
    write_list("probes.csv", [{"path": path} for path in paths])
    expected = {
        "label_type": type(fixture.new_label).__name__,
        "labels": fixture.labels,
        "classes": model.classes_.tolist(),
        "weights": model.weights_,
        "tiles": fixture.tiles,
        "predictions": [row._asdict() for row in model.classify(paths, tiles=fixture.tiles)],
    }
    if not fixture.tiles:
        expected["probabilities"] = model.predict_proba(paths).tolist()
        expected["vectors"] = model.transform(paths).astype(float).round(4).tolist()
    Path("expected.json").write_text(json.dumps(expected))
    print(f"{Path.cwd().name}: {len(paths)} of {len(candidates)} probes are numerically stable")
    return model


def generate_vector_pickles(directory):
    """Pickle LCCRC and LMNN, and record their results."""
    generator = np.random.default_rng(0)
    centres = np.tile(generator.normal(size=(3, 6)), (10, 1))
    training_vectors, queries = centres + generator.normal(scale=0.8, size=(2, *centres.shape))
    labels = ["oak", "pine", "ash"] * 10
    lccrc = dtex.LCCRC(neighbours=5, ridge=0.01).fit(training_vectors, labels)
    lmnn = dtex.LMNN(neighbours=4, iterations=10, seed=1).fit(training_vectors, labels)
    expected = {"queries": queries.tolist()}
    for estimator, methods in (lccrc, ["predict", "residuals"]), (lmnn, ["predict", "predict_proba", "transform"]):
        name = type(estimator).__name__
        (directory / f"{name}.pickle").write_bytes(pickle.dumps(estimator))
        results = {method: getattr(estimator, method)(queries).tolist() for method in methods}
        expected[name] = {"parameters": estimator.get_params(), "results": results}
    (directory / "expected.json").write_text(json.dumps(expected))


def write_archive(directory):
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        for path in sorted(directory.rglob("*")):
            if path.is_file():
                member = tarfile.TarInfo(path.relative_to(directory).as_posix())  # no owner and no timestamp
                member.size = path.stat().st_size
                with path.open("rb") as file:
                    archive.addfile(member, file)


def main():
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        (root / "pickles").mkdir()
        for name, fixture in FIXTURES.items():
            (root / name).mkdir()
            with contextlib.chdir(root / name):  # so that the records hold relative paths
                model = generate_model(fixture)
            if name == PICKLED_MODEL:
                (root / "pickles/TextureClassifier.pickle").write_bytes(pickle.dumps(model))
        generate_vector_pickles(root / "pickles")
        write_archive(root)


if __name__ == "__main__":
    main()
