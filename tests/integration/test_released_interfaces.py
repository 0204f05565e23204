"""The names that programs written for 0.1.0 use still exist: commands, keys, columns, fields and parameters."""

import inspect
import json
import re
from operator import attrgetter

import pytest
from support.released.archive import extract_fixture, read_csv, read_manifest

import dtex
from dtex.cli import main

EXECUTION_FLAGS = "--scheduler --workers --store"
DISCOVERY_FLAGS = "--tiles --label-pattern --group-pattern --exclude"
RECIPE_FLAGS = "--preset --set --seed"
COMMAND_FLAGS = {
    "add": f"{DISCOVERY_FLAGS} {EXECUTION_FLAGS}",
    "audit": f"-o --output {DISCOVERY_FLAGS} {RECIPE_FLAGS} {EXECUTION_FLAGS}",
    "cache": "--clear --store",
    "classify": f"-o --output --report --unfamiliar {DISCOVERY_FLAGS} {EXECUTION_FLAGS}",
    "demo": f"{RECIPE_FLAGS} {EXECUTION_FLAGS}",
    "evaluate": f"-o --output --train-per-class --trials --test {DISCOVERY_FLAGS} {RECIPE_FLAGS} {EXECUTION_FLAGS}",
    "explain": f"-o --output {EXECUTION_FLAGS}",
    "info": "-h --help",
    "map": f"-o --output --window --unfamiliar --exclude {EXECUTION_FLAGS}",
    "remove": f"--label {EXECUTION_FLAGS}",
    "run": f"-o --output --images {EXECUTION_FLAGS}",
    "train": f"{DISCOVERY_FLAGS} {RECIPE_FLAGS} {EXECUTION_FLAGS}",
}

EXECUTION_KEYS = {"scheduler": "threads", "workers": 1, "store": "store"}
DISCOVERY_KEYS = {"tiles": "1x2", "label-pattern": r"(\d)-", "group-pattern": r"(\d-\d+)", "exclude": "^[a-z]"}
RECIPE_KEYS = {"preset": "fast", "seed": 1, "set.views": "tone"}
IMAGE_KEYS = {"images": "images"} | DISCOVERY_KEYS | EXECUTION_KEYS

PREDICTION_COLUMNS = "path label confidence status runner_up reason"
FINDING_COLUMNS = "path label doubt suggested duplicate_of similarity status reason"
BOX_COLUMNS = "x y width height"

# For each setting, a valid value that is not the preset's.
RECIPE_SETTINGS = {"seed": 3, "index": "cells", "recall": 0.9, "shards": 2, "unfamiliar": 0.1}
VIEW_SETTINGS = {
    "sift": {
        "weight": 2,
        "map": "none",
        "dimensions": 8,
        "shrinkage": 0.5,
        "scorer": "vote",
        "neighbours": 5,
        "ridge": 0.1,
        "residual": "min",
        "scales": [1],
        "follow_size": False,
        "extent": 256,
        "levels": [1, 3],
        "query_levels": "all",
        "overlaps": [0.25],
        "steered": True,
        "bin_size": 4,
        "step": 3,
        "descriptors": 50,
        "floor": 0.02,
        "components": 8,
        "pooling": "max",
        "atoms": 16,
        "alpha": 0.1,
        "rounds": 1,
        "minibatch": 64,
    },
    "klein": {
        "levels": [1],
        "span": 2,
        "sizes": [3],
        "cutoff": 3,
        "dense": False,
        "invariant": False,
        "contrast": 0.2,
        "black": 10,
        "threshold": 0.02,
        "drawn": 200,
        "kept": 100,
    },
    "tone": {"span": 2, "tones": 4, "hues": 2},
}

# Parameters before `*` may be given by position.
SIGNATURES = {
    "TextureClassifier": "preset * settings seed scheduler workers store",
    "TextureClassifier.fit": "self X y groups * tiles",
    "TextureClassifier.predict": "self X",
    "TextureClassifier.predict_proba": "self X",
    "TextureClassifier.score": "self X y",
    "TextureClassifier.transform": "self X",
    "TextureClassifier.classify": "self X * tiles unfamiliar report",
    "TextureClassifier.explain": "self image output",
    "TextureClassifier.map": "self X output * window unfamiliar",
    "TextureClassifier.add": "self X y groups * tiles",
    "TextureClassifier.remove": "self",
    "TextureClassifier.audit": "self X y groups * tiles",
    "TextureClassifier.save": "self path",
    "TextureClassifier.load": "path",
    "LCCRC": "neighbours ridge",
    "LMNN": "neighbours * iterations seed",
    "dense_sift": "image bin_size step",
    "klein_descriptor": "image sizes cutoff dense * invariant seed drawn kept threshold",
    "learn_dictionary": "descriptors atoms alpha * rounds minibatch seed",
    "read_image": "path",
    "sparse_encode": "descriptors dictionary alpha",
}


@pytest.fixture
def directory(tmp_path):
    """Extract a released model and its images. The name of a labelled image is CLASS-SAMPLE.png."""
    return extract_fixture("nndescent", tmp_path)


