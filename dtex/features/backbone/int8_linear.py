"""Linear layers that multiply in 8-bit integers on an x86 processor. Importing this module imports torch."""

from typing import Any

import numpy as np
import torch

from dtex.features.backbone.int8_kernels import dequantise_products, quantise_rows

# Without VNNI, the processor adds two products in 16 bits and saturates. 2 * 255 * 64 fits, so every sum is exact.
_MAX_WEIGHT = 64
_MAX_INPUT = 255
_UNSCALED = (1.0, 0)  # a scale and a zero point
_NO_ACTIVATION: tuple[Any, ...] = ("none", [], "")


def supports_int8() -> bool:
    """Return whether oneDNN has fast integer products on this processor."""
    return torch.backends.mkldnn.is_available() and bool(torch.cpu.get_capabilities().get("avx2"))


class Int8Linear(torch.nn.Module):
    """An approximation of `linear`. Each token is quantised on its own range, so no token affects another."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        weight = linear.weight.detach()
        self._weight_scales = weight.abs().amax(dim=1).clamp(min=torch.finfo().tiny) / _MAX_WEIGHT
        integers = (weight / self._weight_scales[:, None]).round()
        self._packed_weight = torch.ops.onednn.qlinear_prepack(integers.to(torch.int8), None)
        self._zero_points = torch.zeros(len(weight), dtype=torch.int64)
        self._weight_sums = (integers.sum(dim=1) * self._weight_scales).numpy()
        self._bias = np.zeros(len(weight), np.float32) if linear.bias is None else linear.bias.detach().numpy().copy()

    def forward(self, tokens: Any) -> Any:
        """Apply the layer to the last axis of a float32 tensor."""
        rows = tokens.reshape(-1, tokens.shape[-1]).contiguous()
        offsets = rows.amin(dim=1).numpy()
        steps = (rows.amax(dim=1).numpy() - offsets) / _MAX_INPUT
        integers = torch.empty(rows.shape, dtype=torch.uint8)
        quantise_rows(rows.numpy(), offsets, steps, integers.numpy())
        # The operator takes one scale and zero point for a whole tensor, so the tokens' own are applied afterwards.
        weight = (self._packed_weight, self._weight_scales, self._zero_points)
        products = torch.ops.onednn.qlinear_pointwise(
            integers, *_UNSCALED, *weight, None, *_UNSCALED, torch.float32, *_NO_ACTIVATION
        )
        dequantise_products(products.numpy(), offsets, steps, self._weight_sums, self._bias)
        return products.unflatten(0, tokens.shape[:-1])


def quantise_linear_layers(network: torch.nn.Module) -> None:
    """Replace each linear layer of `network` with an `Int8Linear`."""
    for name, module in list(network.named_modules()):
        if isinstance(module, torch.nn.Linear):
            network.set_submodule(name, Int8Linear(module))
