"""Converting a linear layer's inputs to 8-bit integers, and its products back."""

import numpy as np

from dtex.array_types import FloatArray
from dtex.jit.decorators import compile_kernel


@compile_kernel
def quantise_rows(rows: FloatArray, offsets: FloatArray, steps: FloatArray, integers: np.ndarray) -> None:
    """Fill `integers` so that `rows` is about ``offsets[:, None] + steps[:, None] * integers``."""
    for row in range(len(rows)):
        offset = offsets[row]
        factor = np.float32(1) / max(steps[row], np.float32(1e-30))
        for column in range(rows.shape[1]):
            integers[row, column] = np.int32((rows[row, column] - offset) * factor + np.float32(0.5))


@compile_kernel
def dequantise_products(
    products: FloatArray, offsets: FloatArray, steps: FloatArray, weight_sums: FloatArray, bias: FloatArray
) -> None:
    """Convert, in place, the products of the weights and the result of `quantise_rows` to the layer's output."""
    for row in range(len(products)):
        offset = offsets[row]
        step = steps[row]
        for column in range(products.shape[1]):
            products[row, column] = step * products[row, column] + offset * weight_sums[column] + bias[column]
