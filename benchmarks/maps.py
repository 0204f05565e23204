"""Measure `dtex map` on mosaics, on stripes and on a long strip, all made from a directory of texture plates.

    python benchmarks/maps.py PLATES [--seed N]

Each model is trained on five tiles along the top of each plate. The test images use only the rows below them.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np

import dtex
from dtex.array_types import FloatArray, IntArray
from dtex.tasks.segmentation.voting import FIRST_CLASS, UNFAMILIAR

CLASS_COUNT = 5
TILES_PER_CLASS = 5
TRAINING_HEIGHT = 128  # the rows at the top of a plate that are reserved for training
MOSAIC_SIZE = 512
STRIPE_IMAGE_SIZE = 320
STRIPE_WIDTHS = (0.5, 0.75, 1, 2)  # in windows
STRIPE_SHAPES = ("vertical", "horizontal", "diagonal", "ring")
PATCH_COUNT = 20
PATCH_SIZE = 64
MIN_MARKED_FRACTION = 0.25  # of a patch's pixels that must be unfamiliar for the patch to count as marked


def draw_plates(paths: Sequence[Path], count: int, generator: np.random.Generator) -> tuple[list[FloatArray], str]:
    """Return `count` random plates, and the names of the first `CLASS_COUNT`, which are the known textures."""
    selected_paths = [paths[index] for index in generator.choice(len(paths), count, replace=False)]
    plates = [dtex.read_image(path) for path in selected_paths]
    return plates, " ".join(path.stem for path in selected_paths[:CLASS_COUNT])


def fit_classifier(classifier: dtex.TextureClassifier, plates: list[FloatArray], tile_size: int) -> None:
    """Fit `classifier` to tiles from the training rows of each plate, with the plate's index as the label."""
    tiles = []
    labels = []
    for label, plate in enumerate(plates):
        lefts = np.linspace(0, plate.shape[1] - tile_size, TILES_PER_CLASS).astype(int)
        tops = np.resize([0, TRAINING_HEIGHT - tile_size], TILES_PER_CLASS)
        for top, left in zip(tops, lefts, strict=True):
            tiles.append(plate[top : top + tile_size, left : left + tile_size])
            labels.append(f"{label:04}")
    classifier.fit(tiles, labels)


def crop_held_out(plate: FloatArray, height: int, width: int) -> FloatArray:
    """Return the region below the training rows, padded by reflection to shape (height, width)."""
    region = plate[TRAINING_HEIGHT:][:height, :width]
    return np.pad(region, [(0, height - region.shape[0]), (0, width - region.shape[1])], mode="symmetric")


def build_mosaic(plates: list[FloatArray]) -> tuple[FloatArray, IntArray]:
    """Return an image of four quadrants and a central disc, of equal areas, and each pixel's plate index."""
    y, x = (np.indices((MOSAIC_SIZE, MOSAIC_SIZE)) + 0.5) / MOSAIC_SIZE - 0.5
    plate_indices = np.where(y > 0, 2, 0) + np.where(x > 0, 1, 0)
    plate_indices[np.pi * (y**2 + x**2) < 1 / CLASS_COUNT] = 4
    textures = [crop_held_out(plate, MOSAIC_SIZE, MOSAIC_SIZE) for plate in plates]
    return np.choose(plate_indices, textures), plate_indices


def build_stripe(plates: list[FloatArray], shape: str, width: float, offset: float) -> tuple[FloatArray, IntArray]:
    """Return an image with a stripe of `plates[1]` between `plates[0]` and `plates[2]`, and each pixel's plate index.

    The stripe is `width` pixels wide, and its centre line is displaced by `offset` pixels. A ring is a quarter of one.
    """
    y, x = np.indices((STRIPE_IMAGE_SIZE, STRIPE_IMAGE_SIZE)) + 0.5
    distances = {
        "vertical": x - STRIPE_IMAGE_SIZE / 2,
        "horizontal": y - STRIPE_IMAGE_SIZE / 2,
        "diagonal": (y + x - STRIPE_IMAGE_SIZE) / np.sqrt(2),
        "ring": np.hypot(y, x) - 0.65 * STRIPE_IMAGE_SIZE,
    }[shape]
    plate_indices = np.digitize(distances - offset, [-width / 2, width / 2])
    textures = [crop_held_out(plate, STRIPE_IMAGE_SIZE, STRIPE_IMAGE_SIZE) for plate in plates]
    return np.choose(plate_indices, textures), plate_indices


