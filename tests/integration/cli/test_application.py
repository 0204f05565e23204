"""The options of the ``dtex`` command itself."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from dtex.cli import main

LOG_RECORD_PATTERN = re.compile(r"^\[ *\d+\.\d\d s\] (.*)$", re.MULTILINE)


def test_help_imports_no_heavy_library():
    code = "import sys, dtex.cli; dtex.cli.main(['--help']); print({'numpy', 'dask', 'pydantic'} & set(sys.modules))"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "classify" in output
    assert output.endswith("set()\n")


@pytest.mark.parametrize("command_line", ["--verbose classify model test", "classify model test -v", "-v run job.toml"])
def test_verbose_logs_stages_to_standard_error_for_one_call(command_line, capsys, monkeypatch):
    monkeypatch.setattr("dtex.reporting.progress._MIN_LOGGED_SECONDS", float("inf"))  # a slow stage prints its duration
    Path("job.toml").write_text('command = "classify"\nmodel = "model"\nimages = "test"')
    arguments = command_line.split()
    assert main(arguments) == 0
    verbose_output = capsys.readouterr()
    messages = LOG_RECORD_PATTERN.findall(verbose_output.err)
    assert sum(bool(re.fullmatch(r"Classifying: \d+ tasks", message)) for message in messages) == 1
    assert sum(message.startswith("Classifying: finished in ") for message in messages) == 1

    assert main([argument for argument in arguments if not argument.startswith("-")]) == 0
    quiet_output = capsys.readouterr()
    assert quiet_output.err == ""
    assert quiet_output.out == verbose_output.out
