"""Time `suggest` and `train --unlabelled` against `classify` on one pool, each with an empty feature cache.

    python benchmarks/pool_speed.py POOL --preset fast

POOL is a directory of classes, such as `scale.py draw` writes. Other options go to `suggest` and `train`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from dtex.datasets.list_writer import encode_list
from dtex.datasets.lists import read_list


def measure_command(arguments: list[str], directory: str) -> tuple[float, float, float]:
    """Run dtex in `directory`, and return its wall and processor seconds and its peak megabytes. Requires Linux."""
    with tempfile.TemporaryDirectory() as cache_directory:
        start_time = time.monotonic()
        command = [sys.executable, "-m", "dtex", *arguments, "--store", cache_directory]
        with subprocess.Popen(command, cwd=directory, stderr=subprocess.DEVNULL) as process:
            _, wait_status, usage = os.wait4(process.pid, 0)
        if wait_status:
            raise SystemExit(f"`dtex {' '.join(arguments)}` failed; run it alone to see why.")
        return time.monotonic() - start_time, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    """Suggest images, label them by their directories, train with and without the pool, and classify it."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pool", type=os.path.abspath)
    parser.add_argument("--count", default="50", help="the images to label")
    parser.add_argument("--workers", default=str(os.process_cpu_count()))
    arguments, recipe = parser.parse_known_args()
    pool = arguments.pool
    commands = {
        "suggest": ["suggest", pool, "-n", arguments.count, "-o", "labels.csv", *recipe],
        "train": ["train", "labels.csv", "model", *recipe],
        "classify": ["classify", "model", pool, "-o", "predictions.csv"],
        "train --unlabelled": ["train", "labels.csv", "self-trained", "--unlabelled", pool, *recipe],
        "suggest --model": ["suggest", pool, "-o", "next.csv", "--model", "model"],
    }
    results = {}
    with tempfile.TemporaryDirectory() as directory:
        for name, command in commands.items():
            results[name] = measure_command([*command, "--workers", arguments.workers], directory)
            if name == "suggest":
                location = f"{directory}/labels.csv"
                samples = [replace(sample, label=Path(sample.path).parent.name) for sample in read_list(location)]
                Path(location).write_bytes(encode_list(location, samples))
    baseline_seconds, baseline_processor_seconds, _ = results["classify"]
    for name, (seconds, processor_seconds, megabytes) in results.items():
        print(
            f"{name:20}{seconds:7.1f} s ({seconds / baseline_seconds:.2f}× classify), processor "
            f"{processor_seconds:.1f} s ({processor_seconds / baseline_processor_seconds:.2f}×), {megabytes:,.0f} MB"
        )


if __name__ == "__main__":
    main()