def build_strip(
    known_plates: list[FloatArray],
    unknown_plates: list[FloatArray],
    height: int,
    width: int,
    generator: np.random.Generator,
) -> tuple[FloatArray, list[tuple[slice, slice]]]:
    """Return the known textures side by side, with one patch of each unknown texture, and the patches' slices.

    Each patch has random coordinates within a separate segment of the strip.
    """
    texture_width = math.ceil(width / CLASS_COUNT)
    image = np.hstack([crop_held_out(plate, height, texture_width) for plate in known_plates])[:, :width]
    segment_width = width // len(unknown_plates)
    patches = []
    for index, plate in enumerate(unknown_plates):
        top = generator.integers(height - PATCH_SIZE)
        left = index * segment_width + generator.integers(segment_width - PATCH_SIZE)
        patch = np.s_[top : top + PATCH_SIZE, left : left + PATCH_SIZE]
        image[patch] = crop_held_out(plate, PATCH_SIZE, PATCH_SIZE)
        patches.append(patch)
    return image, patches


def measure_stripes(
    classifier: dtex.TextureClassifier,
    plates: list[FloatArray],
    tile_size: int,
    first_shape_index: int,
    generator: np.random.Generator,
) -> list[list[float]]:
    """Return a row for each of `STRIPE_WIDTHS`, with three fractions of a stripe's pixels.

    They are those of a known stripe that have its class, those that have its class or are unfamiliar, and those of an
    unknown stripe that are unfamiliar. `plates` holds the known textures, then an unknown one for each width.
    """
    fit_classifier(classifier, plates[:CLASS_COUNT], tile_size)
    fractions = []
    for index, width in enumerate(STRIPE_WIDTHS):
        shape = STRIPE_SHAPES[(first_shape_index + index) % len(STRIPE_SHAPES)]
        first_label, stripe_label, last_label = generator.choice(CLASS_COUNT, 3, replace=False)
        offset = generator.uniform(-tile_size / 3, tile_size / 3)
        stripe_values = []
        for stripe_plate in plates[stripe_label], plates[CLASS_COUNT + index]:
            textures = [plates[first_label], stripe_plate, plates[last_label]]
            image, plate_indices = build_stripe(textures, shape, width * tile_size, offset)
            [area_map] = classifier.map([image])
            stripe_values.append(area_map.values[plate_indices == 1])
        known_values, unknown_values = stripe_values
        is_correct = known_values == FIRST_CLASS + stripe_label
        is_acceptable = is_correct | (known_values == UNFAMILIAR)
        fractions.append([is_correct.mean(), is_acceptable.mean(), np.mean(unknown_values == UNFAMILIAR)])
    return fractions


def report_mosaics(
    classifier: dtex.TextureClassifier, paths: Sequence[Path], seed: int, mosaic_count: int, tile_size: int
) -> None:
    """Print the fractions of correct and unfamiliar pixels for each mosaic, and their means."""
    correct_fractions = []
    unfamiliar_fractions = []
    for index in range(mosaic_count):
        plates, names = draw_plates(paths, CLASS_COUNT, np.random.default_rng([seed, 0, index]))
        image, labels = build_mosaic(plates)
        fit_classifier(classifier, plates, tile_size)
        [area_map] = classifier.map([image])
        correct_fractions.append(np.mean(area_map.values == FIRST_CLASS + labels))
        unfamiliar_fractions.append(np.mean(area_map.values == UNFAMILIAR))
        click.echo(f"Mosaic of {names}: {correct_fractions[-1]:.1%} correct, {unfamiliar_fractions[-1]:.1%} unfamiliar")
    if correct_fractions:
        click.echo(
            f"Mosaics: {np.mean(correct_fractions):.1%} of pixels correct (median {np.median(correct_fractions):.1%}), "
            f"{np.mean(unfamiliar_fractions):.1%} unfamiliar"
        )


