import shutil

import pytest

from dtex.cli import main
from dtex.datasets.synthetic import write_collection
from dtex.model.reader import Model


@pytest.fixture(scope="session")
def image_directory(tmp_path_factory):
    """Write two classes of three images, which is enough for a model without region shards."""
    directory = tmp_path_factory.mktemp("source") / "images"
    write_collection(directory, classes=2, samples=range(3), height=64, width=64)
    return directory


@pytest.fixture(scope="session")
def source_model(image_directory):
    """Train a model of two shards on `image_directory`. Tests must not modify it."""
    directory = image_directory.parent / "model"
    assert main(["train", str(image_directory), str(directory), "--set=views=tone", "--set=shards=2"]) == 0
    return Model.open(directory)


@pytest.fixture
def model_directory(source_model, tmp_path):
    """Return a copy of `source_model` that a test may modify."""
    return shutil.copytree(source_model.directory.url, tmp_path / "model")


@pytest.fixture
def model(model_directory):
    return Model.open(model_directory)
