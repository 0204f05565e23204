"""Time each STEP and its peer implementations on one thread. Without --images, use synthetic textures."""

import itertools
import os
import subprocess
import sys
import tempfile
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import click
import cv2
import numpy as np
import plain
import threadpoolctl
from classification import ClassificationBenchmark
from peers import L1_PENALTY
from probes import BACKBONES
from sklearn.neighbors import KNeighborsClassifier
from timing import measure_cpu_time, print_row

import dtex
from dtex.array_types import FloatArray, IntArray
from dtex.classifiers.lccrc.reconstruction import reconstruct_queries
from dtex.config.overrides import build_recipe
from dtex.datasets.discovery import find_samples
from dtex.datasets.synthetic import write_collection
from dtex.execution.process_settings import limit_library_threads
from dtex.features.greyscale import convert_to_grey
from dtex.features.pyramid import ImagePyramid
from dtex.features.registry import create_extractor
from dtex.neighbours.index import SearchRequest
from dtex.neighbours.ivf import IvfIndex
from dtex.neighbours.quantisation import quantise_vectors
from dtex.neighbours.search import find_nearest, get_vector_indices

MIN_RECALL = 0.98  # at which an approximate index is timed
LCCRC_NEIGHBOUR_COUNT = 300
LCCRC_RIDGE = 0.001


class PeerResult(NamedTuple):
    """A peer's CPU time, its output, and the names of the BLAS kernels that it ran on."""

    seconds: float
    output: np.ndarray
    blas_kernels: str


def run_peer(name: str, python: str = sys.executable, blas_kernel: str | None = None, **inputs: Any) -> PeerResult:
    """Run the peer `name` of peers.py on one thread, in a subprocess of the interpreter `python`."""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    if blas_kernel:
        environment["OPENBLAS_CORETYPE"] = blas_kernel
    with tempfile.TemporaryDirectory() as directory:
        path = f"{directory}/data.npz"
        np.savez(path, **inputs)
        command = [python, Path(__file__).with_name("peers.py"), name, path]
        subprocess.run(command, env=environment, check=True, capture_output=True)
        with np.load(path) as outputs:
            return PeerResult(float(outputs["seconds"]), outputs["result"], str(outputs["blas_kernels"]))


def get_blas_kernel() -> str:
    """Return the name of the kernel that NumPy's BLAS selected for this CPU."""
    libraries = threadpoolctl.threadpool_info()
    return next(library["architecture"] for library in libraries if "numpy" in library["filepath"])


@cache
def measure_peak_flops() -> float:
    """Return the floating-point operations per second of a large float32 matrix product."""
    size = 2048
    matrix = np.ones((size, size), np.float32)
    seconds, _ = measure_cpu_time(lambda: matrix @ matrix.copy(), 10)
    return 2 * size**3 / seconds


def compute_recall(indices: IntArray, exact_indices: IntArray) -> float:
    """Return the mean fraction of a query's exact neighbours that are in its row of `indices`."""
    return np.mean([np.isin(expected, actual).mean() for actual, expected in zip(indices, exact_indices, strict=True)])


def compute_lasso_objective(vectors: FloatArray, codes: Any, atoms: FloatArray) -> float:
    """Return the mean lasso objective of `codes`, which is a dense or a sparse array."""
    if not isinstance(codes, np.ndarray):
        codes = codes.toarray()
    squared_errors = np.sum((vectors - codes.astype(float) @ atoms) ** 2, axis=1)
    return np.mean(0.5 * squared_errors + L1_PENALTY * abs(codes).sum(axis=1))


