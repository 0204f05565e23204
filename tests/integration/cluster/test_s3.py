"""Images, models, the feature cache and outputs in an S3 bucket."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.cluster import SET_OPTIONS, get_model_contents

from dtex.io.directory import Directory
from dtex.model.reader import Model
from dtex.model.writer import copy_model


@pytest.fixture
def url(s3, tmp_path):
    return f"s3://textures/{tmp_path.name}"


def test_images_model_cache_and_results_in_bucket(s3, url, cluster, images, baseline, run_dtex):
    s3.put(str(images.train), f"{url}/images", recursive=True)
    execution_options = ["--scheduler", cluster.address, "--store", f"{url}/cache"]
    assert run_dtex("train", f"{url}/images", f"{url}/model", *SET_OPTIONS, *execution_options).exit_status == 0
    assert get_model_contents(Model.open(f"{url}/model"))[1:] == get_model_contents(baseline.model)[1:]
    assert (
        run_dtex("classify", f"{url}/model", f"{url}/images", "-o", f"{url}/labels.csv", *execution_options).exit_status
        == 0
    )
    local_csv = run_dtex("classify", baseline.directory, images.train).stdout
    assert s3.read_text(f"{url}/labels.csv") == local_csv.replace(str(images.train), f"{url}/images")

    options = ["--set=views=tone", "--train-per-class=2", "--trials=1", "-o", f"{url}/results"]
    assert run_dtex("evaluate", f"{url}/images", *options, *execution_options).exit_status == 0
    assert json.loads(s3.cat(f"{url}/results/results.json"))["classes"] == baseline.model.classes
    assert " 0 entries" not in run_dtex("cache", "--clear", "--store", f"{url}/cache").stdout
    assert Directory(url).list_names() == ["images", "labels.csv", "model", "results"]


def test_missing_object_is_named(s3, url, images, baseline, get_error_line):
    copy_model(baseline.model, url)
    [chunk] = s3.glob(f"{url}/parts/*-sift-rows-1/rows/c/0/0")
    s3.rm(chunk)
    assert f"s3://{chunk} is missing" in get_error_line("classify", url, images.train)


def test_exclusive_write_succeeds_once(url):
    directory = Directory(url)
    assert directory.write_exclusive("manifest", b"first")
    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(lambda _: directory.write_exclusive("manifest", b"later"), range(4)))
    assert directory.read("manifest", 100) == b"first"


@pytest.mark.parametrize("name", ["run[1]", "run*", "run"])
def test_directory_removal_keeps_similar_names(s3, url, name):
    for directory_name in (name, "run1"):
        (Directory(url) / directory_name).write("deep/file", b"1")
    (Directory(url) / name).remove()
    assert Directory(url).list_names() == ["run1"]


def test_prefix_with_other_objects_is_not_overwritten(s3, url, images, get_error_line):
    s3.pipe(f"{url}/thesis.txt", b"text")
    for target in (url, f"{url}/thesis.txt"):
        assert "is not a dtex model" in get_error_line("train", images.train, target, *SET_OPTIONS)
    assert Directory(url).measure_sizes() == {"thesis.txt": 4}


def test_missing_bucket_is_named(s3, images, baseline, get_error_line, tmp_path):
    for arguments in [
        ["train", images.train, "s3://absent/model", *SET_OPTIONS],
        ["train", images.train, tmp_path / "model", *SET_OPTIONS, "--store", "s3://absent/cache"],
        ["classify", "s3://absent/model", images.train],
        ["classify", baseline.directory, images.train, "-o", "s3://absent/labels.csv"],
        ["evaluate", images.train, "--train-per-class=2", "-o", "s3://absent/results"],
    ]:
        assert "s3://absent/" in get_error_line(*arguments)
