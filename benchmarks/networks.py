"""Run jobs across five network namespaces and an S3 server, with faults, and compare them with a local run.

It needs root, and the programs ip, nft, bwrap, vde_switch, wirefilter and weed.
"""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import click
import numpy as np
from namespaces import HOST_DIRECTORY, Network, find_missing_requirement
from network_cluster import BUCKET_URL, NetworkCluster
from PIL import Image

from dtex.datasets.synthetic import generate_texture, write_collection

PROGRAMS = ("weed", "vde_switch", "wirefilter")
CLASS_COUNT = 4
IMAGE_SIZE = 128
MOSAIC_COUNT = 12
#: A fault starts when one worker has received this much during a command: the preflight and a few images.
FAULT_BYTES = 150_000
#: Each job's commands. {data} holds its inputs, and {run} its model and outputs.
JOBS = frozendict(
    classify=(
        "train {data}/train {run}/model --preset fast",
        "classify {run}/model {data}/test -o {run}/outputs/labels.csv",
    ),
    map=(
        "train {data}/mosaics {run}/model --annotations {data}/masks",
        "map {run}/model {data}/mosaics -o {run}/outputs",
    ),
    detect=(
        "train {data}/train {run}/model --preset anomaly",
        "detect {run}/model {data}/mosaics -o {run}/outputs",
    ),
)
SCENARIOS = ("no-fault", "lost-worker", "store-restart", "store-partition", "delay")


def write_data(directory: Path, image_count: int) -> None:
    """Write 40 training images, `image_count` test images, and mosaics of two textures with their masks."""
    write_images = partial(write_collection, classes=CLASS_COUNT, height=IMAGE_SIZE, width=IMAGE_SIZE)
    write_images(directory / "train", samples=range(10))
    write_images(directory / "test", samples=range(10, 10 + image_count // CLASS_COUNT))
    mask = np.hstack([np.full((IMAGE_SIZE, IMAGE_SIZE), value, np.uint8) for value in (1, 2)])
    for index in range(MOSAIC_COUNT):
        halves = [generate_texture(class_index, index, height=IMAGE_SIZE, width=IMAGE_SIZE) for class_index in (0, 1)]
        for name, pixels in (("mosaics", np.hstack(halves)), ("masks", mask)):
            (directory / name).mkdir(exist_ok=True)
            Image.fromarray(pixels).save(directory / name / f"{index}.png")


def list_commands(job: str, root: str, run_name: str) -> Iterator[list[str]]:
    """Yield Python's arguments for each command of `job`. Each run has its own feature cache."""
    run = f"{root}/{run_name}"
    for template in JOBS[job]:
        yield ["-m", "dtex", *template.format(data=f"{root}/data", run=run).split(), "--store", f"{run}/cache"]


def read_outputs(directory: Path, root: str) -> dict[str, bytes]:
    """Return the content of each file in `directory`, without the prefix `root` of the images' paths."""
    return {path.name: path.read_bytes().replace(root.encode(), b"") for path in directory.iterdir()}


def run_locally(cluster: NetworkCluster, job: str) -> dict[str, bytes]:
    """Return the outputs of `job` on one thread and the client's own disk."""
    output_directory = cluster.client.directory / job / "outputs"
    output_directory.mkdir(parents=True)
    for command in list_commands(job, HOST_DIRECTORY, job):
        cluster.run_python(*command, "--workers", 1)
    return read_outputs(output_directory, HOST_DIRECTORY)


def run_scenario(cluster: NetworkCluster, job: str, scenario: str, outage_seconds: float) -> list[float]:
    """Run `job` with the scenario's fault in each command, and return each command's seconds."""
    faults: dict[str, Callable[[], None]] = {
        "lost-worker": cluster.workers[0].drop_packets,
        "store-restart": partial(cluster.restart_store, outage_seconds),
        "store-partition": partial(cluster.partition_store, outage_seconds),
    }
    durations = []
    for command in list_commands(job, BUCKET_URL, f"{job}-{scenario}"):
        start_time = time.monotonic()
        cluster.run_python(
            *command, "--scheduler", cluster.address, fault=faults.get(scenario), fault_bytes=FAULT_BYTES
        )
        durations.append(time.monotonic() - start_time)
        if scenario == "lost-worker":
            cluster.replace_lost_worker()
    return durations


def download_outputs(cluster: NetworkCluster, run_name: str) -> dict[str, bytes]:
    """Return the outputs that a run wrote to the bucket."""
    return read_outputs(cluster.download_directory(f"{BUCKET_URL}/{run_name}/outputs", run_name), BUCKET_URL)


@click.command(help=__doc__)
@click.option("--job", "jobs", type=click.Choice(list(JOBS)), multiple=True, default=["classify"], help="Repeatable.")
@click.option("--scenario", "scenarios", type=click.Choice(SCENARIOS), multiple=True, default=SCENARIOS)
@click.option("--images", "image_count", default=400, help="The number of test images.")
@click.option("--outage", "outage_seconds", default=30.0, help="The seconds for which the store is unavailable.")
@click.option("--round-trip", "round_trip_ms", default=50.0, help="The delay to the store and the scheduler, in ms.")
@click.option("--directory", type=Path, help="An empty directory that keeps the hosts' files and logs.")
def main(
    jobs: Sequence[str],
    scenarios: Sequence[str],
    image_count: int,
    outage_seconds: float,
    round_trip_ms: float,
    directory: Path | None,
) -> None:
    """Print each scenario's times, and fail if its outputs differ from the local run's."""
    if missing_requirement := find_missing_requirement(PROGRAMS):
        raise click.UsageError(f"Cannot create the hosts: {missing_requirement}.")
    with tempfile.TemporaryDirectory() as scratch, Network((directory or Path(scratch)).absolute()) as network:
        cluster = NetworkCluster(network, {})
        write_data(cluster.client.directory / "data", image_count)
        expected_outputs = {job: run_locally(cluster, job) for job in jobs}
        cluster.start_servers()
        for scenario in sorted(scenarios, key=SCENARIOS.index):
            if scenario == "delay":  # the last scenario, because the delay remains
                cluster.store.add_delay(round_trip_ms / 2)
                cluster.scheduler.add_delay(round_trip_ms / 2)
            for job in jobs:
                train_seconds, job_seconds = run_scenario(cluster, job, scenario, outage_seconds)
                if download_outputs(cluster, f"{job}-{scenario}") != expected_outputs[job]:
                    raise click.ClickException(f"{scenario}: the outputs of {job} differ from the local run's.")
                print(f"{scenario}: train {train_seconds:.1f} s, {job} {job_seconds:.1f} s, same outputs", flush=True)


if __name__ == "__main__":
    main()
