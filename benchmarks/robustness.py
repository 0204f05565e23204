"""Measure accuracy under a distribution shift between training and test images, and with imbalanced classes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import click
import cv2
import numpy as np
from real_data import read_pixels, scan_dataset

import dtex
from dtex.array_types import FloatArray, IntArray
from dtex.execution.connection import ExecutionOptions
from dtex.pipeline.reading import ScannedSample
from dtex.tasks.evaluation.splits import Split, draw_split

COLOUR_CASTS = np.float32([[1.2, 1, 0.75], [0.8, 1, 1.15], [0.7, 0.7, 0.7]])  # tungsten, shade, half a stop under
DIRECTIONAL_PLATES = ["D15", "D37", "D49", "D50", "D68", "D76", "D77", "D78", "D79", "D106"]
CROPS_PER_AXIS = 7


class LoadedDataset(NamedTuple):
    """A dataset's samples, with the pixels and the label of each."""

    samples: list[ScannedSample]
    images: list[FloatArray]
    labels: np.ndarray

    def select_images(self, indices: Sequence[int] | IntArray) -> list[FloatArray]:
        """Return the images at `indices`."""
        return [self.images[index] for index in indices]


def load_dataset(data_directory: str, name: str, worker_count: int | None) -> LoadedDataset:
    """Read the dataset `name` into memory."""
    with ExecutionOptions(workers=worker_count).open_runner() as runner:
        samples = scan_dataset(runner, data_directory, name)
    return LoadedDataset(samples, read_pixels(samples), np.array([sample.label for sample in samples]))


def rotate_tile(tile: FloatArray, generator: np.random.Generator) -> FloatArray:
    """Return the largest square inside `tile` at a random angle, so that no pixel is padding or from another tile."""
    angle = generator.uniform(0, 2 * np.pi)
    tile_size = min(tile.shape)
    crop_size = int(tile_size / (abs(np.cos(angle)) + abs(np.sin(angle)))) - 2
    matrix = cv2.getRotationMatrix2D(((tile_size - 1) / 2,) * 2, np.degrees(angle), 1)
    matrix[:, 2] -= (tile_size - crop_size) / 2
    return cv2.warpAffine(tile, matrix, (crop_size, crop_size))


def apply_colour_cast(image: FloatArray, generator: np.random.Generator) -> FloatArray:
    """Return `image` with a random one of `COLOUR_CASTS`, clipped at 1."""
    return np.minimum(np.atleast_3d(image) * generator.choice(COLOUR_CASTS), 1)


def measure_shifted_accuracy(
    classifier: dtex.TextureClassifier,
    dataset: LoadedDataset,
    split: Split,
    transform: Callable[[FloatArray, np.random.Generator], FloatArray],
    generator: np.random.Generator,
) -> float:
    """Return the accuracy on `split` when `transform` is applied to the test images only."""
    classifier.fit(dataset.select_images(split.train), dataset.labels[split.train])
    test_images = [transform(image, generator) for image in dataset.select_images(split.test)]
    return classifier.score(test_images, dataset.labels[split.test])


def measure_orientation_accuracy(
    classifier: dtex.TextureClassifier,
    dataset: LoadedDataset,
    plate_names: Sequence[str],
    crop_size: int,
    generator: np.random.Generator,
) -> float:
    """Return the mean accuracy of distinguishing a plate from its 90° rotation.

    Each plate is a separate problem, with 5 training and 15 test crops for each of the two classes.
    """
    offsets = range(0, CROPS_PER_AXIS * crop_size, crop_size)
    labels = np.arange(40) % 2  # the number of quarter rotations
    accuracies = []
    for plate_name in plate_names:
        tiles = dataset.select_images(np.flatnonzero(dataset.labels == plate_name))
        plate = np.block([tiles[0:3], tiles[3:6], tiles[6:9]])
        crops = [plate[y : y + crop_size, x : x + crop_size] for y in offsets for x in offsets]
        crop_indices = generator.permutation(len(crops))[: len(labels)]
        images = [np.rot90(crops[index], label) for index, label in zip(crop_indices, labels, strict=True)]
        classifier.fit(images[:10], labels[:10])
        accuracies.append(classifier.score(images[10:], labels[10:]))
    return np.mean(accuracies)


def measure_minority_recall(
    classifier: dtex.TextureClassifier, dataset: LoadedDataset, trial_index: int, generator: np.random.Generator
) -> list[float]:
    """Return the recall of classes with 3 training images, when one other class has 70 and when it has 3."""
    labels = dataset.labels
    indices_by_class = [generator.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)]
    majority_indices = indices_by_class.pop(2 * trial_index % len(indices_by_class))
    minority_indices = np.concatenate([indices[:3] for indices in indices_by_class])
    test_indices = np.concatenate([indices[3:33] for indices in indices_by_class])
    recalls = []
    for majority_count in 70, 3:
        training_indices = np.append(minority_indices, majority_indices[:majority_count])
        classifier.fit(dataset.select_images(training_indices), labels[training_indices])
        recalls.append(classifier.score(dataset.select_images(test_indices), labels[test_indices]))
    return recalls


def print_mean(title: str, trial_results: list[float] | list[list[float]]) -> None:
    """Print the mean over the trials, in percent."""
    print(title, np.round(100 * np.mean(trial_results, axis=0), 2), flush=True)


@click.command(help=__doc__)
@click.argument("data_directory", metavar="DATA")
@click.option("--preset", default="default")
@click.option("--trials", "trial_count", default=5)
@click.option("--seed", default=0)
@click.option("--workers", "worker_count", type=int)
@click.option(
    "--plate", "plate_names", multiple=True, default=DIRECTIONAL_PLATES, help="A Brodatz plate to rotate. Repeatable."
)
@click.option("--crop-size", default=90, help="The size of those plates' samples, in pixels.")
def main(
    data_directory: str,
    preset: str,
    trial_count: int,
    seed: int,
    worker_count: int | None,
    plate_names: tuple[str, ...],
    crop_size: int,
) -> None:
    """Run the four experiments, which draw from one random generator in this order."""
    classifier = dtex.TextureClassifier(preset, seed=seed, workers=worker_count)
    generator = np.random.default_rng(seed)
    trial_indices = range(trial_count)

    kth_tips = load_dataset(data_directory, "kth-tips", worker_count)
    print_mean(
        "KTH-TIPS minority classes' recall, imbalanced and balanced",
        [measure_minority_recall(classifier, kth_tips, index, generator) for index in trial_indices],
    )

    brodatz = load_dataset(data_directory, "brodatz", worker_count)
    print_mean(
        "A plate against itself rotated by 90°",
        [measure_orientation_accuracy(classifier, brodatz, plate_names, crop_size, generator) for _ in trial_indices],
    )
    splits = [draw_split(brodatz.samples, 3, seed, index) for index in trial_indices]
    print_mean(
        "Brodatz 3, rotated",
        [measure_shifted_accuracy(classifier, brodatz, split, rotate_tile, generator) for split in splits],
    )

    vistex = load_dataset(data_directory, "vistex", worker_count)
    splits = [draw_split(vistex.samples, 8, seed, index) for index in trial_indices]
    print_mean(
        "VisTex 8, colour cast",
        [measure_shifted_accuracy(classifier, vistex, split, apply_colour_cast, generator) for split in splits],
    )


if __name__ == "__main__":
    main()
