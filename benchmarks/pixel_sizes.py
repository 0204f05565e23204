"""Measure accuracy on test images that are resized, and whose OME-TIFF files declare the resulting pixel size."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import click
import cv2
import numpy as np
import tifffile
from real_data import find_dataset, read_pixels

import dtex
from dtex.array_types import FloatArray

PIXEL_SIZES = (1.0, 0.5, 2.0)  # in micrometres; the training images have the first


def write_images(
    directory: Path, images: Sequence[FloatArray], pixel_size: float, *, declares_size: bool
) -> list[Path]:
    """Write 8-bit copies of images of 1 µm pixels, resized to `pixel_size`."""
    directory.mkdir()
    interpolation = cv2.INTER_AREA if pixel_size > 1 else cv2.INTER_LANCZOS4
    metadata = {"PhysicalSizeX": pixel_size, "PhysicalSizeY": pixel_size} if declares_size else {}
    paths = [directory / f"{index}.ome.tif" for index in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        resized = cv2.resize(image, None, fx=1 / pixel_size, fy=1 / pixel_size, interpolation=interpolation)
        tifffile.imwrite(path, np.rint(resized.clip(0, 1) * 255).astype(np.uint8), ome=True, metadata=metadata)
    return paths


@click.command(help=__doc__)
@click.argument("data_directory")
@click.argument("names", nargs=-1, required=True)
@click.option("--preset", default="default")
@click.option("--train-per-class", "training_count", default=5)
@click.option("--test-count", default=200)
@click.option("--seed", default=0)
@click.option("--undeclared", "measures_undeclared", is_flag=True, help="Also test files that declare no size.")
def main(
    data_directory: str,
    names: Sequence[str],
    preset: str,
    training_count: int,
    test_count: int,
    seed: int,
    measures_undeclared: bool,
) -> None:
    """Print each dataset's accuracy, and its fraction of unfamiliar images, at each pixel size."""
    for name in names:
        samples = find_dataset(data_directory, name).samples
        labels = np.array([sample.label for sample in samples])
        order = np.random.default_rng(seed).permutation(len(samples))
        training_indices = np.concatenate(
            [order[labels[order] == label][:training_count] for label in np.unique(labels)]
        )
        test_indices = order[~np.isin(order, training_indices)][:test_count]
        test_images = read_pixels([samples[index] for index in test_indices])
        cases = [(pixel_size, True) for pixel_size in PIXEL_SIZES]
        if measures_undeclared:
            cases += [(pixel_size, False) for pixel_size in PIXEL_SIZES[1:]]

        with tempfile.TemporaryDirectory() as directory:
            classifier = dtex.TextureClassifier(preset, workers=1, store=Path(directory, "store"))
            training_images = read_pixels([samples[index] for index in training_indices])
            training_paths = write_images(Path(directory, "train"), training_images, 1.0, declares_size=True)
            classifier.fit(training_paths, labels[training_indices])
            for index, (pixel_size, declares_size) in enumerate(cases):
                paths = write_images(Path(directory, str(index)), test_images, pixel_size, declares_size=declares_size)
                predictions = classifier.classify(paths)
                accuracy = np.mean([prediction.label for prediction in predictions] == labels[test_indices])
                unfamiliar_rate = np.mean([prediction.status != "ok" for prediction in predictions])
                case = f"{pixel_size:g}um {'declared' if declares_size else 'undeclared'}"
                click.echo(f"{name}, {case}: accuracy {accuracy:.1%}, unfamiliar {unfamiliar_rate:.1%}")


if __name__ == "__main__":
    main()
