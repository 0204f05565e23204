"""Generate large synthetic datasets, and run dtex on a cluster while monitoring every process."""

import contextlib
import itertools
import json
import math
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TextIO

import click
import cv2
import distributed
import numpy as np
import psutil

from dtex.datasets.synthetic import generate_texture
from dtex.model.memory_bank import get_shard_records
from dtex.model.reader import Model
from dtex.model.writer import open_model_writer
from dtex.storage.feature_cache import FeatureCache

POLL_INTERVAL = 0.5  # seconds
LOG_INTERVAL = 30  # seconds
CROP_SIZE = 32
CROPS_PER_DIRECTORY = 1000


@click.group(help=__doc__)
def main() -> None:
    """Group the commands."""


@main.command("draw")
@click.argument("output_directory", type=Path)
@click.option("--classes", "class_count", default=250)
@click.option("--samples", "samples_per_class", default=100)
@click.option("--variation", default=2.2)
def generate_dataset(output_directory: Path, class_count: int, samples_per_class: int, variation: float) -> None:
    """Write grey 384×256 images that vary in illumination, rotation and scale."""

    def write_class(class_index: int) -> None:
        """Write the images of one class to its subdirectory."""
        label = str(class_index + 1)
        class_directory = output_directory / label
        class_directory.mkdir(parents=True, exist_ok=True)
        for sample_index in range(samples_per_class):
            image = generate_texture(class_index, sample_index, height=256, width=384, variation=variation)
            cv2.imwrite(str(class_directory / f"{label}_{sample_index}.png"), cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))

    with ThreadPoolExecutor(psutil.cpu_count()) as pool:
        list(pool.map(write_class, range(class_count)))


@main.command("crop")
@click.argument("output_directory", type=Path)
@click.option("--images", "image_count", default=1_000_000)
@click.option("--classes", "class_count", default=4)
@click.option("--samples", "samples_per_class", default=10)
def generate_crops(output_directory: Path, image_count: int, class_count: int, samples_per_class: int) -> None:
    """Write distinct grey 32×32 images: a few in train/, and the rest in the lists all.csv and first-10000.csv."""
    positions_per_side = math.isqrt(image_count // class_count) + 1
    size = positions_per_side + CROP_SIZE

    def draw_texture(class_index: int, sample_index: int, size: int) -> np.ndarray:
        """Return a square grey texture."""
        return cv2.cvtColor(generate_texture(class_index, sample_index, height=size, width=size), cv2.COLOR_RGB2GRAY)

    def write_image(name: str, image: np.ndarray) -> None:
        """Write a PNG file, and create its directory."""
        (output_directory / name).parent.mkdir(parents=True, exist_ok=True)
        (output_directory / name).write_bytes(cv2.imencode(".png", image)[1].tobytes())

    for class_index, sample_index in itertools.product(range(class_count), range(samples_per_class)):
        write_image(f"train/{class_index}/{sample_index}.png", draw_texture(class_index, sample_index, CROP_SIZE))
    textures = [draw_texture(class_index, samples_per_class, size) for class_index in range(class_count)]
    lines = ["path,label\n"]
    for index in range(image_count):
        position, class_index = divmod(index, class_count)
        y, x = divmod(position, positions_per_side)
        name = f"images/{index // CROPS_PER_DIRECTORY:04}/{index:07}.png"
        write_image(name, textures[class_index][y : y + CROP_SIZE, x : x + CROP_SIZE])
        lines.append(f"{name},{class_index}\n")
    (output_directory / "all.csv").write_text("".join(lines))
    (output_directory / "first-10000.csv").write_text("".join(lines[:10_001]))


@main.command("enlarge")
@click.argument("model_directory")
@click.option("--megabytes", default=1050)
def enlarge_model(model_directory: str, megabytes: int) -> None:
    """Add copies of a model's first shard until it has this size. Training such a model takes far longer."""
    model = Model.open(model_directory)
    shard = model.manifest.shards[0]
    arrays_by_view = {name: model.read(view_shard.part) for name, view_shard in shard.view_shards.items()}
    shard_bytes = sum(array.nbytes for arrays in arrays_by_view.values() for array in arrays.values())
    shards = list(model.manifest.shards)
    class_sizes = Counter(model.manifest.classes)
    with open_model_writer(model_directory, model) as writer:
        for index in range(len(shards), math.ceil(megabytes * 1e6 / shard_bytes)):
            view_shards = {
                name: view_shard.model_copy(update={"part": writer.write(f"{name}-rows-{index}", arrays_by_view[name])})
                for name, view_shard in shard.view_shards.items()
            }
            images = writer.write(f"images-{index}", model.read(shard.images))
            shards.append(shard.model_copy(update={"images": images, "view_shards": view_shards}))
            class_sizes.update(record.label for record in get_shard_records(model, 0))
        writer.commit_manifest(
            model.manifest.model_copy(update={"shards": tuple(shards), "classes": dict(class_sizes)})
        )


@contextlib.contextmanager
def start_cluster(worker_count: int, memory_limit: str) -> Iterator[tuple[distributed.Client, int]]:
    """Start a scheduler and workers on loopback with the `dask` command, and yield a client and the scheduler's PID."""
    with tempfile.TemporaryDirectory() as directory:
        scheduler_file = f"{directory}/scheduler.json"
        dask_command = [sys.executable, "-m", "dask"]
        addresses = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", scheduler_file]
        limits = ["--nworkers", str(worker_count), "--nthreads", "1", "--memory-limit", memory_limit]
        commands = [
            [*dask_command, "scheduler", *addresses, "--port", "0"],
            [*dask_command, "worker", *addresses, *limits],
        ]
        processes = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for command in commands]
        try:
            with distributed.Client(scheduler_file=scheduler_file) as client:
                client.wait_for_workers(worker_count)
                yield client, processes[0].pid
        finally:
            for process in reversed(processes):
                process.terminate()
                process.wait()


