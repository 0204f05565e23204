"""Compare the pixel classifier with ilastik's recipe, in mean IoU and in processor time on one thread.

Each COLLECTION has `strokes/` and `ground_truth/`, and either `train/` and `test/`, or `images/`, each of which is
trained on and tested alone. The peer needs scikit-image.
"""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import click
import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import jaccard_score
from threadpoolctl import threadpool_limits
lazy from skimage.feature import multiscale_basic_features

from dtex import TextureSegmenter, read_image
from dtex.execution.process_settings import configure_process

type Predictor = Callable[[Sequence[Path]], list[np.ndarray]]
type Trainer = Callable[[Sequence[Path], Sequence[np.ndarray]], Predictor]


def compute_forest_features(path: Path) -> np.ndarray:
    """Return intensities, edges and Hessian eigenvalues at σ from 1 to 16."""
    pixels = read_image(str(path))
    channel_axis = 2 if pixels.ndim == 3 else None
    return multiscale_basic_features(pixels, sigma_min=1, sigma_max=16, channel_axis=channel_axis, workers=1)


def train_forest(paths: Sequence[Path], strokes: Sequence[np.ndarray]) -> Predictor:
    """Fit 50 trees of depth 12, whose probabilities are smoothed with σ = 4."""
    vectors = [compute_forest_features(path)[mask > 0] for path, mask in zip(paths, strokes, strict=True)]
    forest = RandomForestClassifier(50, max_depth=12, random_state=0)
    forest.fit(np.concatenate(vectors), np.concatenate([mask[mask > 0] for mask in strokes]))

    def predict_image(path: Path) -> np.ndarray:
        features = compute_forest_features(path)
        probabilities = forest.predict_proba(features.reshape(-1, features.shape[2])).reshape(*features.shape[:2], -1)
        return forest.classes_[gaussian_filter(probabilities, (4, 4, 0)).argmax(axis=2)]

    return lambda test_paths: list(map(predict_image, test_paths))


def train_segmenter(preset: str, store: str, paths: Sequence[Path], strokes: Sequence[np.ndarray]) -> Predictor:
    """Fit dtex. A pixel that it gives no class gets 0, which is wrong."""
    segmenter = TextureSegmenter(preset, workers=1, store=store).fit(paths, strokes)
    return lambda test_paths: [labels.filled(0) for labels in segmenter.predict(test_paths)]


def list_splits(directory: Path) -> Iterator[tuple[list[Path], list[Path]]]:
    """Yield the training images and the test images of each trial."""
    if (directory / "images").is_dir():
        yield from (([path], [path]) for path in sorted(directory.glob("images/*")))
    else:
        yield sorted(directory.glob("train/*")), sorted(directory.glob("test/*"))


def read_masks(directory: Path, image_paths: Sequence[Path]) -> list[np.ndarray]:
    """Return the class numbers in the PNG file with each image's stem."""
    return [np.asarray(Image.open(directory / f"{path.stem}.png")) for path in image_paths]


def measure_method(directory: Path, train: Trainer) -> str:
    """Return the mean IoU, the share of pixels with no class, and the seconds to train and to map a megapixel."""
    rows = []
    for training_paths, test_paths in list_splits(directory):
        start_time = time.process_time()
        predict = train(training_paths, read_masks(directory / "strokes", training_paths))
        training_time = time.process_time() - start_time
        predictions = np.concatenate([labels.ravel() for labels in predict(test_paths)])
        mapping_time = time.process_time() - start_time - training_time
        truth = np.concatenate([mask.ravel() for mask in read_masks(directory / "ground_truth", test_paths)])
        iou = jaccard_score(truth, predictions, labels=np.unique(truth), average="macro")
        rows.append((100 * iou, 100 * np.mean(predictions == 0), training_time, 1e6 * mapping_time / truth.size))
    return "{:8.1f}{:12.2f}{:10.1f}{:10.3f}".format(*np.mean(rows, axis=0))


@click.command(help=__doc__)
@click.argument("collections", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--methods", default="forest,default", help="Any of forest, default and pretrained.")
def run_benchmark(collections: Sequence[Path], methods: str) -> None:
    """Print a row for each collection and method."""
    configure_process()
    click.echo(f"{'':28}{'IoU %':>8}{'No class %':>12}{'Train s':>10}{'s/MP':>10}")
    with threadpool_limits(1), tempfile.TemporaryDirectory() as store:
        for directory in collections:
            for method in methods.split(","):
                train = train_forest if method == "forest" else partial(train_segmenter, method, store)
                click.echo(f"{directory.name:16}{method:12}{measure_method(directory, train)}")


if __name__ == "__main__":
    run_benchmark()
