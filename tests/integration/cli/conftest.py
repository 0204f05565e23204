import contextlib
import shutil
from pathlib import Path

import pytest
from support.command_line import SMALL_RECIPE

from dtex.cli import main
from dtex.datasets.synthetic import write_collection


@pytest.fixture(scope="session")
def project_template(tmp_path_factory):
    """Return a directory with `train` and `test` images of three classes, and a `model` trained on the former."""
    directory = tmp_path_factory.mktemp("project")
    with contextlib.chdir(directory):
        write_collection(Path("train"), classes=3, samples=range(5), height=64, width=64)
        write_collection(Path("test"), classes=3, samples=range(5, 8), height=64, width=64)
        assert main(["train", "train", "model", *SMALL_RECIPE]) == 0
    # The move invalidates the absolute paths in the model, so each copy of it finds only that copy's images.
    return directory.rename(directory.with_name(f"{directory.name}-template"))


@pytest.fixture(autouse=True)
def _enter_project_copy(project_template, tmp_path, monkeypatch):
    shutil.copytree(project_template, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