def report_stripes(
    classifier: dtex.TextureClassifier, paths: Sequence[Path], seed: int, model_count: int, tile_size: int
) -> None:
    """Print the fractions of `measure_stripes` for each width, averaged over `model_count` models."""
    fractions = []
    for index in range(model_count):
        generator = np.random.default_rng([seed, 2, index])
        plates, _ = draw_plates(paths, CLASS_COUNT + len(STRIPE_WIDTHS), generator)
        fractions.append(measure_stripes(classifier, plates, tile_size, index, generator))
    if fractions:
        for width, (correct, acceptable, detected) in zip(STRIPE_WIDTHS, np.mean(fractions, axis=0), strict=True):
            click.echo(
                f"Stripes of {width} windows: known {correct:.1%} correct, {acceptable:.1%} correct or unfamiliar; "
                f"unknown {detected:.1%} unfamiliar"
            )


def report_strips(
    classifier: dtex.TextureClassifier,
    paths: Sequence[Path],
    seed: int,
    strip_count: int,
    tile_size: int,
    strip_shape: tuple[int, int],
) -> None:
    """Print the number of marked patches in each strip, and the false-positive rate of its other pixels."""
    for index in range(strip_count):
        generator = np.random.default_rng([seed, 1, index])
        plates, names = draw_plates(paths, CLASS_COUNT + PATCH_COUNT, generator)
        image, patches = build_strip(plates[:CLASS_COUNT], plates[CLASS_COUNT:], *strip_shape, generator)
        fit_classifier(classifier, plates[:CLASS_COUNT], tile_size)
        [area_map] = classifier.map([image])
        is_unfamiliar = area_map.values == UNFAMILIAR
        is_background = np.ones(image.shape, bool)
        for patch in patches:
            is_background[patch] = False
        marked_count = np.count_nonzero([is_unfamiliar[patch].mean() >= MIN_MARKED_FRACTION for patch in patches])
        click.echo(
            f"Strip of {names}: {marked_count} of {PATCH_COUNT} marked, "
            f"with {is_unfamiliar[is_background].mean():.2%} of the background"
        )


@click.command(context_settings={"show_default": True})
@click.argument("plate_directory", metavar="PLATES", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--seed", default=1, help="The seed that selects the plates. No setting was chosen with seed 1.")
@click.option("--mosaics", "mosaic_count", default=10, help="The number of mosaics.")
@click.option("--mosaic-tile", "mosaic_tile_size", default=64, help="The training tile size for mosaics and stripes.")
@click.option("--stripes", "stripe_model_count", default=4, help="Models to test, each on two stripes of every width.")
@click.option("--strips", "strip_count", default=1, help="The number of strips.")
@click.option("--strip-tile", "strip_tile_size", default=64, help="The training tile size for strips.")
@click.option("--strip-size", "strip_shape", type=(int, int), default=(2048, 8192), help="A strip's height and width.")
@click.option("--preset", default="default")
@click.option("--workers", "worker_count", type=int)
def main(
    plate_directory: Path,
    seed: int,
    mosaic_count: int,
    mosaic_tile_size: int,
    stripe_model_count: int,
    strip_count: int,
    strip_tile_size: int,
    strip_shape: tuple[int, int],
    preset: str,
    worker_count: int | None,
) -> None:
    """Measure segmentation accuracy. PLATES holds one grey image of each texture, and nothing else."""
    paths = sorted(plate_directory.iterdir())
    classifier = dtex.TextureClassifier(preset, workers=worker_count)
    report_mosaics(classifier, paths, seed, mosaic_count, mosaic_tile_size)
    report_stripes(classifier, paths, seed, stripe_model_count, mosaic_tile_size)
    report_strips(classifier, paths, seed, strip_count, strip_tile_size, strip_shape)


if __name__ == "__main__":
    main()
