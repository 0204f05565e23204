"""Fetching, validating and loading a backbone's files."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.backbones import (
    IGNORE_IMPORT_WARNING,
    create_backbone_extractor,
    extract_vectors,
    generate_image,
    update_config,
)

from dtex.config.views import BackboneSettings
from dtex.errors import InputError
from dtex.features.backbone.files import PINNED_REVISIONS, identify_backbone
from dtex.features.registry import create_extractor
lazy from dtex.features.backbone import network

pytestmark = IGNORE_IMPORT_WARNING


def load_and_extract(directory):
    return extract_vectors(create_backbone_extractor(directory), generate_image())


def test_threads_share_one_load_and_use_one_core_each(backbone_directory, monkeypatch):
    loaded_paths = []
    load_file = network.load_file

    def record_load(path):
        loaded_paths.append(path)
        return load_file(path)

    def extract_in_thread(_):
        vectors = load_and_extract(backbone_directory)
        return vectors.tobytes(), network.torch.get_num_threads()

    monkeypatch.setattr(network, "load_file", record_load)
    with ThreadPoolExecutor(3) as pool:
        [(_, thread_count)] = set(pool.map(extract_in_thread, range(6)))
    assert len(loaded_paths) == 1
    assert thread_count == 1


def test_code_named_in_config_is_not_executed(backbone_directory, tmp_path):
    original_directory = shutil.copytree(backbone_directory, tmp_path / "original")
    marker_path = tmp_path / "executed"
    (backbone_directory / "custom.py").write_text(f"open({str(marker_path)!r}, 'w').close()")
    update_config(
        backbone_directory,
        auto_map={"AutoModel": "custom.Model", "AutoConfig": "custom.Config"},
        attn_implementation="custom",
        _attn_implementation_internal="custom",
        transformers_weights="adapter_model.bin",
    )
    np.testing.assert_array_equal(load_and_extract(backbone_directory), load_and_extract(original_directory))
    assert not marker_path.exists()


@pytest.mark.parametrize(
    ("corrupt_directory", "expected_message"),
    [
        (lambda path: (path / "model.safetensors").rename(path / "pytorch_model.bin"), "no model.safetensors"),
        (lambda path: (path / "model.safetensors").write_bytes(b"truncated"), "cannot be loaded"),
        (lambda path: (path / "config.json").write_text("[1"), "JSON"),
        (
            lambda path: (path / "preprocessor_config.json").write_text('{"image_std": [1, 2]}'),
            "image_mean and image_std",
        ),
        (lambda path: update_config(path, model_type="bert"), "choose one of dinov2"),
        (lambda path: update_config(path, num_channels=1), "RGB"),
        (lambda path: update_config(path, num_hidden_layers=40), "weights lack"),
        (lambda path: update_config(path, hidden_size=64), "cannot be loaded"),
    ],
)
def test_invalid_backbone_raises_one_line_error(backbone_directory, corrupt_directory, expected_message):
    corrupt_directory(backbone_directory)
    with pytest.raises(InputError, match=expected_message) as exception_info:
        load_and_extract(backbone_directory)
    assert "\n" not in str(exception_info.value)


def test_hub_backbone_is_downloaded_once(hub):
    hub.publish_revision("a" * 40, seed=0)
    expected = identify_backbone(str(hub.directory / hub.main_revision))["digest"]
    for _ in range(2):
        np.testing.assert_array_equal(identify_backbone(hub.name)["digest"], expected)
    assert hub.downloads == ["a" * 40]
    with pytest.raises(InputError, match="cannot be fetched"):
        identify_backbone("owner/misspelt")


def test_default_backbone_is_pinned_with_or_without_recorded_revision(hub):
    settings = BackboneSettings()
    hub.name = settings.backbone
    pinned_revision = PINNED_REVISIONS[settings.backbone]
    hub.publish_revision(pinned_revision, seed=0)
    hub.publish_revision("b" * 40, seed=1)
    learned = identify_backbone(settings.backbone)
    assert learned.pop("revision").tobytes().hex() == pinned_revision

    # Release 0.1.0 recorded only the remaining arrays.
    actual = extract_vectors(create_extractor(settings, 0, learned), generate_image())
    np.testing.assert_array_equal(actual, load_and_extract(hub.directory / pinned_revision))
    assert hub.downloads == [pinned_revision]
