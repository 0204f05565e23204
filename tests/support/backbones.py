"""Tiny, randomly initialised backbones, and extractors that use them."""

import json

import numpy as np
import pytest

from dtex.config.views import BackboneSettings
from dtex.datasets.synthetic import generate_texture
from dtex.features.backbone.files import identify_backbone
from dtex.features.pyramid import ImagePyramid
from dtex.features.registry import create_extractor

# transformers imports `kernels`, whose extension module warns on Python 3.15.
IGNORE_IMPORT_WARNING = pytest.mark.filterwarnings("ignore:type .* has multiple Py_tp_.* slots:DeprecationWarning")

_TRANSFORMER = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2, "patch_size": 8, "image_size": 32}
_CONVOLUTIONAL = {"hidden_sizes": [8, 8, 16, 16], "depths": [1, 1, 1, 1]}
ARCHITECTURES = {
    "dinov2": _TRANSFORMER,
    "dinov2_with_registers": _TRANSFORMER,
    "dinov3_vit": _TRANSFORMER | {"intermediate_size": 32, "num_register_tokens": 2},
    "vit": _TRANSFORMER | {"intermediate_size": 32},
    "convnext": _CONVOLUTIONAL,
    "convnextv2": _CONVOLUTIONAL,
    "resnet": _CONVOLUTIONAL | {"embedding_size": 8},
}


def save_network(directory, model_type="dinov2", seed=0):
    """Save a network and return it, or skip the test if the `pretrained` extra is not installed."""
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(model_type, **ARCHITECTURES[model_type])
    network = transformers.AutoModel.from_config(config)
    network.save_pretrained(directory)
    return network.eval()


def update_config(directory, **values):
    path = directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def create_backbone_extractor(directory, **settings):
    return create_extractor(BackboneSettings(backbone=directory, **settings), 0, identify_backbone(str(directory)))


def generate_image(height=64, width=64, class_index=0):
    return generate_texture(class_index, 0, height=height, width=width).astype(np.float32) / 255


def extract_vectors(extractor, image, levels=(1, 2)):
    return extractor.extract_regions(ImagePyramid(image), levels).vectors


def list_local_codes(extractor, image):
    pyramid = ImagePyramid(image)
    return list(extractor.compute_local_codes(pyramid, extractor.plan_full_image(pyramid)))


class MockHub:
    """Serves snapshots of one repository, through a cache that starts empty."""

    def __init__(self, directory, name):
        self.directory = directory
        self.name = name
        self.main_revision = None
        self.downloads = []

    def publish_revision(self, revision, seed):
        save_network(self.directory / revision, seed=seed)
        (self.directory / revision / "preprocessor_config.json").write_text("{}")
        self.main_revision = revision

    def download_snapshot(self, name, revision, allow_patterns, local_files_only):
        assert sorted(allow_patterns) == ["config.json", "model.safetensors", "preprocessor_config.json"]
        revision = revision or self.main_revision
        if name != self.name or (local_files_only and revision not in self.downloads):
            raise FileNotFoundError
        if not local_files_only:
            self.downloads.append(revision)
        return str(self.directory / revision)
