"""The ``run`` command."""

import json
from pathlib import Path

import pytest
from support.command_line import CLASS_NAMES, FAST_RECIPE, read_error_line, read_results, read_table

from dtex.cli import main


def test_job_saved_on_windows_equals_command():
    Path("jobs").mkdir()
    lines = [
        'command = "evaluate"',
        r"images = '..\train'",
        'output = "out"',
        "train-per-class = [2]",
        "trials = 2",
        'preset = "fast"',
        "[set]",
        "klein.cutoff = 4",
    ]
    Path("jobs/job.toml").write_text("\r\n".join(lines), encoding="utf-8-sig", newline="")
    assert main(["run", "jobs/job.toml"]) == 0
    protocol = ["--train-per-class", "2", "--trials", "2"]
    assert main(["evaluate", "train", *protocol, *FAST_RECIPE, "--set", "klein.cutoff=4", "-o", "out"]) == 0
    actual = read_results("jobs/out")
    expected = read_results("out")
    assert actual["recipe"] == expected["recipe"]
    assert actual["runs"][0]["reliability"] == expected["runs"][0]["reliability"]


def test_demo_directory_is_relative_to_job_file(capsys):
    Path("jobs/occupied").mkdir(parents=True)
    Path("jobs/occupied/notes.txt").touch()
    Path("jobs/job.toml").write_text('command = "demo"\nfolder = "occupied"\npreset = "fast"')
    assert main(["run", "jobs/job.toml"]) == 2
    assert f"{Path('jobs/occupied')}' exists" in read_error_line(capsys)


@pytest.mark.parametrize(
    ("job", "expected_message"),
    [
        ('command = "train"\nimage = "train"', "did you mean 'images'"),
        ('command = "train"\nimages = "train"', "add model"),
        ('images = "train"', "no known command"),
        ('command = "Trian"', "did you mean 'train'"),
        ('command = "train"\nimages = "C:\\data"', "single quotes"),
        ('command = "evaluate"\nimages = "train"\ntrain-per-class = 2\ntrials = 2.5', "trials"),
        ('command = "evaluate"\nimages = "train"\ntrain-per-class = 2\ntrials = 0', "got trials=0"),
        ('command = "train"\nimages = 3\nmodel = "m"', "not a path"),
        ('command = "train"\nimages = "train"\nmodel = "m"\n[set]\nalfa = 1', "did you mean 'alpha'"),
    ],
)
def test_invalid_job_prints_one_line(job, expected_message, capsys):
    Path("job.toml").write_text(job)
    assert main(["run", "job.toml"]) == 2
    assert expected_message in read_error_line(capsys)


@pytest.mark.parametrize(
    ("job", "override"),
    [
        ({"command": "train", "images": "train", "model": "new"}, "--output out"),
        ({"command": "remove", "model": "model", "label": CLASS_NAMES[0]}, "--images test"),
        ({"command": "explain", "model": "model", "image": "a.png", "output": "a.png"}, "--images test"),
        ({"command": "info", "model": "model"}, "--store cache"),
        ({"command": "cache"}, "--workers 1"),
        ({"command": "cache"}, "--scheduler threads"),
    ],
)
def test_run_rejects_override_that_command_lacks(job, override, capsys):
    Path("job.toml").write_text("\n".join(f"{key} = {json.dumps(value)}" for key, value in job.items()))
    assert main(["run", "job.toml", *override.split()]) == 2
    line = read_error_line(capsys)
    assert job["command"] in line
    assert override in line


def test_run_overrides_replace_job_values():
    """Each of the job's own values would fail. An override is relative to the working directory."""
    Path("jobs").mkdir()
    lines = [
        'command = "classify"',
        'model = "../model"',
        'images = "missing"',
        'output = "../train"',
        'scheduler = "missing.json"',
        "workers = 0",
        'store = "job.toml"',
    ]
    Path("jobs/job.toml").write_text("\n".join(lines))
    overrides = ["--images", "test", "-o", "out.csv", "--scheduler", "threads", "--workers", "1", "--store", "cache"]
    assert main(["run", "jobs/job.toml", *overrides]) == 0
    assert [row["label"] for row in read_table("out.csv")][::3] == sorted(CLASS_NAMES[:3])