def get_worker_pids(client: distributed.Client) -> list[int]:
    """Return the process ID of each current worker."""
    return list(client.run(lambda: psutil.Process().pid).values())


def count_bytes_read(pids: Iterable[int]) -> int:
    """Return the bytes that these processes have read from files, including those in the page cache."""
    return sum(psutil.Process(pid).io_counters().read_chars for pid in pids)


def watch_model_reads(parts_directory: str, dask_worker: distributed.Worker) -> None:
    """Make a worker record the size of each file that it opens for reading in `parts_directory`."""
    sizes = dask_worker.model_read_sizes = []

    def record_open(event: str, arguments: tuple) -> None:
        """Handle an audit event. dtex reads each file of a model in full."""
        if event == "open" and str(arguments[0]).startswith(parts_directory) and "r" in (arguments[1] or ""):
            with contextlib.suppress(OSError):
                sizes.append(Path(arguments[0]).stat().st_size)

    sys.addaudithook(record_open)


def count_bytes_sent() -> int:
    """Return the bytes that all processes have sent over the loopback interface."""
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def read_memory(pid: int, field: str) -> int:
    """Return a field of /proc/PID/status in MiB: VmRSS for the resident memory, or VmHWM for its peak."""
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) // 1024


def measure_cpu_seconds(pid: int) -> float:
    """Return the user and system time of a process."""
    return sum(psutil.Process(pid).cpu_times()[:2])


class Usage(NamedTuple):
    """Each process's peak resident memory in MiB and its CPU time, and the scheduler's maximum latency."""

    peak_memory: dict[str, int]
    cpu_seconds: dict[str, float]
    max_latency: float