class SpeedBenchmark:
    """The inputs that the steps share, and a method that times each step."""

    def __init__(
        self, source: str, scratch_directory: Path, *, is_tiny: bool, lmnn_python: str | None, backbones: dict[str, str]
    ) -> None:
        """Read the labelled images in `source`. The keyword parameters are the command's options."""
        self.samples = find_samples(source, labelled=True)
        self.images = [convert_to_grey(dtex.read_image(sample.path)) for sample in self.samples]
        self.labels = np.unique_inverse([sample.label for sample in self.samples]).inverse_indices
        self.shuffled_indices = np.random.default_rng(0).permutation(len(self.images))
        self.scratch_directory = scratch_directory
        self.is_tiny = is_tiny
        self.lmnn_python = lmnn_python
        self.backbones = backbones
        self.atom_count = 64 if is_tiny else 1500
        self.held_out_count = 200 if is_tiny else 3000

    @cached_property
    def descriptors(self) -> FloatArray:
        """The shuffled SIFT descriptors of up to 200 images. The first `held_out_count` train no dictionary."""
        by_image = [dtex.dense_sift(self.images[index]).reshape(-1, 128) for index in self.shuffled_indices[:200]]
        return np.random.default_rng(0).permutation(np.concatenate(by_image))

    @cached_property
    def dictionary(self) -> FloatArray:
        """The atoms, of shape (atom_count, 128)."""
        training_vectors = self.descriptors[self.held_out_count :]
        round_count = 2 if self.is_tiny else 20
        return dtex.learn_dictionary(training_vectors, self.atom_count, rounds=round_count, minibatch=4000)

    def time_sift(self) -> None:
        """Compare dense SIFT with OpenCV's on the same grid, and with VLFeat's if it is installed."""
        shapes = [(200, 200)] if self.is_tiny else [(200, 200), (960, 1280)]
        for height, width in shapes:
            image = np.pad(self.images[0], [(0, height), (0, width)], "reflect")[:height, :width].copy()
            dtex_seconds, descriptors = measure_cpu_time(partial(dtex.dense_sift, image), 20)
            keypoints = [cv2.KeyPoint(6 * x + 7.5, 6 * y + 7.5, 8 / 3, 0) for y, x in np.ndindex(descriptors.shape[:2])]
            uint8_image = (image * 255).astype(np.uint8)
            opencv_sift = cv2.SIFT_create()
            peer_seconds = {"OpenCV": measure_cpu_time(partial(opencv_sift.compute, uint8_image, keypoints), 5)[0]}
            vlfeat_sift = plain.create_vlfeat_sift(image.shape)
            if vlfeat_sift:
                peer_seconds["VLFeat"] = measure_cpu_time(partial(vlfeat_sift, image), 10)[0]
            for peer_name, seconds in peer_seconds.items():
                print_row(f"Dense SIFT, {width}×{height}", dtex_seconds, peer_name, seconds)

    def time_lasso(self) -> None:
        """Compare sparse coding with SPAMS, on whichever of two BLAS kernels is faster for SPAMS."""
        vectors = self.descriptors[: self.held_out_count]
        atoms = self.dictionary
        repeat_count = 1 if self.is_tiny else 3
        dtex_runs = []
        peer_runs = []
        for blas_kernel in [get_blas_kernel(), "Haswell"] * repeat_count:
            dtex_runs.append(measure_cpu_time(lambda: dtex.sparse_encode(vectors, atoms)))
            peer_runs.append(run_peer("spams_lasso", blas_kernel=blas_kernel, vectors=vectors, atoms=atoms))
        dtex_seconds, codes = min(dtex_runs, key=lambda run: run[0])
        peer = min(peer_runs, key=lambda run: run.seconds)
        dtex_objective = compute_lasso_objective(vectors, codes, atoms)
        peer_objective = compute_lasso_objective(vectors, peer.output, atoms)
        print_row(
            "Lasso, a descriptor",
            dtex_seconds / len(vectors),
            f"SPAMS ({peer.blas_kernels})",
            peer.seconds / len(vectors),
            f"objective {dtex_objective / peer_objective - 1:+.0e}",
        )

    def time_dictionary_learning(self) -> None:
        """Compare each peer's time with the time that dtex takes to reach the same held-out objective."""
        held_out_vectors, vectors = np.split(self.descriptors, [self.held_out_count])

        def compute_held_out_objective(atoms: FloatArray) -> float:
            """Return the lasso objective of the held-out descriptors over `atoms`."""
            return compute_lasso_objective(held_out_vectors, dtex.sparse_encode(held_out_vectors, atoms), atoms)

        run_learner = partial(run_peer, blas_kernel=get_blas_kernel(), vectors=vectors, atom_count=self.atom_count)
        peers = {"SPAMS": run_learner("spams_dictionary", batch_count=2 if self.is_tiny else 100)}
        peers["scikit-learn"] = run_learner("sklearn_dictionary", timeout=peers["SPAMS"].seconds / 2)
        for peer_name, peer in peers.items():
            peer_objective = compute_held_out_objective(peer.output)
            for round_count in (1, 2, 3, 4, 6, 8, 10, 13, 16, 20, 25, 32, 40):
                workload = partial(dtex.learn_dictionary, vectors, self.atom_count, rounds=round_count, minibatch=3000)
                dtex_seconds, atoms = measure_cpu_time(workload, 1)
                dtex_objective = compute_held_out_objective(atoms)
                if dtex_objective <= peer_objective:
                    break
            note = f"objective {dtex_objective:.5f} against {peer_objective:.5f}"
            print_row("Dictionary", dtex_seconds, f"{peer_name} ({peer.blas_kernels})", peer.seconds, note)

    def extract_lccrc_features(self) -> tuple[FloatArray, FloatArray, IntArray]:
        """Return the `lc-crc` preset's queries from two images, a memory bank from others, and the bank's labels."""
        settings = build_recipe("lc-crc", {"atoms": self.atom_count}).views["sift"]
        extractor = create_extractor(settings, 0, {"dictionary": self.dictionary})
        image_indices = self.shuffled_indices[: 3 if self.is_tiny else 42]
        by_image = [
            quantise_vectors(extractor.extract_regions(ImagePyramid(self.images[index]), settings.levels).vectors)
            for index in image_indices
        ]
        labels = np.repeat(self.labels[image_indices[2:]], [len(vectors) for vectors in by_image[2:]])
        return np.concatenate(by_image[:2]), np.concatenate(by_image[2:]), labels

    def time_lccrc(self) -> None:
        """Compare LC-CRC, with exact search and with the IVF index, with the paper's loop in NumPy."""
        queries, memory_bank, labels = self.extract_lccrc_features()
        peer_seconds, expected_labels = measure_cpu_time(
            lambda: plain.predict_lccrc_labels(queries, memory_bank, labels, LCCRC_NEIGHBOUR_COUNT, LCCRC_RIDGE), 1
        )
        classifier = dtex.LCCRC(LCCRC_NEIGHBOUR_COUNT).fit(memory_bank, labels)
        shared_arrays = IvfIndex.fit_shared_arrays(memory_bank, len(memory_bank), 0)
        shard_arrays = IvfIndex.build_shard_arrays(memory_bank, shared_arrays, 0)
        index = IvfIndex(memory_bank, np.zeros(len(memory_bank), int), 0, shared_arrays, shard_arrays)
        search_seconds, exact_keys = measure_cpu_time(
            lambda: find_nearest(queries, memory_bank, LCCRC_NEIGHBOUR_COUNT), 2
        )
        exact_indices = get_vector_indices(exact_keys)

        def search_index(width: int) -> IntArray:
            """Return the indices of each query's neighbours, by the IVF index at this search width."""
            routes = index.route_queries(queries, shared_arrays, width)
            request = SearchRequest(queries, routes, np.full(len(queries), -1), LCCRC_NEIGHBOUR_COUNT, width)
            return get_vector_indices(index.search(request))

        def predict_with_index(width: int) -> IntArray:
            """Return each query's label, from the neighbours that `search_index` finds."""
            reconstruction = reconstruct_queries(
                queries, search_index(width), memory_bank, labels, labels.max() + 1, LCCRC_RIDGE
            )
            return reconstruction.residuals.argmin(axis=1)

        min_width = next(
            width for width in itertools.count(2) if compute_recall(search_index(width), exact_indices) >= MIN_RECALL
        )
        search_flops = 2 * queries.size * len(memory_bank) / search_seconds
        exact_note = f"search at {search_flops / measure_peak_flops():.0%} of peak"
        index_note = f"recall {MIN_RECALL}, as `dtex classify` searches a memory bank of 20,000 vectors or more"
        for index_name, workload, note in [
            ("exact", partial(classifier.predict, queries), exact_note),
            ("cells", partial(predict_with_index, min_width), index_note),
        ]:
            dtex_seconds, predicted_labels = measure_cpu_time(workload, 2)
            print_row(
                f"LC-CRC, a query among {len(memory_bank):,} vectors, {index_name}",
                dtex_seconds / len(queries),
                "NumPy loop",
                peer_seconds / len(queries),
                f"{np.mean(predicted_labels == expected_labels):.1%} the same labels; {note}",
            )

    def time_klein(self) -> None:
        """Compare the dense Klein descriptor with vectorised NumPy, and check that they agree."""
        image = self.images[0] * 255
        dtex_seconds, descriptor = measure_cpu_time(lambda: dtex.klein_descriptor(image), 20)
        peer_seconds, tables = measure_cpu_time(lambda: plain.compute_klein_moments(image), 20)
        np.testing.assert_allclose([2**0.5 * table[0, 2] for table in tables], descriptor[1::29], atol=0.01)
        print_row("Dense Klein descriptor", dtex_seconds, "NumPy", peer_seconds)

    def time_lmnn(self) -> None:
        """Compare LMNN with the time that metric-learn takes to come within 0.5 points of its accuracy."""
        vectors = np.array([dtex.klein_descriptor(image * 255, dense=False) for image in self.images])
        training_indices, test_indices = np.array_split(self.shuffled_indices, 2)
        training_vectors = vectors[training_indices]
        training_labels = self.labels[training_indices]
        test_vectors = vectors[test_indices]
        test_labels = self.labels[test_indices]
        dtex_seconds, classifier = measure_cpu_time(lambda: dtex.LMNN().fit(training_vectors, training_labels))
        dtex_accuracy = classifier.score(test_vectors, test_labels)
        note = f"accuracy {dtex_accuracy:.1%}"
        if not self.lmnn_python:
            print(f"| LMNN | {dtex_seconds * 1e3:.4g} ms | metric-learn needs --lmnn-python | | | {note} |")
            return
        inputs = {"vectors": training_vectors, "labels": training_labels}
        for iteration_count in (3, 5, 8, 12, 18, 27, 40, 60, 100, 200, 400, 1000):
            peer = run_peer("metric_learn_lmnn", self.lmnn_python, **inputs, iteration_count=iteration_count)
            projection = peer.output.T
            peer_classifier = KNeighborsClassifier(3).fit(training_vectors @ projection, training_labels)
            peer_accuracy = peer_classifier.score(test_vectors @ projection, test_labels)
            if peer_accuracy >= dtex_accuracy - 0.005:
                break
        note += f" against {peer_accuracy:.1%}"
        print_row("LMNN", dtex_seconds, f"metric-learn ({peer.blas_kernels})", peer.seconds, note)

    @cached_property
    def classification(self) -> ClassificationBenchmark:
        """The models and the test files of the steps that classify."""
        samples = [self.samples[index] for index in self.shuffled_indices]
        training_count = 20 if self.is_tiny else 100
        return ClassificationBenchmark(samples, training_count, self.scratch_directory, 1 if self.is_tiny else 3)


