"""A frozen vision network that converts pixels to a grid of tokens. Importing this module imports torch."""

import contextlib
import dataclasses
import threading
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file
from torch.nn import functional

from dtex.array_types import FloatArray
from dtex.errors import InputError
from dtex.features.backbone.files import (
    CONFIG_FILE,
    WEIGHTS_FILE,
    compute_weights_digest,
    find_backbone_directory,
    read_json,
)
from dtex.features.backbone.int8_linear import quantise_linear_layers, supports_int8

TRANSFORMER_TYPES = ("dinov2", "dinov2_with_registers", "dinov3_vit", "vit")
CONVOLUTIONAL_TYPES = ("convnext", "convnextv2", "resnet")
_CONVOLUTIONAL_PATCH_SIZE = 16
_MIN_CONVOLUTIONAL_SIZE = 32  # the stride of the last stage
_LOAD_LOCK = threading.Lock()


def select_device_and_dtype(precision: str) -> tuple[str, Any]:
    """Return the device and dtype for `precision`. bfloat16 is slow on a CPU without instructions for it."""
    if torch.cuda.is_available():
        return "cuda", torch.bfloat16 if precision == "bfloat16" else torch.float32
    capabilities = torch.cpu.get_capabilities()
    has_native_bfloat16 = capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")
    use_bfloat16 = precision == "bfloat16" or (precision == "auto" and has_native_bfloat16)
    return "cpu", torch.bfloat16 if use_bfloat16 else torch.float32


def _limit_torch_threads() -> None:
    # OpenMP's limit is per thread. Setting it also drops torch's compiled kernels, so only do so once.
    if torch.get_num_threads() != 1:
        torch.set_num_threads(1)


@contextlib.contextmanager
def _suppress_logging() -> Iterator[None]:
    logging = transformers.utils.logging
    verbosity = logging.get_verbosity()
    has_progress_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity(logging.CRITICAL)
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if has_progress_bars:
            logging.enable_progress_bar()


def _build_architecture_config(config_values: dict[str, Any]) -> Any:
    """Return a configuration with only the architecture. Other keys can name code to download and run."""
    config_class = transformers.CONFIG_MAPPING[config_values["model_type"]]
    field_names = {field.name for field in dataclasses.fields(config_class)}
    field_names -= {field.name for field in dataclasses.fields(transformers.PreTrainedConfig)}
    arguments = {key: value for key, value in config_values.items() if key in field_names and not key.startswith("_")}
    return config_class(**arguments)


class Backbone:
    """A pretrained network in inference mode. It is thread-safe.

    Parameters
    ----------
    directory : Path
        The directory that contains the weights.
    config_values : dict
        The contents of the network's configuration file.
    depths : tuple of float
        The layers to read, as fractions of a transformer's layers or of a convolutional network's stages.
    precision : {"auto", "float32", "bfloat16", "int8"}
        The type of the computation. int8 applies to the linear layers on an x86 CPU, and is float32 otherwise.
    """

    def __init__(
        self, directory: Path, config_values: dict[str, Any], depths: tuple[float, ...], precision: str
    ) -> None:
        config = _build_architecture_config(config_values)
        is_transformer = config.model_type in TRANSFORMER_TYPES
        layer_count = config.num_hidden_layers if is_transformer else len(config.depths)
        self._layers = sorted({max(1, round(depth * layer_count)) for depth in depths})
        if is_transformer:
            config.num_hidden_layers = self._layers[-1]  # later layers would be wasted work
        #: The size of one token, in pixels.
        self.patch_size = int(config.patch_size) if is_transformer else _CONVOLUTIONAL_PATCH_SIZE
        #: The minimum number of tokens along each axis of an input.
        self.min_patch_count = 1 if is_transformer else _MIN_CONVOLUTIONAL_SIZE // self.patch_size
        self._options = {"interpolate_pos_encoding": True} if config.model_type == "vit" else {}
        self._device, self._dtype = select_device_and_dtype(precision)
        weights = load_file(directory / WEIGHTS_FILE)
        network, loading_info = transformers.MODEL_MAPPING[type(config)].from_pretrained(
            None, config=config, state_dict=weights, dtype=self._dtype, output_loading_info=True
        )
        missing_keys = sorted(key for key in loading_info["missing_keys"] if not key.startswith("pooler."))
        if missing_keys:
            raise ValueError(f"its weights lack {missing_keys[0]}")
        self._network = network.to(self._device).eval()
        #: Whether the network runs on a GPU, where `compute_tokens` returns before it has finished.
        self.uses_gpu = self._device != "cpu"
        if precision == "int8" and not self.uses_gpu and supports_int8():
            quantise_linear_layers(self._network)

    def compute_tokens(self, pixels: FloatArray, *, class_token: bool = False) -> torch.Tensor:
        """Compute the tokens of a batch of images.

        Parameters
        ----------
        pixels : float32 array of shape (image_count, height, width, 3)
            Normalised pixels. The height and width are multiples of the patch size.
        class_token : bool, default=False
            Whether to append the image's class token to each of its tokens. A convolutional network has none.

        Returns
        -------
        float32 tensor of shape (image_count, row_count, column_count, feature_count)
            The concatenated hidden states, on the network's device.
            Each layer's part of a token has mean 0 and variance 1.
        """
        _limit_torch_threads()
        grid_shape = pixels.shape[1] // self.patch_size, pixels.shape[2] // self.patch_size
        with torch.inference_mode():
            batch = torch.from_numpy(pixels).to(self._device, self._dtype).permute(0, 3, 1, 2)
            outputs = self._network(batch, output_hidden_states=True, **self._options)
            layers = [_reshape_to_grid(outputs.hidden_states[layer].float(), grid_shape) for layer in self._layers]
            if class_token and outputs.last_hidden_state.ndim == 3:
                layers.append(outputs.last_hidden_state[:, None, :1].float().expand(-1, *grid_shape, -1))
            normalised = [functional.layer_norm(layer, layer.shape[-1:]) for layer in layers]
            return torch.cat(normalised, dim=-1)


