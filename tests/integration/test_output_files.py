"""What the commands write, replace and delete."""

import csv
import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dtex
from dtex.cli import main
from dtex.cli.commands import demo
from dtex.datasets.lists import read_list
from dtex.datasets.samples import Sample
from dtex.datasets.synthetic import get_class_name, write_collection
from dtex.io.directory import Directory
from dtex.reporting import overlays
from dtex.reporting.overlays import choose_file_stems
from dtex.reporting.tables import save_table
from dtex.tasks.evaluation import trials

OPTIONS = "--set=views=tone --workers=1"
IMAGE_PATH = f"images/{get_class_name(0)}/0.png"
EVALUATE_COMMAND = f"evaluate images --train-per-class 1 {OPTIONS} -o out"
COMMAND_OUTPUTS = {
    "classify model images -o out/a.csv --report out/a.html": ["a.csv", "a.html"],
    "classify model images --tiles 2x2 -o out/a.jsonl": ["a.jsonl"],
    f"audit images {OPTIONS} -o out/a.csv": ["a.csv"],
    f"explain model {IMAGE_PATH} -o out/a.png": ["a.png"],
    f"map model {IMAGE_PATH} -o out": ["areas.csv", "objects.csv", "0.labels.png", "0.overlay.png", "0.geojson"],
    f"{EVALUATE_COMMAND} --trials 1": [
        "results.json",
        "report.html",
        "train-1-trial-1/split.csv",
        "train-1-trial-1/predictions.csv",
    ],
}


def run_command(command):
    return main(command.split())


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def read_rows(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("template")
    write_collection(directory / "images", classes=2, samples=range(3), height=48, width=48)
    assert main(["train", str(directory / "images"), str(directory / "model"), *OPTIONS.split()]) == 0
    return directory


@pytest.fixture(autouse=True)
def _use_working_copy(template_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(template_directory, tmp_path / "work"))


@pytest.mark.parametrize(("command", "filenames"), COMMAND_OUTPUTS.items())
def test_command_replaces_only_earlier_outputs(command, filenames, capsys):
    paths = [Path("out", filename) for filename in filenames]
    assert run_command(command) == 0
    for path in paths:
        path.chmod(0o600)
    assert run_command(command) == 0
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o600}
    user_contents = {
        ".csv": b"path,label,group\na.png,oak,1\n",
        ".jsonl": b'{"path": "a.png", "label": "oak"}\n',
        ".json": b'{"runs": []}',
        ".geojson": b'{"type":"FeatureCollection","features":[]}',
        ".html": b"<!doctype html>\n<title>Evaluation</title>",
        ".png": Path(IMAGE_PATH).read_bytes(),
    }
    for path in paths:
        output_content = path.read_bytes()
        path.write_bytes(user_contents[path.suffix])
        expected = read_files("out")
        assert run_command(command) == 2
        assert f"{path.name}' exists and is not" in capsys.readouterr().err
        assert read_files("out") == expected
        path.write_bytes(output_content)


@pytest.mark.parametrize("command", [*COMMAND_OUTPUTS, "demo out"])
def test_command_does_not_write_inside_model(command, capsys):
    expected = read_files("model")
    assert run_command(command.replace(" out", " model/out")) == 2
    assert "inside the model" in capsys.readouterr().err
    assert read_files("model") == expected


@pytest.mark.parametrize(
    ("content", "expected_status"),
    [
        ("", 0),
        ("path,label\n", 0),
        ("path,label,confidence,status,runner_up,reason\na.png,oak,0.9,ok,ash,\n", 0),
        ("path,label,confidence,status,runner_up,reason,x,y,width,height\na.png,oak,0.9,ok,ash,,0,0,9,9\n", 0),
        ("path,label,confidence,status,runner_up,reason,truth\na.png,oak,0.9,ok,ash,,ash\n", 2),
        ("path,label,confidence,status,runner_up,reason\na.png,oak,0.9,ok,ash,,my note\n", 2),
        ("path,label,doubt,suggested,duplicate_of,similarity,status,reason\na.png,oak,0.1,oak,,,ok,\n", 2),
        ("one line of notes\n", 2),
    ],
)
def test_classify_distinguishes_predictions_from_user_tables(content, expected_status):
    Path("a.csv").write_text(content)
    assert run_command(f"classify model {IMAGE_PATH} -o a.csv") == expected_status
    assert (Path("a.csv").read_text() == content) == (expected_status == 2)


@pytest.mark.parametrize("pixels", [np.full((400, 920, 3), 255), np.random.default_rng(0).random((400, 920, 3)) * 255])
def test_python_methods_do_not_replace_large_image(pixels):
    classifier = dtex.TextureClassifier.load("model")
    Image.fromarray(pixels.astype(np.uint8)).save("0.overlay.png")
    with pytest.raises(dtex.InputError, match="exists and is not"):
        classifier.explain(IMAGE_PATH, "0.overlay.png")
    with pytest.raises(dtex.InputError, match="exists and is not"):
        classifier.map(IMAGE_PATH, ".")


