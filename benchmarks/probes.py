"""The benchmarks' baselines: ridge regression on several layers of a frozen network, on one thread."""

import hashlib
from collections.abc import Callable, Sequence
from itertools import batched
from pathlib import Path

import cv2
import numpy as np
from sklearn.linear_model import RidgeClassifier
from sklearn.preprocessing import normalize
lazy import timm
lazy import torch
lazy import transformers

from dtex.array_types import FloatArray
from dtex.datasets.samples import Sample
from dtex.pipeline.reading import SampleReader, ScannedSample
from dtex.tasks.evaluation.splits import Split
lazy from dtex.features.backbone.network import select_device_and_dtype

#: The default weights of each probe.
BACKBONES = frozendict({"dinov2": "facebook/dinov2-small", "resnet18": "timm/resnet18.a1_in1k"})
INPUT_SIZE = 224
IMAGENET_MEAN = np.float32([0.485, 0.456, 0.406])
IMAGENET_STD = np.float32([0.229, 0.224, 0.225])
#: Fractions of the transformer's depth: layers 4, 6, 8, 10 and 12 of DINOv2-small.
TRANSFORMER_DEPTHS = (2 / 6, 3 / 6, 4 / 6, 5 / 6, 1)
RIDGE_PENALTY = 0.1

#: One array of shape (sample_count, width) for each layer.
type LayerFeatures = list[FloatArray]
#: From a batch of images to one tensor of shape (image_count, width) for each layer.
type Network = Callable[[torch.Tensor], list[torch.Tensor]]


def load_dinov2(backbone: str, device: str, dtype: torch.dtype) -> Network:
    """Return a function that computes the class token, then the mean patch token at each of `TRANSFORMER_DEPTHS`."""
    transformers.utils.logging.disable_progress_bar()
    network = transformers.AutoModel.from_pretrained(backbone, dtype=dtype).to(device).eval()
    layers = [round(depth * network.config.num_hidden_layers) for depth in TRANSFORMER_DEPTHS]

    def compute_layers(batch: torch.Tensor) -> list[torch.Tensor]:
        """Run the network on `batch`."""
        output = network(batch, output_hidden_states=True)
        patch_means = [output.hidden_states[layer][:, 1:].float().mean(dim=1) for layer in layers]
        return [output.last_hidden_state[:, 0].float(), *patch_means]

    return compute_layers


def load_resnet(backbone: str, device: str, dtype: torch.dtype) -> Network:
    """Return a function that computes the spatial mean of each of the four stages."""
    source = "local-dir" if Path(backbone).is_dir() else "hf-hub"
    network = timm.create_model(f"{source}:{backbone}", pretrained=True, features_only=True, out_indices=(1, 2, 3, 4))
    network = network.to(device, dtype, memory_format=torch.channels_last).eval()
    return lambda batch: [stage.float().mean(dim=(2, 3)) for stage in network(batch)]


def prepare_input(image: FloatArray) -> FloatArray:
    """Resize and standardise a grey or RGB image, to the shape (`INPUT_SIZE`, `INPUT_SIZE`, 3)."""
    interpolation = cv2.INTER_AREA if min(image.shape[:2]) > INPUT_SIZE else cv2.INTER_CUBIC
    resized = cv2.resize(image, (INPUT_SIZE, INPUT_SIZE), interpolation=interpolation)
    return (np.atleast_3d(resized) - IMAGENET_MEAN) / IMAGENET_STD


def create_probe_extractor(probe_name: str, backbone: str, precision: str = "auto") -> Callable[..., LayerFeatures]:
    """Load `backbone`, a model name or a directory, and return a function from samples to the probe's features."""
    torch.set_num_threads(1)
    device, dtype = select_device_and_dtype(precision)
    load_network = load_dinov2 if probe_name == "dinov2" else load_resnet
    network = load_network(backbone, device, dtype)

    @torch.inference_mode()
    def extract_batch_features(images: Sequence[FloatArray]) -> LayerFeatures:
        """Return the features of one batch of images."""
        pixels = np.stack([prepare_input(image) for image in images])
        batch = torch.from_numpy(pixels).permute(0, 3, 1, 2).to(device, dtype)
        return [layer.cpu().numpy() for layer in network(batch)]

    def extract_features(samples: Sequence[Sample], batch_size: int = 1) -> LayerFeatures:
        """Read `samples` and return their features."""
        batches = batched(SampleReader().read_pixels(samples), batch_size, strict=False)
        return [np.concatenate(layer) for layer in zip(*map(extract_batch_features, batches), strict=True)]

    return extract_features


def load_probe_features(
    probe_name: str, backbone: str, samples: Sequence[ScannedSample], cache_directory: Path
) -> LayerFeatures:
    """Return the float32 features of `samples`, from `cache_directory` if it has them for the same image content."""
    key = repr([backbone, *((sample.digest, sample.box and tuple(sample.box)) for sample in samples)])
    path = cache_directory / f"{probe_name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.npz"
    if not path.exists():
        features = create_probe_extractor(probe_name, backbone, "float32")(samples)
        cache_directory.mkdir(parents=True, exist_ok=True)
        np.savez(path, *features)
    with np.load(path) as arrays:
        return list(arrays.values())


def compute_probe_accuracy(features: LayerFeatures, labels: np.ndarray, split: Split) -> float:
    """Centre each layer on its training mean, L2-normalise it, and score ridge regression on the concatenation."""
    vectors = np.hstack([normalize(layer - layer[split.train].mean(axis=0)) for layer in features], dtype=np.float64)
    classifier = RidgeClassifier(alpha=RIDGE_PENALTY).fit(vectors[split.train], labels[split.train])
    return classifier.score(vectors[split.test], labels[split.test])
