"""Suggesting, self-training, correcting and embedding, through the commands and the estimator."""

import contextlib
import csv
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr
from sklearn.exceptions import NotFittedError
from support.command_line import read_error_line, read_results, read_table
from support.textures import generate_dataset, write_dataset

import dtex
from dtex.cli import main
from dtex.model.reader import Model
from dtex.tasks.training.sampling import list_records

SETTINGS = {"views": "klein,tone"}
RECIPE = ["--preset", "fast", "--set", "views=klein,tone"]
GIVEN_PATHS = [f"pool/c{label}/c{label}_{index}.png" for label in (0, 3, 6) for index in (0, 1, 2)]


def get_true_label(path):
    return Path(path).parent.name


def write_list(location, rows):
    with open(location, "w", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *rows])


def fill_in_labels(location):
    write_list(location, [(row["path"], get_true_label(row["path"])) for row in read_table(location)])


def get_records(location="model"):
    return {record.name: record for record in list_records(Model.open(location))}


@pytest.fixture(scope="module")
def project_template(tmp_path_factory):
    """Return a directory with a pool of three classes, a list of nine labels, and a model trained on both."""
    directory = tmp_path_factory.mktemp("loop")
    with contextlib.chdir(directory):
        write_dataset(Path("pool"), range(8))
        write_list("given.csv", [(path, get_true_label(path)) for path in GIVEN_PATHS])
        assert main(["train", "given.csv", "model", "--unlabelled", "pool", *RECIPE]) == 0
    return directory.rename(directory.with_name(f"{directory.name}-template"))


@pytest.fixture(autouse=True)
def _enter_project_copy(project_template, tmp_path, monkeypatch):
    shutil.copytree(project_template, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def test_suggested_list_covers_classes_grows_by_rounds_and_trains():
    for path in list(Path("pool/c0").iterdir()):
        shutil.copy(path, path.with_stem(f"{path.stem}_copy"))
    Path("job.toml").write_text(
        'command = "suggest"\nimages = "pool"\noutput = "lists/labels.csv"\ncount = 3\npreset = "fast"\n'
        '[set]\nviews = "klein,tone"\n'
    )
    assert main(["run", "job.toml"]) == 0
    first_rows = read_table("lists/labels.csv")
    assert sorted(get_true_label(row["path"]) for row in first_rows) == ["c0", "c3", "c6"]
    assert {row["label"] for row in first_rows} == {""}

    fill_in_labels("lists/labels.csv")
    labelled_rows = read_table("lists/labels.csv")
    assert main(["suggest", "pool", "-n", "100", "-o", "lists/labels.csv", *RECIPE]) == 0
    rows = read_table("lists/labels.csv")
    assert rows[:3] == labelled_rows
    assert len(rows) == len({row["path"].replace("_copy", "") for row in rows}) == 24
    assert main(["train", "lists/labels.csv", "small", *RECIPE]) == 0
    assert Model.open("small").manifest.classes == {"c0": 1, "c3": 1, "c6": 1}


def test_suggest_with_model_finds_missing_class_and_skips_given_images():
    images, _ = generate_dataset([8], range(4))
    paths = sorted(map(str, Path("pool").glob("*/*.png")))
    rows = dtex.TextureClassifier.load("model").suggest([*paths, *images], 100)
    assert rows[0].input_index >= len(paths)
    assert {row.path for row in rows if row.input_index < len(paths)} == set(paths).difference(GIVEN_PATHS)


def test_suggest_skips_labelled_rows_of_its_input_list():
    paths = sorted(map(str, Path("pool").glob("*/*.png")))
    write_list("partial.csv", [(path, get_true_label(path) if path in GIVEN_PATHS else "") for path in paths])
    assert main(["suggest", "partial.csv", "-n", "100", "-o", "next.csv", *RECIPE]) == 0
    assert {row["path"] for row in read_table("next.csv")} == set(paths).difference(GIVEN_PATHS)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["suggest", "pool", "-n", "0", "-o", "new.csv"], "count=0"),
        (["suggest", "pool", "-o", "notes.csv"], "exists and is not"),
        (["suggest", "given.csv", "-o", "given.csv"], "also an input"),
        (["suggest", "pool", "-o", "new.csv", "--model", "model", "--preset", "klein"], "its own settings"),
        (["embed", "pool", "-o", "vectors.csv"], ".zarr"),
        (["embed", "pool", "-o", "other.zarr"], "exists and is not"),
        (["embed", "pool", "-o", "model/vectors.zarr"], "inside the model"),
        (["train", "given.csv", "model", "--unlabelled", "absent"], "--unlabelled"),
        (["remove", "model"], "--image"),
        (["remove", "model", "--image", "absent.png"], "absent.png"),
        (["add", "model", "wrong.csv", "--tiles", "2x2"], "without tiles"),
    ],
)
def test_invalid_call_changes_nothing(arguments, expected, capsys):
    Path("notes.csv").write_text("path,label,note\npool/c0/c0_0.png,c0,scratched\n")
    write_list("wrong.csv", [(GIVEN_PATHS[0], "c3")])
    Path("other.zarr").mkdir()
    Path("other.zarr/zarr.json").write_text("{}")
    files = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert main(arguments) == 2
    assert expected in read_error_line(capsys)
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == files