def test_evaluate_rerun_deletes_stale_trials_but_not_user_files_or_inputs(capsys):
    assert run_command(f"{EVALUATE_COMMAND} --trials 4") == 0
    Path("out/train-1-trial-2/split.csv").write_text("path,label\na.png,oak\n")
    assert run_command(f"{EVALUATE_COMMAND} --trials 1".replace("images", "out/train-1-trial-1/split.csv")) == 2
    assert "also an input" in capsys.readouterr().err
    assert run_command(f"{EVALUATE_COMMAND} --trials 1".replace("images", "out/train-1-trial-3/split.csv")) == 0
    assert sorted(path.relative_to("out").as_posix() for path in Path("out").glob("*/*")) == [
        "train-1-trial-1/predictions.csv",
        "train-1-trial-1/split.csv",
        "train-1-trial-2/split.csv",
        "train-1-trial-3/split.csv",
    ]
    assert not Path("out/train-1-trial-4").exists()


def test_evaluate_rerun_at_url_deletes_stale_trials(tmp_path):
    for trial_count in (2, 1):
        assert run_command(f"{EVALUATE_COMMAND} --trials {trial_count} -o memory://{tmp_path}") == 0
    assert Directory(f"memory://{tmp_path}").list_names() == ["report.html", "results.json", "train-1-trial-1"]


def fail_second_call(monkeypatch, module, name):
    functions = [getattr(module, name)]

    def call_or_fail(*arguments, **options):
        if not functions:
            raise OSError("injected failure")
        return functions.pop()(*arguments, **options)

    monkeypatch.setattr(module, name, call_or_fail)


def test_failed_evaluate_rerun_keeps_earlier_outputs(monkeypatch):
    assert run_command(f"{EVALUATE_COMMAND} --trials 2") == 0
    expected = read_files("out")
    fail_second_call(monkeypatch, trials, "train_batches")
    assert run_command(f"{EVALUATE_COMMAND} --trials 2 --seed 1") == 1
    assert read_files("out") == expected


def run_sweep(values, seed=0):
    lines = ['command = "evaluate"', 'images = "images"', 'output = "out"', "train-per-class = 1", "trials = 1"]
    lines += [f"seed = {seed}", "[set]", 'views = "tone"', "[sweep]", f"tones = {values}"]
    Path("job.toml").write_text("\n".join(lines))
    return run_command("run job.toml --workers=1")


def test_sweep_rerun_replaces_earlier_sweep_only_on_success(monkeypatch):
    assert run_sweep([6, 8]) == 0
    shutil.copytree("out/tones-8", "out/tones-8-backup")
    expected = read_files("out")
    with monkeypatch.context() as patch:
        fail_second_call(patch, trials, "train_batches")
        assert run_sweep([6, 8], seed=1) == 1
    assert read_files("out") == expected
    assert run_sweep([6, 10], seed=1) == 0
    assert sorted(os.listdir("out")) == ["tones-10", "tones-6", "tones-8-backup"]
    assert json.loads(Path("out/tones-6/results.json").read_text())["recipe"]["seed"] == 1


def test_sweep_checks_every_output_before_first_evaluation():
    Path("out/tones-8").mkdir(parents=True)
    Path("out/tones-8/report.html").write_text("notes")
    assert run_sweep([6, 8]) == 2
    assert os.listdir("out") == ["tones-8"]


def test_map_rerun_leaves_no_outdated_table_or_image(monkeypatch):
    command = f"map model {Path(IMAGE_PATH).parent} -o out"
    assert run_command(command) == 0
    with monkeypatch.context() as patch:
        fail_second_call(patch, overlays, "draw_overlay")
        assert run_command(command) == 1
    assert read_rows("out/areas.csv") == []
    assert read_rows("out/objects.csv") == []
    Path(IMAGE_PATH).write_bytes(b"truncated")
    assert run_command(command) == 3
    assert sorted(path.name for path in Path("out").glob("*.geojson")) == ["1.geojson", "2.geojson"]
    assert sorted(path.name for path in Path("out").glob("*.labels.png")) == ["1.labels.png", "2.labels.png"]


def test_demo_rerun_keeps_user_changes(monkeypatch):
    monkeypatch.setattr(demo, "_CLASS_COUNT", 2)
    monkeypatch.setattr(demo, "_TEST_IMAGES_PER_CLASS", 1)
    command = f"demo out {OPTIONS}"
    assert run_command(command) == 0
    Path("out/notes.txt").write_text("notes")
    Path("out/.dtex-demo").write_bytes(b"")  # as 0.1.0 leaves it
    assert run_command(command) == 0
    assert run_command(command) == 0
    assert Path("out/notes.txt").read_text() == "notes"
    assert [os.path.isfile(sample.path) for sample in read_list("out/labels.csv")] == [True, True]
    shutil.copytree("out", "pristine")
    for modify_directory in (
        lambda: shutil.copy(IMAGE_PATH, f"out/train/{get_class_name(0)}/0.png"),
        lambda: run_command("classify out/model images -o out/labels.csv"),
        lambda: run_command(f"train out/train out/model {OPTIONS} --seed 1"),
    ):
        modify_directory()
        expected = read_files("out")
        assert run_command(command) == 2
        assert read_files("out") == expected
        shutil.rmtree("out")
        shutil.copytree("pristine", "out")


