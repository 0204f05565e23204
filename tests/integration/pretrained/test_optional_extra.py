"""Only a backbone view needs the libraries of the `pretrained` extra."""

import subprocess
import sys

from support.command_line import read_error_line

from dtex.cli import main


def test_missing_extra_error_gives_install_command(image_directory, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert main(["train", image_directory, str(tmp_path / "model"), "--preset", "pretrained"]) == 2
    assert 'pip install ".[pretrained]"' in read_error_line(capsys)
    assert not (tmp_path / "model").exists()


def test_training_and_creating_extractor_do_not_import_extra(image_directory, tmp_path):
    script = f"""
import contextlib, sys
from dtex.cli import main
from dtex.config.views import BackboneSettings
from dtex.errors import InputError
from dtex.features.registry import create_extractor
assert main(["train", {image_directory!r}, {str(tmp_path / "model")!r}, "--set", "views=tone"]) == 0
with contextlib.suppress(InputError):
    assert create_extractor(BackboneSettings()).min_size
print({{"torch", "transformers", "safetensors", "huggingface_hub"}} & set(sys.modules))
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert output.splitlines()[-1] == "set()"
