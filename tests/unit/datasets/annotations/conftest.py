import pytest
from support.annotations import save_image


@pytest.fixture
def one_image(tmp_path, monkeypatch):
    """A working directory with the image images/a.png."""
    monkeypatch.chdir(tmp_path)
    save_image("images/a.png")