STEPS = {
    "sift": SpeedBenchmark.time_sift,
    "lasso": SpeedBenchmark.time_lasso,
    "dictionary_learning": SpeedBenchmark.time_dictionary_learning,
    "lccrc": SpeedBenchmark.time_lccrc,
    "klein": SpeedBenchmark.time_klein,
    "lmnn": SpeedBenchmark.time_lmnn,
    "classify": lambda benchmark: benchmark.classification.compare_with_probes(benchmark.backbones),
    "gil": lambda benchmark: benchmark.classification.measure_gil_shares(),
    "predict": lambda benchmark: benchmark.classification.compare_single_predictions(),
}


@click.command(help=__doc__)
@click.argument("step_names", nargs=-1, type=click.Choice(STEPS))
@click.option("--images", "source", help="A labelled dataset of several hundred small images.")
@click.option("--lmnn-python", help="A Python interpreter that has metric-learn, scikit-learn 1.7 and threadpoolctl.")
@click.option("--dinov2", default=BACKBONES["dinov2"], help="The model name or directory of that probe.")
@click.option("--resnet18", default=BACKBONES["resnet18"], help="The model name or directory of that probe.")
@click.option("--tiny", "is_tiny", is_flag=True, help="Use minimal sizes, only to check that the benchmark runs.")
def main(
    step_names: tuple[str, ...], source: str | None, lmnn_python: str | None, is_tiny: bool, **backbones: str
) -> None:
    """Print a Markdown table with the rows of the given steps, or of all."""
    with tempfile.TemporaryDirectory() as scratch_directory, limit_library_threads():
        if not source:
            source = f"{scratch_directory}/images"
            image_size = 48 if is_tiny else 200
            sample_indices = range(4 if is_tiny else 80)
            write_collection(
                Path(source), classes=10, samples=sample_indices, height=image_size, width=image_size, variation=2
            )
        benchmark = SpeedBenchmark(
            source, Path(scratch_directory), is_tiny=is_tiny, lmnn_python=lmnn_python, backbones=backbones
        )
        print(f"NumPy's BLAS runs the {get_blas_kernel()} kernel, at up to {measure_peak_flops() / 1e9:.0f} GFLOPS.\n")
        print("| Step | dtex | Peer | Its time | Ratio | |\n|---|---|---|---|---|---|")
        for name in step_names or STEPS:
            STEPS[name](benchmark)


if __name__ == "__main__":
    main()