def run_job(directory, command, keys, expected_status=0):
    lines = [f"{key} = {json.dumps(value)}" for key, value in ({"command": command} | keys).items()]
    (directory / "job.toml").write_text("\n".join(lines))
    assert main(["run", str(directory / "job.toml")]) == expected_status


def assert_starts_with(names, expected):
    assert list(names)[: len(expected.split())] == expected.split()


def assert_contains(names, expected):
    assert set(expected.split()) - set(names) == set()


@pytest.mark.parametrize("command", COMMAND_FLAGS)
def test_command_has_released_flags(command, capsys):
    assert main([command, "--help"]) == 0
    option_lines = re.findall(r"^  (-\S+(?: -\S+)?)", capsys.readouterr().out, re.MULTILINE)
    assert_contains(re.findall(r"[\w-]+", " ".join(option_lines)), COMMAND_FLAGS[command])


def test_version_flag_prints_package_version(capsys):
    assert main(["--version"]) == 0
    assert dtex.__version__ in capsys.readouterr().out


def test_model_jobs_accept_released_keys(directory, capsys):
    run_job(directory, "train", IMAGE_KEYS | RECIPE_KEYS | {"model": "trained"})
    run_job(directory, "remove", EXECUTION_KEYS | {"model": "trained", "label": ["3"]})
    assert list(read_manifest(directory / "trained")["classes"]) == ["0", "1", "6"]
    run_job(directory, "add", IMAGE_KEYS | {"model": "trained"})
    assert list(read_manifest(directory / "trained")["classes"]) == ["0", "1", "3", "6"]
    run_job(directory, "info", {"model": "trained"})
    assert "seed=1" in capsys.readouterr().out
    run_job(directory, "cache", {"clear": True, "store": "store"})


def test_demo_job_writes_released_files(tmp_path):
    run_job(tmp_path, "demo", RECIPE_KEYS | EXECUTION_KEYS | {"folder": str(tmp_path / "demo")})
    assert_contains((path.name for path in (tmp_path / "demo").iterdir()), "train test model labels.csv")


def test_classify_job_writes_released_columns(directory):
    (directory / "images/0-99.png").write_bytes(b"not an image")
    keys = IMAGE_KEYS | {"model": "model", "output": "labels.csv", "report": "report.html", "unfamiliar": 0.1}
    run_job(directory, "classify", keys | {"tiles": "1x1"}, expected_status=3)
    rows = read_csv(directory / "labels.csv")
    assert_starts_with(rows[0], f"{PREDICTION_COLUMNS} {BOX_COLUMNS}")
    assert {row["status"] for row in rows} == {"ok", "unfamiliar", "unreadable"}
    assert (directory / "report.html").is_file()

    run_job(directory, "classify", {"model": "model", "images": "images/0-21.png", "output": "labels.jsonl"})
    assert_starts_with(json.loads((directory / "labels.jsonl").read_text()), PREDICTION_COLUMNS)


def test_audit_job_writes_released_columns(directory):
    run_job(directory, "audit", IMAGE_KEYS | RECIPE_KEYS | {"output": "audit.csv"})
    assert_starts_with(read_csv(directory / "audit.csv")[0], f"{FINDING_COLUMNS} {BOX_COLUMNS}")


def test_explain_and_map_jobs_write_released_files(directory):
    keys = EXECUTION_KEYS | {"model": "model"}
    run_job(directory, "explain", keys | {"image": "images/0-21.png", "output": "why.png"})
    assert (directory / "why.png").is_file()
    map_keys = {"images": "images/0-2*.png", "output": "maps", "window": 48, "unfamiliar": 0.1, "exclude": "22"}
    run_job(directory, "map", keys | map_keys)
    assert_contains((path.name for path in (directory / "maps").iterdir()), "0-21.labels.png 0-21.overlay.png")
    assert_starts_with(read_csv(directory / "maps/areas.csv")[0], "path label share pixels status value file reason")


def test_evaluate_job_writes_released_keys_and_columns(directory):
    (directory / "images/0-99.png").write_bytes(b"not an image")
    keys = IMAGE_KEYS | RECIPE_KEYS | {"output": "results", "train-per-class": [2], "trials": 1}
    run_job(directory, "evaluate", keys, expected_status=3)
    results = json.loads((directory / "results/results.json").read_text())
    [run] = results["runs"]
    [trial] = run["trials"]
    assert_contains(results, "dtex recipe tiles notes classes unreadable runs")
    assert_contains(results["recipe"], "preset views seed dictionary index recall shards unfamiliar")
    assert_contains(results["recipe"]["views"]["tone"], " ".join(VIEW_SETTINGS["tone"]))
    assert_contains(results["unreadable"][0], "path reason")
    assert_contains(run, "train_per_class mean std best recall confusion reliability calibration_error trials")
    assert_contains(run["reliability"][0], "confidence accuracy samples")
    assert_contains(trial, "accuracy train test unfamiliar views shards model_bytes seconds split predictions")
    assert_contains(trial["views"]["tone"], "weight index width recall")
    assert_contains(trial["seconds"], "train test")

    trial_directory = directory / "results/train-2-trial-1"
    split_rows = read_csv(trial_directory / "split.csv")
    assert_starts_with(split_rows[0], f"path label group side {BOX_COLUMNS}")
    assert {row["side"] for row in split_rows} == {"train", "test"}
    assert_starts_with(read_csv(trial_directory / "predictions.csv")[0], f"{PREDICTION_COLUMNS} {BOX_COLUMNS} truth")
    assert (directory / "results/report.html").is_file()