def _reshape_to_grid(state: Any, grid_shape: tuple[int, int]) -> Any:
    """Return a hidden state with the shape (image_count, *grid_shape, channel_count)."""
    if state.ndim == 4:
        return functional.adaptive_avg_pool2d(state, grid_shape).permute(0, 2, 3, 1)
    return state[:, -grid_shape[0] * grid_shape[1] :].unflatten(1, grid_shape)  # class and register tokens come first


@lru_cache(maxsize=4)
def _load_cached_backbone(
    name: str, revision: str | None, sha256: bytes, depths: tuple[float, ...], precision: str
) -> Backbone:
    directory = find_backbone_directory(name, revision)
    actual_digest = compute_weights_digest(directory)
    if actual_digest != sha256:
        raise InputError(
            f"The model was trained with other weights of {name!r} (SHA-256 {sha256.hex()[:12]}, "
            f"not {actual_digest.hex()[:12]}); restore those weights, or train again."
        )
    config_values = read_json(directory / CONFIG_FILE)
    supported_types = TRANSFORMER_TYPES + CONVOLUTIONAL_TYPES
    model_type = config_values.get("model_type")
    if model_type not in supported_types:
        raise InputError(
            f"The backbone {name!r} has model_type={model_type!r}; choose one of {', '.join(supported_types)}."
        )
    channel_count = config_values.get("num_channels", 3)
    if channel_count != 3:
        raise InputError(f"The backbone {name!r} has num_channels={channel_count!r}; choose one that takes RGB pixels.")
    _limit_torch_threads()
    try:
        with _suppress_logging():
            return Backbone(directory, config_values, depths, precision)
    except Exception as error:  # torch, transformers and safetensors raise different exception types
        reason = str(error).partition("\n")[0][:120]
        raise InputError(
            f"The backbone {name!r} cannot be loaded ({reason}); download it again or use another."
        ) from error


def load_backbone(
    name: str, revision: str | None, sha256: bytes, depths: tuple[float, ...], precision: str
) -> Backbone:
    """Load a backbone once in each process, and verify its weights.

    Parameters
    ----------
    name : str
        A Hugging Face repository, or the absolute path of a directory.
    revision : str or None
        The repository's commit hash, as in `find_backbone_directory`.
    sha256 : bytes
        The expected digest of the weights.
    depths, precision
        As in `Backbone`.

    Returns
    -------
    Backbone
        The network, shared by all threads.

    Raises
    ------
    InputError
        If the weights have another digest, or the backbone is missing, unsupported or damaged.
    """
    with _LOAD_LOCK:
        return _load_cached_backbone(name, revision, sha256, depths, precision)
