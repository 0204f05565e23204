import pytest
from support.backbones import MockHub, save_network

from dtex.datasets.synthetic import write_collection


@pytest.fixture
def backbone_directory(tmp_path):
    directory = tmp_path / "backbone"
    save_network(directory)
    return directory


@pytest.fixture(scope="session")
def image_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    write_collection(directory, classes=3, samples=range(3), height=48, width=48)
    return str(directory)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    pytest.importorskip("huggingface_hub")
    mock_hub = MockHub(tmp_path / "snapshots", "owner/tiny")
    monkeypatch.setattr("dtex.features.backbone.files.snapshot_download", mock_hub.download_snapshot)
    return mock_hub