def test_evaluate_job_accepts_test_and_sweep_keys(directory):
    keys = IMAGE_KEYS | RECIPE_KEYS
    run_job(directory, "evaluate", keys | {"images": "images/?-?[12].png", "test": "images/?-23.png", "output": "one"})
    assert (directory / "one/fixed/predictions.csv").is_file()
    run_job(directory, "evaluate", keys | {"train_per_class": 2, "trials": 1, "output": "many", "sweep.tones": [4]})
    assert (directory / "many/tones-4/results.json").is_file()


def test_set_flag_accepts_released_keys(directory):
    settings = RECIPE_SETTINGS | {"views": list(VIEW_SETTINGS)}
    settings |= {f"{view}.{key}": value for view, values in VIEW_SETTINGS.items() for key, value in values.items()}
    arguments = ["train", str(directory / "test.csv"), str(directory / "trained"), "--preset", "fast", "--workers", "1"]
    for key, value in settings.items():
        arguments += ["--set", f"{key}={','.join(map(str, value)) if isinstance(value, list) else value}"]
    assert main(arguments) == 0
    recipe = read_manifest(directory / "trained")["recipe"]
    assert {key: recipe[key] for key in RECIPE_SETTINGS} == RECIPE_SETTINGS
    assert {view: {key: recipe["views"][view][key] for key in VIEW_SETTINGS[view]} for view in recipe["views"]} == (
        VIEW_SETTINGS
    )


@pytest.mark.parametrize(
    ("preset", "key"),
    [
        ("default", "dictionary"),
        ("default", "steered.steered"),
        ("default", "colour.hues"),
        ("lc-crc", "sift.atoms"),
        ("klein", "klein.cutoff"),
        ("pretrained", "backbone.backbone"),
        ("pretrained", "backbone.depths"),
        ("pretrained", "backbone.precision"),
    ],
)
def test_preset_validates_released_key(preset, key, directory):
    """An invalid value shows that the key exists, with no training and no download."""
    with pytest.raises(dtex.InputError, match=rf"{re.escape(key)}\b.*-12345"):
        dtex.TextureClassifier(preset, settings={key: -12345}).fit(directory / "test.csv")


@pytest.mark.parametrize("name", SIGNATURES)
def test_callable_has_released_parameters(name):
    positional_names, _, keyword_names = SIGNATURES[name].partition("*")
    parameters = inspect.signature(attrgetter(name)(dtex)).parameters
    positional = [key for key, parameter in parameters.items() if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]
    assert_starts_with(positional, positional_names)
    assert_contains(parameters, keyword_names)


def test_package_has_released_names():
    assert_contains(dtex.__all__, " ".join(["InputError", *(name for name in SIGNATURES if "." not in name)]))
    assert issubclass(dtex.InputError, ValueError)


def test_results_have_released_fields(directory):
    model = dtex.TextureClassifier.load(directory / "model", scheduler="threads", workers=1, store=str(directory / "s"))
    image = directory / "images/0-21.png"
    [prediction] = model.classify([image], tiles="1x1")
    assert_starts_with(prediction._fields, f"{PREDICTION_COLUMNS} box")
    assert_starts_with(prediction.box._fields, BOX_COLUMNS)

    explanation = model.explain(image)
    region, supports = next(iter(explanation.regions.items()))
    assert_starts_with(explanation._fields, "prediction image regions")
    assert_starts_with(region._fields, "level top left side")
    assert_starts_with(supports[0]._fields, "evidence matches")
    assert_starts_with(supports[0].matches[0]._fields, "path region share thumbnail")

    [area_map] = model.map([image])
    assert_starts_with(area_map._fields, "path values areas")
    assert area_map._fields.index("fault") == 4  # the field before it was not documented
    assert_starts_with(area_map.areas[0]._fields, "label share pixels status value")

    findings = dtex.TextureClassifier("fast", settings={"views": "tone"}, workers=1).audit(directory / "test.csv")
    assert_starts_with(findings[0]._fields, f"{FINDING_COLUMNS} box")


@pytest.mark.parametrize(
    ("class_name", "attributes"),
    [("LCCRC", "classes_ n_features_in_ residuals"), ("LMNN", "classes_ n_features_in_ mean_ matrix_")],
)
def test_fitted_vector_estimator_has_released_attributes(class_name, attributes):
    estimator = getattr(dtex, class_name)(neighbours=1).fit([[1, 0], [2, 0], [0, 1], [0, 2]], [0, 0, 1, 1])
    assert_contains(dir(estimator), attributes)
