"""The job files in the repository's `jobs` directory."""

import os
import tomllib
from pathlib import Path

import cv2
import numpy as np
import pytest
from support.command_line import read_error_line, read_results

from dtex.cli import main
from dtex.datasets.synthetic import generate_texture

JOB_PATHS = sorted((Path(__file__).parents[3] / "jobs").glob("*.toml"))
COSTLY_KEYS = ("trials", "train-per-class", "atoms", "scheduler")

pytestmark = pytest.mark.parametrize("job_path", JOB_PATHS, ids=lambda path: path.stem)


def write_job_images(job):
    """Write two classes in the layout of the job's data set."""
    is_tiled = "tiles" in job
    size = 160 if is_tiled else 40
    for class_index, sample_index in np.ndindex(2, 1 if is_tiled else 3):
        if is_tiled:
            name = f"D{class_index + 1}.gif"
        elif "label-pattern" in job:
            name = f"c{class_index}_{sample_index}.png"
        else:
            name = f"{class_index}/{sample_index}.png"
        path = Path(os.path.normpath(Path("jobs", job["images"], name)))
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), generate_texture(class_index, sample_index, height=size, width=size))


def test_unmodified_job_passes_validation(job_path, capsys):
    """The images are listed after the keys, the settings and the protocol have been validated."""
    assert main(["run", str(job_path), "--images", "missing", "-o", "out"]) == 2
    assert "'missing' does not exist" in read_error_line(capsys)


def test_reduced_job_runs_on_its_data_set_layout(job_path):
    text = job_path.read_text()
    job = tomllib.loads(text)
    preset = job.get("preset", "default")
    write_job_images(job)
    lines = ["trials = 1", "train-per-class = 2"]
    lines += [line for line in text.splitlines() if not line.startswith(COSTLY_KEYS)]
    if "set" not in job:
        lines.append("[set]")
    if preset != "klein":
        lines += ["atoms = 16", "rounds = 1"]
    Path("jobs").mkdir()
    Path("jobs/job.toml").write_text("\n".join(lines))
    assert main(["run", "jobs/job.toml"]) == 0

    output_directories = [path.parent for path in Path("results").rglob("results.json")]
    assert len(output_directories) == (len(job["sweep"]["cutoff"]) if "sweep" in job else 1)
    for results in map(read_results, output_directories):
        assert len(results["classes"]) == 2
        assert results["recipe"]["preset"] == preset