@pytest.mark.parametrize(
    ("source", "output", "expected_root"),
    [
        ("images", "a.csv", None),
        ("images", "out/deep/a.csv", "../.."),
        ("lists/list.csv", "lists/a.csv", None),
        ("lists/list.csv", "out/deep/a.csv", "../../lists"),
        ("lists/list.csv", "a.csv", "lists"),
        ("images", "link/a.csv", "{cwd}"),
    ],
)
def test_predictions_read_back_from_any_directory(source, output, expected_root, tmp_path, monkeypatch):
    image_paths = sorted(Path("images").glob("*/*.png"))
    Path("lists").mkdir()
    Path("lists/list.csv").write_text("\n".join(["path", *(f"../{path}" for path in image_paths)]))
    (tmp_path / "other/target").mkdir(parents=True)
    Path("link").symlink_to(tmp_path / "other/target")
    assert run_command(f"classify model {source} --tiles 24px -o {output}") == 0
    assert run_command(f"classify model {output} -o second/deep/a.csv") == 0
    rows = read_rows(output)
    assert {row.get("path_root") for row in rows} == {expected_root and expected_root.format(cwd=Path.cwd())}
    assert list(rows[0])[-1] == ("path_root" if expected_root else "novelty")
    expected = [path.resolve() for path in image_paths for _ in range(4)]
    assert [
        Path("second/deep", row["path_root"], row["path"]).resolve() for row in read_rows("second/deep/a.csv")
    ] == expected
    equivalent_paths = [os.path.abspath(output), os.path.realpath(output), os.path.abspath("second/deep/a.csv")]
    monkeypatch.chdir(tmp_path)
    for list_path in equivalent_paths:
        samples = read_list(list_path)
        assert [Path(sample.path) for sample in samples] == expected
        assert samples[1].box == (24, 0, 24, 24)


@pytest.mark.parametrize(
    "command", [command for command in COMMAND_OUTPUTS if "audit" in command or "-o out " in f"{command} "]
)
def test_other_tables_read_back_as_lists(command):
    assert run_command(command) == 0
    samples = [sample for path in Path("out").rglob("*.csv") for sample in read_list(str(path))]
    assert samples
    assert [sample.path for sample in samples] == [os.path.abspath(sample.name) for sample in samples]


def test_path_root_of_url_has_no_password_and_is_relative_within_bucket():
    samples = [
        Sample("https://user:secret@example.org/set/a.png", "a.png"),
        Sample("memory://bucket/images/b.png", "b.png"),
        Sample("/data/c.png", "/data/c.png"),
        Sample("/data/d.png", "d.png"),
        Sample("array 0", "array 0"),
    ]
    save_table("memory://bucket/out/a.csv", ["path"], ({"path": sample.name} for sample in samples), samples)
    lines = Directory("memory://bucket/out").read("a.csv", 1000).decode().splitlines()
    assert lines[1:] == ["a.png,https://example.org/set", "b.png,../images", "/data/c.png,", "d.png,/data", "array 0,"]


def test_map_file_names_and_messages_have_no_url_secret(capsys):
    urls = ["https://user:secret@example.org/a.png?sig=x/secret.1", "https://user:secret@example.org/a.tif"]
    assert choose_file_stems([Sample(url, url) for url in urls]) == ["example.org-a", "example.org-a-2"]
    assert run_command("cache --store memory://store?token=secret") == 0
    assert run_command("info nonesuch://user:secret@host/model") == 2
    assert "secret" not in "".join(capsys.readouterr())


@pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")
@pytest.mark.parametrize(
    ("command", "expected_status"),
    [
        ("--help >&-", 0),
        ("info model >&-", 0),
        ("info model", 0),
        ("classify model images >&-", 2),
        ("classify model images -o /dev/stdout >&-", 2),
        ("classify model images -o a.csv >&- 2>&-", 0),
        ("classify model images -o a.csv 2>&1", 0),
        ("classify model images", 1),
    ],
)
def test_closed_stream_gives_no_traceback(command, expected_status):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as broken_pipe:
        arguments = ["sh", "-c", f'"$0" -m dtex {command}', sys.executable]
        result = subprocess.run(arguments, stdout=broken_pipe, stderr=subprocess.PIPE, text=True, timeout=120)
    assert result.returncode == expected_status, result.stderr
    assert len(result.stderr.splitlines()) == (1 if expected_status == 2 else 0), result.stderr