def test_inferred_labels_are_right_and_shown_as_inferred(capsys):
    records = get_records()
    inferred_paths = [path for path, record in records.items() if record.is_inferred]
    assert sorted(set(records).difference(inferred_paths)) == GIVEN_PATHS
    assert len(inferred_paths) >= 6
    assert all(record.label == get_true_label(path) for path, record in records.items())
    assert main(["info", "model"]) == 0
    assert f"9 given labels and {len(inferred_paths)} inferred" in capsys.readouterr().out

    explanation = dtex.TextureClassifier.load("model").explain(inferred_paths[0])
    matches = [*support.matches for supports in explanation.regions.values() for support in supports]
    assert {match.is_inferred for match in matches} == {False, True}
    assert all(match.is_inferred == records[match.path].is_inferred for match in matches)
    assert inferred_paths[0] not in {match.path for match in matches}


def test_refused_pool_gives_supervised_model_with_warning():
    images, _ = generate_dataset(sample_indices=range(8))
    given_images = images[:4] + images[8:12] + images[16:20]
    classifier = dtex.TextureClassifier("fast", settings=SETTINGS)
    expected = classifier.fit(given_images, [0, 1] * 6).predict_proba(images[:4])
    with pytest.warns(UserWarning, match="No label is inferred"):
        classifier.fit(given_images, [0, 1] * 6, unlabelled=images)
    np.testing.assert_array_equal(classifier.predict_proba(images[:4]), expected)


def test_transductive_trial_equals_training_with_unlabelled_test_images():
    protocol = ["--train-per-class", "3", "--trials", "1", "--transductive"]
    assert main(["evaluate", "pool", *protocol, "-o", "out", *RECIPE]) == 0
    results = read_results()
    [trial] = results["runs"][0]["trials"]
    assert "transductive" in results["notes"][0]
    split = read_table(f"out/{trial['split']}")
    write_list("train.csv", [(row["path"], row["label"]) for row in split if row["side"] == "train"])
    write_list("test.csv", [(row["path"], "misleading") for row in split if row["side"] == "test"])
    assert main(["train", "train.csv", "model", "--unlabelled", "test.csv", *RECIPE]) == 0
    assert main(["classify", "model", "test.csv", "-o", "expected.csv"]) == 0
    assert trial["inferred"] == Model.open("model").manifest.inferred_count > 0
    actual, expected = (read_table(path) for path in (f"out/{trial['predictions']}", "expected.csv"))
    assert [(row["label"], row["confidence"]) for row in actual] == [
        (row["label"], row["confidence"]) for row in expected
    ]


