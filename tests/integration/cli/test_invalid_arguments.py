"""An invalid call exits with status 2, prints one line and changes no existing file."""

from pathlib import Path

import click
import pytest
from support.command_line import CLASS_NAMES, read_error_line

from dtex.cli import cli, main

VALID_ARGUMENTS = {
    "add": "model test",
    "audit": "train",
    "classify": "model test",
    "demo": "new",
    "detect": "model test -o new",
    "embed": "train -o new.zarr",
    "evaluate": "train --train-per-class 2",
    "explain": f"model test/{CLASS_NAMES[0]}/5.png -o new.png",
    "map": "model test -o new",
    "remove": f"model --label {CLASS_NAMES[0]}",
    "review": "test -o new.csv --no-browser",
    "run": "job.toml",
    "suggest": "test -o new.csv",
    "train": "train new",
}
OUT_OF_RANGE_VALUES = {
    "count": ["0", "-1"],
    "false_reject_rate": ["0.0", "1.0", "nan"],
    "seed": ["-1", "4294967296"],
    "threshold": ["nan", "inf"],
    "train_per_class": ["0", "2,-1"],
    "trials": ["0", "10001"],
    "unfamiliar": ["-0.5", "1.0", "nan"],
    "window": ["0", "-8", "2"],
    "workers": ["0", "-1"],
}


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def generate_out_of_range_cases():
    """Yield cases for every command's numeric options. A new numeric option must be added to the table above."""
    for command_name, command in cli.commands.items():
        for parameter in command.params:
            if parameter.type in (click.INT, click.FLOAT) or parameter.name in OUT_OF_RANGE_VALUES:
                for value in OUT_OF_RANGE_VALUES[parameter.name]:
                    yield command_name, parameter.name, value


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("train missing new", "'missing' does not exist"),
        ("train test train", "not a dtex model"),
        ("train . new", "test/ and train/"),
        ("train train new --set atom=3", "did you mean 'atoms'"),
        ("train train new --set atoms", "KEY=VALUE"),
        ("train train new --set atoms=0", "atoms cannot be '0'"),
        ("train train new --preset best", "no preset 'best'"),
        ("train train new --tiles 3", "not a tiling"),
        ("train train new --tiles 0x2", "tiling 0x2"),
        ("train train new --tiles 20x20", "too small"),
        ("train train new --set dictionary=model", "--set sift.atoms=32"),
        ("train train new --workers many", "--workers"),
        ("train train", "MODEL"),
        ("classify train test", "not a dtex model"),
        ("classify model test -o test", "is a directory"),
        (f"classify model test -o test/{CLASS_NAMES[0]}/5.png", "also an input"),
        ("detect model test -o new", "not an anomaly detector"),
        ("detect model test -o new --threshold 2 --false-reject-rate 0.1", "give only one"),
        ("train . new --preset anomaly", "good images only"),
        ("train train new --preset anomaly --tiles 2x2", "--tiles does not apply"),
        ("train train new --preset anomaly --set atoms=3", "no setting 'atoms'"),
        ("evaluate train --preset anomaly", "needs test images"),
        ("evaluate . --preset anomaly", "both good and defective"),
        ("info missing", "contains no model"),
        ("evaluate train", "--train-per-class"),
        ("evaluate train --train-per-class 5", "too few"),
        (f"evaluate train/{CLASS_NAMES[0]}/*.png --train-per-class 1", "one class"),
        ("evaluate train --test test --group-pattern png", "in both"),
        (f"remove model --label {CLASS_NAMES[0]}x", f"did you mean '{CLASS_NAMES[0]}'"),
        ("run missing.toml", "Cannot read"),
        ("demo train", "not a demo directory"),
    ],
)
def test_invalid_call_prints_one_line_and_keeps_existing_files(command_line, expected_message, capsys, monkeypatch):
    monkeypatch.setattr("dtex.reporting.progress._MIN_LOGGED_SECONDS", float("inf"))  # a slow stage prints its duration
    original_files = read_all_files()
    assert main(command_line.split()) == 2
    assert expected_message in read_error_line(capsys)
    for path in Path("new").rglob("zarr.json"):  # a job that fails after opening its writer leaves the model marker
        path.unlink()
    assert read_all_files() == original_files


@pytest.mark.parametrize(("command_name", "parameter_name", "value"), list(generate_out_of_range_cases()))
def test_out_of_range_option_error_names_parameter_and_value(command_name, parameter_name, value, capsys):
    Path("job.toml").write_text('command = "train"\nimages = "train"\nmodel = "new"')
    original_files = read_all_files()
    option = f"--{parameter_name.replace('_', '-')}={value}"
    assert main([command_name, *VALID_ARGUMENTS[command_name].split(), option]) == 2
    line = read_error_line(capsys).replace("'", "")
    assert f"got {parameter_name}={value}." in line or f"{parameter_name} cannot be {value}:" in line
    assert read_all_files() == original_files
