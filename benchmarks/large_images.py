"""Generate a slide as a tiled TIFF, and measure the memory, decoding and time of `classify --tiles` and `map` on it."""

import contextlib
import csv
import resource
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import click
import numpy as np
import tifffile
from PIL import Image
from scale import start_cluster

import dtex
import dtex.cli
from dtex.datasets.synthetic import generate_texture
from dtex.tasks.segmentation.voting import BLANK, FIRST_CLASS

CLASS_INDICES = (1, 3, 4)
CHUNK_SIZE = 256
PLATE_SIZE = 1024
BAND_COUNT = 6  # diagonal bands of texture across the slide
BACKGROUND_VALUE = 243
SLIDE_FILENAME = "slide.tif"


@click.group(help=__doc__)
def main() -> None:
    """Group the commands."""


def generate_plate(class_index: int, sample_index: int) -> np.ndarray:
    """Return a texture and its mirror images, which repeat without a seam."""
    texture = generate_texture(class_index, sample_index, height=PLATE_SIZE, width=PLATE_SIZE, variation=0.1)
    return np.pad(texture, ((0, PLATE_SIZE), (0, PLATE_SIZE), (0, 0)), mode="symmetric")


def compute_true_values(rows: np.ndarray, columns: np.ndarray, size: int) -> np.ndarray:
    """Return the map values of a grid of pixels: a disc of diagonal bands, and a background of half the slide."""
    y = rows[:, np.newaxis] / size
    x = columns / size
    values = FIRST_CLASS + ((0.6 * y + 0.4 * x) * BAND_COUNT).astype(int) % len(CLASS_INDICES)
    return np.where(np.hypot(y - 0.5, x - 0.5) < 0.4, values, BLANK)


def generate_chunks(size: int) -> Iterator[np.ndarray]:
    """Yield the slide's chunks in row-major order."""
    plates = {FIRST_CLASS + index: generate_plate(class_index, 0) for index, class_index in enumerate(CLASS_INDICES)}
    plates[BLANK] = np.full_like(plates[FIRST_CLASS], BACKGROUND_VALUE)
    offsets = np.arange(0, CHUNK_SIZE, 4)
    for y, x in product(range(0, size, CHUNK_SIZE), repeat=2):
        values = compute_true_values(y + offsets, x + offsets, size)
        top = y % (2 * PLATE_SIZE)
        left = x % (2 * PLATE_SIZE)
        chunk = plates[values[0, 0]][top : top + CHUNK_SIZE, left : left + CHUNK_SIZE].copy()
        for value in np.unique(values[values != values[0, 0]]):
            mask = (values == value).repeat(4, axis=0).repeat(4, axis=1)
            chunk[mask] = plates[value][top : top + CHUNK_SIZE, left : left + CHUNK_SIZE][mask]
        yield chunk


@main.command("generate")
@click.argument("directory", type=Path)
@click.option("--size", default=40_000, help="The slide's height and width.")
@click.option("--window", "window_size", default=512, help="The size of the training samples.")
def generate_slide(directory: Path, size: int, window_size: int) -> None:
    """Write a JPEG-compressed RGB slide, and a model of the fast preset that is trained on other samples."""
    directory.mkdir(parents=True, exist_ok=True)
    options: dict[str, Any] = {"photometric": "rgb", "compression": "jpeg", "compressionargs": {"level": 90}}
    options |= {"tile": (CHUNK_SIZE, CHUNK_SIZE), "maxworkers": 1}
    chunks = generate_chunks(size)
    tifffile.imwrite(directory / SLIDE_FILENAME, chunks, shape=(size, size, 3), dtype=np.uint8, bigtiff=True, **options)

    generator = np.random.default_rng(0)
    for index, class_index in enumerate(CLASS_INDICES):
        class_directory = directory / "train" / str(FIRST_CLASS + index)
        class_directory.mkdir(parents=True, exist_ok=True)
        for sample_index in range(1, 5):
            plate = generate_plate(class_index, sample_index)
            for crop_index, (y, x) in enumerate(generator.integers(0, len(plate) - window_size, (3, 2))):
                crop = plate[y : y + window_size, x : x + window_size]
                tifffile.imwrite(class_directory / f"{sample_index}-{crop_index}.tif", crop, **options)
    dtex.TextureClassifier("fast", workers=1).fit(directory / "train").save(directory / "model")


def install_decode_counter() -> None:
    """Make tifffile count how often this process decodes each tile."""
    page_class: Any = tifffile.TiffPage
    create_decoder = page_class.decode.func
    page_class.decoded_indices = []

    def create_counting_decoder(page: Any) -> Any:
        decode = create_decoder(page)

        def count_and_decode(content: bytes, index: int, **options: Any) -> Any:
            page_class.decoded_indices.append(index)
            return decode(content, index, **options)

        return count_and_decode

    page_class.decode = property(create_counting_decoder)


