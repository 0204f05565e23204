from pathlib import Path

import pytest


@pytest.fixture
def write_files(tmp_path, monkeypatch):
    """A function that writes files in a new working directory: each name with itself as content, then `contents`."""
    monkeypatch.chdir(tmp_path)

    def write(names=(), contents=None):
        for name, content in ({name: name for name in names} | (contents or {})).items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)

    return write
