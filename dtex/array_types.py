"""Type aliases for the arrays that pass between modules."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float32]
type DoubleArray = NDArray[np.float64]
type RealArray = NDArray[np.floating]
type IntArray = NDArray[np.int64]
type Int16Array = NDArray[np.int16]
type BoolArray = NDArray[np.bool_]
type NamedArrays = dict[str, NDArray[Any]]
