"""Compare `dtex classify` on a zip archive of the directory IMAGES with the same command on the directory.

Each command runs in a new process with an empty feature cache, so the archive's time includes reading its index.
"""

import os
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import click


def run_dtex(*arguments: object) -> tuple[float, float, list[str]]:
    """Run a command with an empty cache. Return its CPU time and wall time in seconds, and its lines of output."""
    with tempfile.TemporaryDirectory() as cache_directory:
        command = [sys.executable, "-m", "dtex", *map(str, arguments), "--store", cache_directory]
        start_times = os.times()
        start_time = time.perf_counter()
        result = subprocess.run(command, check=True, capture_output=True, text=True)
        wall_seconds = time.perf_counter() - start_time
        end_times = os.times()
    user_seconds = end_times.children_user - start_times.children_user
    system_seconds = end_times.children_system - start_times.children_system
    return user_seconds + system_seconds, wall_seconds, result.stdout.splitlines()


def write_archive(directory: Path, archive_path: Path) -> int:
    """Write the files below `directory` to a deflated zip archive, and return their count."""
    files = [path for path in sorted(directory.rglob("*")) if path.is_file()]
    with zipfile.ZipFile(archive_path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for path in files:
            archive.write(path, path.relative_to(directory).as_posix())
    return len(files)


@click.command(help=__doc__)
@click.argument("model")
@click.argument("images", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--subset", default="", help="Classify only this subdirectory or glob. The archive holds every file.")
@click.option("--workers", default=1, show_default=True)
def compare_sources(model: str, images: Path, subset: str, workers: int) -> None:
    """Print each source's times as a Markdown table."""
    with tempfile.TemporaryDirectory() as scratch_directory:
        archive_path = Path(scratch_directory, "images.zip")
        entry_count = write_archive(images, archive_path)
        warm_up_image = next(path for path in images.rglob("*") if path.is_file())
        run_dtex("classify", model, warm_up_image, "--workers", workers)  # compiles the kernels
        directory_cpu, directory_wall, expected = run_dtex("classify", model, images / subset, "--workers", workers)
        source = f"zip://{subset}::{archive_path}"
        archive_cpu, archive_wall, actual = run_dtex("classify", model, source, "--workers", workers)

    if [line.split(",")[1:] for line in actual] != [line.split(",")[1:] for line in expected]:
        raise click.ClickException("The archive's predictions differ from the directory's.")
    print(f"{len(expected) - 1:,} images of {entry_count:,}, with the same predictions\n")
    print("| Source | CPU time | Wall time |\n|---|---|---|")
    print(f"| Directory | {directory_cpu:.1f} s | {directory_wall:.1f} s |")
    print(f"| Zip | {archive_cpu:.1f} s | {archive_wall:.1f} s |")
    print(f"| Ratio | {archive_cpu / directory_cpu:.2f} | {archive_wall / directory_wall:.2f} |")


if __name__ == "__main__":
    compare_sources()
