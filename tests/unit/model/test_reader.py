import json
import os
import shutil
import subprocess
import sys

import pytest

import dtex
from dtex.cli import main
from dtex.errors import DamagedError, InputError
from dtex.model.reader import Model

RESOURCE_LIMITED_SCRIPT = """
import resource, sys
from dtex.cli import main
import dtex.tasks.classification, dtex.execution.threads, psutil
resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + 500_000_000,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
print(*(main(["classify", model, sys.argv[1], "--workers=1"]) for model in sys.argv[2:]))
"""


def edit_json(path, modify_content):
    content = json.loads(path.read_text())
    modify_content(content)
    path.write_text(json.dumps(content))


def flip_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def replace_with_fifo(path):
    path.unlink()
    os.mkfifo(path)


CORRUPTIONS = {
    "missing": lambda path, other_path: path.unlink(),
    "empty": lambda path, other_path: path.write_bytes(b""),
    "truncated": lambda path, other_path: path.write_bytes(path.read_bytes()[:-5]),
    "extended": lambda path, other_path: path.write_bytes(path.read_bytes() + b"0"),
    "swapped": lambda path, other_path: path.write_bytes(other_path.read_bytes()),
    "fifo": lambda path, other_path: replace_with_fifo(path),
    "bit_flip": lambda path, other_path: flip_bit(path),
}


@pytest.mark.parametrize(
    ("filename", "corruption"),
    [("c/0/0", name) for name in CORRUPTIONS] + [("zarr.json", name) for name in CORRUPTIONS if name != "bit_flip"],
)
def test_error_names_damaged_file(image_directory, model_directory, capsys, filename, corruption):
    path, other_path = sorted(model_directory.glob(f"parts/*-rows-*/rows/{filename}"))
    CORRUPTIONS[corruption](path, other_path)
    assert main(["classify", str(model_directory), str(image_directory)]) == 2
    stdout, stderr = capsys.readouterr()
    assert stdout == ""
    assert stderr.count("\n") == 1
    assert f"{path} is " in stderr


def test_read_verifies_every_array(model, model_directory):
    for part in model.manifest.list_parts():
        for name in part.digests:
            array_directory = model_directory / "parts" / part.name / name
            [chunk_path] = [path for path in array_directory.glob("**/0") if path.is_file()]
            flip_bit(chunk_path)
            with pytest.raises(DamagedError, match=f"{name}/c"):
                model.read(part, name)


def test_save_detects_damaged_region_shard(image_directory, tmp_path):
    # One image in each class, so that calibration holds out regions.
    for class_directory in image_directory.iterdir():
        destination = tmp_path / "images" / class_directory.name
        destination.mkdir(parents=True)
        shutil.copy(min(class_directory.iterdir()), destination)
    assert main(["train", str(tmp_path / "images"), str(tmp_path / "model"), "--set=views=tone"]) == 0
    part = Model.open(tmp_path / "model").manifest.region_shards[0].view_shards["tone"].part
    flip_bit(tmp_path / "model/parts" / part.name / "rows/c/0/0")
    classifier = dtex.TextureClassifier.load(tmp_path / "model")
    with pytest.raises(DamagedError, match=f"{part.name}/rows/c/0/0 is "):
        classifier.save(tmp_path / "copy")


@pytest.mark.parametrize(
    ("modify_text", "expected_message"),
    [
        (lambda text: text[:-50], "truncated"),
        (lambda text: "[" * 100_000, "truncated"),
        (lambda text: "[]", "invalid value"),
        (lambda text: text.replace('"tones": 16', '"tones": 17'), "is altered"),
        (lambda text: text.replace('"format": 2', '"format": 3'), "format=3.*newer dtex"),
    ],
)
def test_error_names_damaged_manifest(model_directory, modify_text, expected_message):
    [path] = model_directory.glob("manifests/*")
    path.write_text(modify_text(path.read_text()))
    with pytest.raises(InputError, match=f"{path.name}.*{expected_message}"):
        Model.open(model_directory)


def set_single_chunk_shape(metadata, shape):
    metadata["shape"] = shape
    metadata["chunk_grid"]["configuration"]["chunk_shape"] = shape


def inflate_sample_counts(manifest):
    manifest["shards"][0]["size"] += 2**30
    first_class = next(iter(manifest["classes"]))
    manifest["classes"][first_class] += 2**30


ARRAY_METADATA_EDITS = [
    lambda metadata: set_single_chunk_shape(metadata, [10**9, 10**9]),
    lambda metadata: set_single_chunk_shape(metadata, [2**14, 2**15]),
    lambda metadata: metadata.update(shape=[10**6, 100]),
    lambda metadata: metadata.update(shape=[0, 10**30]),
    lambda metadata: metadata.update(data_type="string"),
    lambda metadata: metadata["codecs"].append({"name": "zstd", "configuration": {"level": 1, "checksum": False}}),
    lambda metadata: metadata.update(attributes=[]),
]
MANIFEST_EDITS = [
    inflate_sample_counts,
    lambda manifest: manifest["shards"][0].update(size=2**31 - 1),
    lambda manifest: manifest["shards"][1]["ponds"]["tone"].update(rows=2**30),
    lambda manifest: manifest["shards"][1]["ponds"]["tone"].update(rows=10**7),
    lambda manifest: manifest["views"]["tone"].update(dimensions=2**16),
    lambda manifest: manifest["views"]["tone"].update(neighbours=10**12),
    lambda manifest: manifest["recipe"]["views"]["tone"].update(scales=[10**6]),
    lambda manifest: manifest["views"]["tone"]["map"].update(name="../../outside"),
    lambda manifest: manifest["views"]["tone"]["map"].update(name="/outside"),
    lambda manifest: manifest["views"]["tone"]["map"]["digests"].update({"../../../outside": "0"}),
]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_DATA")
def test_invalid_metadata_is_rejected_before_allocation(source_model, image_directory, tmp_path):
    model_directories = []

    def copy_model_and_find_file(pattern):
        directory = shutil.copytree(source_model.directory.url, tmp_path / str(len(model_directories)))
        model_directories.append(directory)
        [path] = directory.glob(pattern)
        return path

    for modify_metadata in ARRAY_METADATA_EDITS:
        edit_json(copy_model_and_find_file("parts/*-rows-1/rows/zarr.json"), modify_metadata)
    for modify_manifest in MANIFEST_EDITS:
        manifest_path = copy_model_and_find_file("manifests/*")
        edit_json(manifest_path, lambda manifest: manifest.pop("digest"))
        edit_json(manifest_path, modify_manifest)
    os.truncate(copy_model_and_find_file("parts/*-rows-1/rows/c/0/0"), 10**10)
    os.truncate(copy_model_and_find_file("manifests/*"), 10**10)
    chunk_path = copy_model_and_find_file("parts/*-rows-1/rows/c/0/0")
    chunk_path.unlink()
    chunk_path.symlink_to("/dev/zero")

    command = [sys.executable, "-c", RESOURCE_LIMITED_SCRIPT, image_directory, *model_directories]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment, check=False)
    assert result.stdout.split() == ["2"] * len(model_directories), result.stderr
    assert all(line.startswith("dtex: The model is damaged") for line in result.stderr.splitlines())