def test_relabelling_replaces_given_and_inferred_labels(capsys):
    inferred_path = next(path for path, record in get_records().items() if record.is_inferred and record.label == "c0")
    write_list("corrections.csv", [(path, "renamed") for path in [*GIVEN_PATHS[:3], inferred_path]])
    assert main(["add", "model", "corrections.csv"]) == 0
    assert "Relabelled 4 images" in capsys.readouterr().err
    records = get_records()
    assert not records[inferred_path].is_inferred
    assert {record.label for path, record in records.items() if get_true_label(path) == "c0"} == {"renamed"}
    assert any(record.is_inferred for record in records.values())
    model = Model.open("model")
    assert main(["add", "model", "corrections.csv"]) == 0
    assert Model.open("model") == model


def test_relabelling_equals_fresh_training_and_keeps_group():
    images, labels = generate_dataset(sample_indices=range(3))
    groups = np.arange(9) // 2
    wrong_labels = np.where(np.arange(9) == 8, 0, labels)
    classifier = dtex.TextureClassifier("fast", settings=SETTINGS)
    classifier.fit(images, wrong_labels, groups).add(images[8:], labels[8:])
    assert list_records(classifier.model_)[-1].group == "group 4"
    actual = classifier.predict_proba(images)
    np.testing.assert_array_equal(actual, classifier.fit(images, labels, groups).predict_proba(images))
    assert classifier.remove(images=images[:3]).classes_.tolist() == [3, 6]


def test_remove_finds_image_by_content_or_name_without_training_images(capsys):
    shutil.copy(GIVEN_PATHS[0], "renamed.png")
    shutil.rmtree("pool")
    assert main(["remove", "model", "--image", "renamed.png", "--image", GIVEN_PATHS[4]]) == 0
    assert sorted(get_records()) == GIVEN_PATHS[1:4] + GIVEN_PATHS[5:]
    assert "inferred labels were dropped" in capsys.readouterr().err


def test_embed_needs_no_labels_and_equals_fit_transform():
    Path("flat").mkdir()
    paths = [shutil.copy(path, "flat") for path in sorted(Path("pool").glob("*/*.png"))]
    Path("flat/empty.png").touch()
    assert main(["embed", "flat", "-o", "vectors.zarr", *RECIPE]) == 3
    group = zarr.open_group("vectors.zarr", mode="r")
    assert group["paths"][:].tolist() == [*paths, "flat/empty.png"]
    assert [bool(reason) for reason in group["reasons"][:]] == [False] * 24 + [True]
    assert np.isnan(group["vectors"][-1]).all()
    vectors = group["vectors"][:24]
    nearest_indices = (vectors @ vectors.T - np.eye(24)).argmax(axis=1)
    np.testing.assert_array_equal(nearest_indices // 8, np.arange(24) // 8)

    classifier = dtex.TextureClassifier("fast", settings=SETTINGS)
    np.testing.assert_array_equal(classifier.fit_transform(paths), vectors)
    restored = pickle.loads(pickle.dumps(classifier))
    np.testing.assert_array_equal(restored.transform(paths[:2]), vectors[:2])
    with pytest.raises(NotFittedError, match="without labels"):
        restored.predict(paths)


def test_embed_with_model_equals_transform_and_replaces_earlier_output():
    assert main(["embed", "given.csv", "-o", "vectors.zarr", "--model", "model", "--tiles", "1x2"]) == 0
    assert zarr.open_array("vectors.zarr/boxes")[:2].shape == (2, 4)
    assert main(["embed", "given.csv", "-o", "vectors.zarr", "--model", "model"]) == 0
    group = zarr.open_group("vectors.zarr", mode="r")
    assert sorted(group) == ["paths", "reasons", "vectors"]
    np.testing.assert_array_equal(group["vectors"][:], dtex.TextureClassifier.load("model").transform(GIVEN_PATHS))


def test_audit_finds_duplicates_without_labels():
    shutil.copy("pool/c0/c0_5.png", "pool/c0/z.png")
    assert main(["audit", "pool/c0", "-o", "audit.csv"]) == 0
    rows = read_table("audit.csv")
    assert [row["duplicate_of"] for row in rows] == ["pool/c0/z.png", "pool/c0/c0_5.png"] + [""] * 7
    assert {row["label"] + row["doubt"] for row in rows} == {""}
