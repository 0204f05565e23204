"""Labels are stored as text. These functions convert them from and to the type that Python callers give."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dtex.errors import InputError

_LABEL_TYPES = frozendict(b="bool", i="int", u="int", f="float")


def _parse_boolean(text: str) -> bool:
    return {"true": True, "false": False}[text.casefold()]


_PARSERS: frozendict[str, Callable[[str], Any]] = frozendict(str=str, int=int, float=float, bool=_parse_boolean)


def infer_label_type(labels: Sequence[Any]) -> str:
    """Return "str", "int", "float" or "bool". Raise InputError for continuous values, bytes and sequences."""
    for label in labels:
        if isinstance(label, bytes):
            raise InputError(f"y must hold text or numbers, not bytes; got the label {label!r}. Decode the labels.")
        if isinstance(label, list | tuple | set | dict) or getattr(label, "ndim", 0) > 0:
            raise InputError(f"y must have one label for each image; got the label {label!r}.")
    values = np.array(labels)
    label_type = _LABEL_TYPES.get(values.dtype.kind, "str")
    if label_type == "float":
        continuous = values[~np.isfinite(values) | (values != np.rint(values))]
        if len(continuous):
            raise InputError(f"y must hold class labels, not continuous values; got {float(continuous[0])!r}.")
    return label_type


def format_label(label: Any, label_type: str) -> str:
    """Return a label as a model of `label_type` stores it. Raise InputError if it is not of that type."""
    try:
        return str(_PARSERS[label_type](str(label)))
    except ValueError, KeyError:
        raise InputError(
            f"The model's labels are of type {label_type}; got the label {label!r}. "
            "Give a label of that type, or train again with text labels."
        ) from None


def parse_labels(texts: Sequence[str], label_type: str) -> list[Any]:
    """Return stored labels as values of `label_type`."""
    return [_PARSERS[label_type](text) for text in texts]