def poll_processes(
    client: distributed.Client, job: subprocess.Popen[bytes], pids: dict[str, int], log_file: TextIO | None
) -> Usage:
    """Wait for `job`. `log_file` gets a JSON line with the processes' current state every 30 seconds."""
    initial_cpu_seconds = {name: measure_cpu_seconds(pid) for name, pid in pids.items()}
    peak_memory = {}
    current_memory = {}
    cpu_seconds = {}
    max_latency = 0.0
    start_time = time.monotonic()
    last_log_time = start_time
    while job.poll() is None:
        for name, pid in pids.items():
            with contextlib.suppress(OSError, IndexError, psutil.Error):  # the process has exited
                peak_memory[name] = read_memory(pid, "VmHWM")
                current_memory[name] = read_memory(pid, "VmRSS")
                cpu_seconds[name] = round(measure_cpu_seconds(pid) - initial_cpu_seconds[name], 1)
        request_time = time.monotonic()
        client.nthreads()
        max_latency = max(max_latency, time.monotonic() - request_time)
        if log_file and request_time - last_log_time > LOG_INTERVAL:
            last_log_time = request_time
            state = {"seconds": round(request_time - start_time), "MiB": current_memory, "CPU seconds": cpu_seconds}
            print(json.dumps(state), file=log_file, flush=True)
        time.sleep(POLL_INTERVAL)
    return Usage(peak_memory, cpu_seconds, max_latency)


@main.command("watch", context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1)
@click.option("--processes", "worker_count", default=2)
@click.option("--memory", "memory_limit", default="2GB")
@click.option("--log", "log_file", type=click.File("w"), help="A file for the memory and CPU time over the job.")
@click.option("--model", "model_directory", type=Path, help="A local model whose reads to count.")
def monitor_job(
    arguments: tuple[str, ...],
    worker_count: int,
    memory_limit: str,
    log_file: TextIO | None,
    model_directory: Path | None,
) -> None:
    """Run `dtex ARGUMENTS` with an empty feature cache, and print its resource usage as JSON. Requires Linux."""
    with (
        start_cluster(worker_count, memory_limit) as (client, scheduler_pid),
        tempfile.TemporaryDirectory() as cache_directory,
    ):
        initial_worker_pids = get_worker_pids(client)
        pids = {"scheduler": scheduler_pid}
        pids |= {f"worker {index}": pid for index, pid in enumerate(initial_worker_pids, 1)}
        initial_bytes_read = count_bytes_read(initial_worker_pids)
        initial_bytes_sent = count_bytes_sent()
        if model_directory:
            client.run(watch_model_reads, str(model_directory.absolute() / "parts"))
        execution_options = ["--scheduler", client.scheduler.address, "--store", cache_directory]

        start_time = time.monotonic()
        job = subprocess.Popen([sys.executable, "-m", "dtex", *arguments, *execution_options])
        usage = poll_processes(client, job, pids | {"client": job.pid}, log_file)
        seconds = time.monotonic() - start_time

        final_worker_pids = get_worker_pids(client)
        cache_bytes = FeatureCache.from_location(cache_directory).measure_sizes().total()
        metrics = {
            "exit status": job.returncode,
            "seconds": round(seconds, 1),
            "peak MiB": usage.peak_memory,
            "CPU seconds": usage.cpu_seconds,
            "workers restarted": len(set(initial_worker_pids) - set(final_worker_pids)),
            "MB read by workers": round((count_bytes_read(final_worker_pids) - initial_bytes_read) / 1e6),
            "MB sent": round((count_bytes_sent() - initial_bytes_sent) / 1e6),
            "MB in the feature cache": round(cache_bytes / 1e6),
            "maximum scheduler latency, in seconds": round(usage.max_latency, 2),
        }
        if model_directory:  # the reads of a worker that has restarted are lost
            read_counts = client.run(lambda dask_worker: sum(getattr(dask_worker, "model_read_sizes", ())))
            metrics["MB read from the model"] = round(sum(read_counts.values()) / 1e6)
            metrics["MB in the model"] = round(Model.open(model_directory).measure_bytes() / 1e6)
        print(json.dumps(metrics, indent=1))


if __name__ == "__main__":
    main()