def get_process_usage() -> tuple[float, float, list[int]]:
    """Return this process's peak resident memory in MB, its CPU time in seconds, and the tiles that it has decoded."""
    usage = resource.getrusage(resource.RUSAGE_SELF)
    decoded_indices = list(getattr(tifffile.TiffPage, "decoded_indices", []))
    return usage.ru_maxrss * 1024 / 1e6, usage.ru_utime + usage.ru_stime, decoded_indices


def measure_tile_accuracy(table_path: Path, size: int) -> float:
    """Return the fraction of the tiles with a class at their centre that have its label."""
    outcomes = []
    with table_path.open(newline="") as file:
        for row in csv.DictReader(file):
            y = int(row["y"]) + int(row["height"]) // 2
            x = int(row["x"]) + int(row["width"]) // 2
            expected = compute_true_values(np.array([y]), np.array([x]), size).item()
            if expected != BLANK:
                outcomes.append(row["label"] == str(expected))
    return float(np.mean(outcomes))


def measure_map_accuracy(output_directory: Path, size: int) -> float:
    """Return the fraction of a grid of pixels that have their true value."""
    [path] = output_directory.glob("*.labels.*")
    if path.suffix == ".tif":
        with tifffile.TiffFile(path) as file:
            level_index = min(4, len(file.pages) - 1)
            values = file.pages[level_index].asarray()
    else:
        level_index = 4
        values = np.asarray(Image.open(path))[::16, ::16]
    coordinates = np.arange(0, size, 2**level_index)
    return float(np.mean(values == compute_true_values(coordinates, coordinates, size)))


@main.command("measure")
@click.argument("directory", type=Path)
@click.argument("command", type=click.Choice(["classify", "map"]))
@click.option("--cluster", "uses_cluster", is_flag=True, help="Use a scheduler and worker processes, not threads.")
@click.option("--workers", "worker_count", default=2)
def measure_command(directory: Path, command: str, uses_cluster: bool, worker_count: int) -> None:
    """Run one command on the slide in this process, with an empty feature cache."""
    slide_path = directory / SLIDE_FILENAME
    with tifffile.TiffFile(slide_path) as file:
        size = file.pages.first.imagewidth
        chunk_count = len(file.pages.first.dataoffsets)
    output = directory / ("tiles.csv" if command == "classify" else "map")
    arguments = [command, directory / "model", slide_path, "-o", output]
    if command == "classify":
        arguments += ["--tiles", "512px"]

    install_decode_counter()
    with contextlib.ExitStack() as stack:
        arguments += ["--store", stack.enter_context(tempfile.TemporaryDirectory())]
        if uses_cluster:
            client, _ = stack.enter_context(start_cluster(worker_count, "2GB"))
            client.run(install_decode_counter)
            arguments += ["--scheduler", client.scheduler.address]
        else:
            arguments += ["--scheduler", "threads", "--workers", worker_count]
        start_time = time.perf_counter()
        if dtex.cli.main(list(map(str, arguments))):
            raise click.ClickException(f"dtex {command} failed.")
        elapsed_seconds = time.perf_counter() - start_time
        usages = {"client": get_process_usage()}
        if uses_cluster:
            usages["scheduler"] = client.run_on_scheduler(get_process_usage)
            usages |= {f"worker {index}": usage for index, usage in enumerate(client.run(get_process_usage).values())}

    for name, (peak_megabytes, cpu_seconds, _) in usages.items():
        click.echo(f"{name}: peak {peak_megabytes:.0f} MB, CPU {cpu_seconds:.1f} s")
    decode_counts = Counter([*indices for _, _, indices in usages.values()])
    histogram = Counter(decode_counts[index] for index in range(chunk_count))
    click.echo(f"decodes for each tile: mean {decode_counts.total() / chunk_count:.2f}, max {max(histogram)}")
    click.echo(f"tiles by number of decodes: {dict(sorted(histogram.items()))}")
    total_cpu_seconds = sum(cpu_seconds for _, cpu_seconds, _ in usages.values())
    click.echo(f"{size}×{size}: {elapsed_seconds:.1f} s, {total_cpu_seconds * 1e9 / size**2:.0f} CPU s per gigapixel")
    measure_accuracy = measure_tile_accuracy if command == "classify" else measure_map_accuracy
    click.echo(f"accuracy: {measure_accuracy(output, size):.2%}")


if __name__ == "__main__":
    main()
