"""The identity of a sample, and the integer ids by which the page refers to samples."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

from dtex.datasets.samples import Sample
from dtex.images.geometry import Box
from dtex.io import paths

type SampleKey = tuple[str, Box | None]


def compute_sample_keys(samples: Iterable[Sample]) -> list[SampleKey]:
    """Return each sample's real path, or its URL without credentials, and its box. Training compares the same."""
    resolve_directory = cache(os.path.realpath)

    def resolve_path(path: str) -> str:
        if paths.is_url(path) or "\0" in path:
            return paths.redact_url(path)
        if os.path.islink(path):
            return os.path.realpath(path)
        directory, name = os.path.split(path)
        return os.path.join(resolve_directory(directory), name)

    return [(resolve_path(sample.path), sample.box) for sample in samples]


class Catalogue:
    """Distinct samples. A sample's id is its index, and never changes.

    Parameters
    ----------
    images : sequence of Sample
        The images to label.
    examples : sequence of Sample
        Labelled samples from elsewhere, which are learned from but never suggested or predicted.

    Attributes
    ----------
    samples : list of Sample
        Without labels. The distinct `images` come first.
    keys : list of SampleKey
    ids : dict of SampleKey to int
    input_ids : list of int
        The id of each of `images`.
    image_count : int
        The number of distinct `images`.
    """

    def __init__(self, images: Sequence[Sample], examples: Sequence[Sample]) -> None:
        self.samples: list[Sample] = []
        self.ids: dict[SampleKey, int] = {}
        self.input_ids = self._add_samples(images)
        self.image_count = len(self.samples)
        self._add_samples(examples)
        self.keys = list(self.ids)

    def _add_samples(self, samples: Sequence[Sample]) -> list[int]:
        keys = compute_sample_keys(samples)
        for key, sample in zip(keys, samples, strict=True):
            if key not in self.ids:
                self.ids[key] = len(self.samples)
                self.samples.append(replace(sample, label=None))
        return [self.ids[key] for key in keys]
