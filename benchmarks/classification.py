"""The steps of speed.py that time classification, from image files or arrays to labels."""

import os
import shutil
import signal
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import click
import numpy as np
from probes import create_probe_extractor
from timing import measure_cpu_time, print_row

import dtex
from dtex.cli import main as run_cli
from dtex.datasets.samples import Sample
lazy from dtex.features.backbone.network import select_device_and_dtype

PRESETS = ("default", "fast")
PROBE_BATCH_SIZES = (1, 8)
MAX_ARRAY_COUNT = 200
SAMPLING_RATE = 200  # py-spy's samples in a second


def run_command(*arguments: object) -> None:
    """Run `dtex ARGUMENTS` in this process, and raise if it fails."""
    words = list(map(str, arguments))
    exit_status = run_cli(words)
    if exit_status:
        raise click.ClickException(f"`dtex {' '.join(words)}` exited with status {exit_status}.")


def count_stack_samples(workload: Callable[[], None], output_path: Path, *options: str) -> int:
    """Return the number of samples that `py-spy record OPTIONS` takes of this process during `workload`."""
    command = [Path(sys.executable).with_name("py-spy"), "record", f"--pid={os.getpid()}", f"--rate={SAMPLING_RATE}"]
    command += ["--format=raw", f"--output={output_path}", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as profiler:
        if not profiler.stdout.readline():  # it prints a line once it has attached
            raise click.ClickException("py-spy could not attach to this process; run the gil step as root.")
        try:
            workload()
        finally:
            profiler.send_signal(signal.SIGINT)
        profiler.communicate()
    return sum(int(line.rpartition(" ")[2]) for line in output_path.read_text().splitlines())


class ClassificationBenchmark:
    """Trains each preset on the first `training_count` samples, and classifies the others on one thread."""

    def __init__(self, samples: Sequence[Sample], training_count: int, directory: Path, repeat_count: int) -> None:
        """Write the lists, and train the models in `directory`."""
        self.test_samples = samples[training_count:]
        self.directory = directory
        self.repeat_count = repeat_count
        self.execution_options = ["--workers", 1, "--store", directory / "cache"]
        training_rows = [f"{sample.path},{sample.label}" for sample in samples[:training_count]]
        (directory / "train.csv").write_text("\n".join(["path,label", *training_rows]))
        (directory / "test.csv").write_text("\n".join(["path", *(sample.path for sample in self.test_samples)]))
        for preset in PRESETS:
            run_command(
                "train", directory / "train.csv", directory / preset, "--preset", preset, *self.execution_options
            )

    def classify_files(self, preset: str) -> None:
        """Run `dtex classify` from the test files to a CSV file, with an empty feature cache."""
        shutil.rmtree(self.directory / "cache", ignore_errors=True)
        arguments = [self.directory / preset, self.directory / "test.csv", "-o", self.directory / "out.csv"]
        run_command("classify", *arguments, *self.execution_options)

    def compare_with_probes(self, backbones: dict[str, str]) -> None:
        """Compare `dtex classify` with each probe's feature extraction alone, at the probe's best batch size."""
        _, dtype = select_device_and_dtype("auto")
        probe_samples = self.test_samples[: max(PROBE_BATCH_SIZES)]
        extractors = {name: create_probe_extractor(name, backbone) for name, backbone in backbones.items()}
        preset_seconds = defaultdict(list)
        probe_runs = defaultdict(list)
        # The methods take turns, so that a slow period of the machine affects all of them.
        for _ in range(self.repeat_count):
            for preset in PRESETS:
                seconds, _ = measure_cpu_time(partial(self.classify_files, preset), 1)
                preset_seconds[preset].append(seconds / len(self.test_samples))
            for name, extract_features in extractors.items():
                for batch_size in PROBE_BATCH_SIZES:
                    seconds, _ = measure_cpu_time(partial(extract_features, probe_samples, batch_size), 1)
                    probe_runs[name].append((seconds / len(probe_samples), batch_size))
        for preset in PRESETS:
            for name, backbone in backbones.items():
                probe_seconds, batch_size = min(probe_runs[name])
                step = f"`dtex classify`, {preset}, an image"
                peer_name = f"{Path(backbone).name}, {str(dtype).removeprefix('torch.')}"
                print_row(step, min(preset_seconds[preset]), peer_name, probe_seconds, f"batches of {batch_size}")

    def measure_gil_shares(self) -> None:
        """Print the ratio of py-spy's samples with `--gil` to those without it, in two runs of `dtex classify`."""
        for preset in PRESETS:
            workload = partial(self.classify_files, preset)
            workload()  # loads the kernels and the model
            active_count = count_stack_samples(workload, self.directory / "stacks.txt")
            gil_count = count_stack_samples(workload, self.directory / "stacks.txt", "--gil")
            share = gil_count / active_count
            print(
                f"| Under the GIL, {preset} | {share:.1%} | | | | {gil_count} of {active_count} samples |", flush=True
            )

    def compare_single_predictions(self) -> None:
        """Compare one call of `predict` on many arrays with one call for each."""
        samples = self.test_samples[:MAX_ARRAY_COUNT]
        arrays = [np.rint(dtex.read_image(sample.path) * 255).astype(np.uint8) for sample in samples]
        classifier = dtex.TextureClassifier.load(self.directory / "fast", workers=1)
        single_arrays = arrays[: MAX_ARRAY_COUNT // 4]
        batch_seconds, _ = measure_cpu_time(partial(classifier.predict, arrays), self.repeat_count)
        single_seconds, _ = measure_cpu_time(
            lambda: [classifier.predict([array]) for array in single_arrays], self.repeat_count
        )
        step = f"`predict`, fast, each of {len(arrays)} arrays"
        print_row(step, batch_seconds / len(arrays), "One array in a call", single_seconds / len(single_arrays))
