"""Compare the anomaly detector with AnomalyDINO's recipe, in accuracy and in processor time on one thread.

Each COLLECTION has MVTec AD's layout. The peer needs torch and transformers.
"""

import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import click
import cv2
import numpy as np
from PIL import Image
from probes import BACKBONES, IMAGENET_MEAN, IMAGENET_STD
from threadpoolctl import threadpool_limits
lazy import torch
lazy import transformers

from dtex import AnomalyDetector, read_image
from dtex.execution.process_settings import configure_process
from dtex.tasks.anomaly.metrics import RegionOverlap, compute_auroc

PEER_BLUR_SIGMA = 4
PEER_TOP_FRACTION = 0.001


class Result(NamedTuple):
    """A method's score and map for each test image, its threshold if it has one, and its times for each image."""

    scores: Sequence[float]
    maps: Sequence[np.ndarray]
    threshold: float | None
    seconds: dict[str, float]


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the processor time of one call."""
    start_time = time.process_time()
    function()
    return time.process_time() - start_time


def run_dtex(training_paths: Sequence[Path], test_paths: Sequence[Path], repeat_count: int) -> Result:
    """Time the scores alone, and the detection with its output files. Each run has an empty feature cache."""
    with tempfile.TemporaryDirectory() as directory:
        detector = AnomalyDetector(workers=1, store=f"{directory}/store").fit(training_paths)
        detections = detector.detect(test_paths)
        score_seconds = []
        file_seconds = []
        for index in range(repeat_count):
            detector.set_params(store=f"{directory}/scores-{index}")
            score_seconds.append(measure_seconds(lambda: detector.decision_function(test_paths)))
            detector.set_params(store=f"{directory}/files-{index}")
            file_seconds.append(measure_seconds(lambda: detector.detect(test_paths, tempfile.mkdtemp(dir=directory))))
    seconds = {"to score": statistics.median(score_seconds), "with files": statistics.median(file_seconds)}
    maps = [np.asarray(detection.score_map) for detection in detections]
    return Result([detection.score or 0 for detection in detections], maps, detector.threshold_, seconds)


def run_peer(training_paths: Sequence[Path], test_paths: Sequence[Path], backbone: str) -> Result:
    """Score patch tokens at the image's own size by the cosine distance to the nearest training token."""
    torch.set_num_threads(1)
    transformers.utils.logging.disable_progress_bar()
    network = transformers.AutoModel.from_pretrained(backbone).eval()
    patch_size = network.config.patch_size

    @torch.inference_mode()
    def compute_tokens(image: np.ndarray) -> np.ndarray:
        row_count, column_count = (round(length / patch_size) for length in image.shape[:2])
        resized = cv2.resize(image, (column_count * patch_size, row_count * patch_size))
        pixels = torch.from_numpy((np.atleast_3d(resized) - IMAGENET_MEAN) / IMAGENET_STD).permute(2, 0, 1)
        tokens = network(pixels[None]).last_hidden_state[0, 1:]
        return torch.nn.functional.normalize(tokens).numpy().reshape(row_count, column_count, -1)

    memory_bank = np.vstack([np.vstack(compute_tokens(read_image(str(path)))) for path in training_paths])
    scores = []
    maps = []
    start_time = time.process_time()
    for path in test_paths:
        image = read_image(str(path))
        tokens = compute_tokens(image)
        distances = 1 - (np.vstack(tokens) @ memory_bank.T).max(axis=1).reshape(tokens.shape[:2])
        score_map = cv2.GaussianBlur(cv2.resize(distances, image.shape[1::-1]), (0, 0), PEER_BLUR_SIGMA)
        top_count = max(1, round(PEER_TOP_FRACTION * score_map.size))
        scores.append(float(np.partition(score_map, -top_count, axis=None)[-top_count:].mean()))
        maps.append(score_map)
    return Result(scores, maps, None, {"to score": time.process_time() - start_time})


def describe_result(directory: Path, test_paths: Sequence[Path], result: Result) -> str:
    """Return AUROC, AUPRO, the errors at the default threshold, and the times."""
    is_good = np.array([path.parent.name == "good" for path in test_paths])
    overlap = RegionOverlap()
    for path, score_map, is_good_image in zip(test_paths, result.maps, is_good, strict=True):
        mask_path = directory / "ground_truth" / path.parent.name / f"{path.stem}_mask.png"
        mask = np.zeros(score_map.shape) if is_good_image else np.asarray(Image.open(mask_path).convert("L"))
        overlap.add_image(score_map, mask > 0)
    scores = np.array(result.scores)
    parts = [
        f"AUROC {100 * compute_auroc(scores[is_good], scores[~is_good]):.1f}",
        f"AUPRO {100 * (overlap.compute_aupro() or 0):.1f}",
    ]
    if result.threshold is not None:
        is_rejected = scores > result.threshold
        parts.append(f"rejects {is_rejected[is_good].sum()} of {is_good.sum()} good")
        parts.append(f"misses {(~is_rejected[~is_good]).sum()} of {(~is_good).sum()}")
    parts += [f"{1000 * seconds / len(test_paths):.1f} ms {name}" for name, seconds in result.seconds.items()]
    return ", ".join(parts)


@click.command(help=__doc__)
@click.argument("collections", nargs=-1, required=True, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--methods", default="dtex,peer", show_default=True, help="Either or both.")
@click.option("--backbone", default=BACKBONES["dinov2"], show_default=True, help="The peer's network.")
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True, help="Timed runs of dtex.")
def main(collections: Sequence[Path], methods: str, backbone: str, repeats: int) -> None:
    """Print a line for each collection and method."""
    configure_process()
    runners: dict[str, Callable[[list[Path], list[Path]], Result]] = {
        "dtex": lambda training_paths, test_paths: run_dtex(training_paths, test_paths, repeats),
        "peer": lambda training_paths, test_paths: run_peer(training_paths, test_paths, backbone),
    }
    with threadpool_limits(1):
        for directory in collections:
            test_paths = sorted(directory.glob("test/*/*"))
            for method in methods.split(","):
                result = runners[method](sorted(directory.glob("train/good/*")), test_paths)
                click.echo(f"{directory.name}, {method}: {describe_result(directory, test_paths, result)}")


if __name__ == "__main__":
    main()
