"""Keeping each batch's fused scores, so that a long job resumes without storing its images' features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from dtex.execution.batches import Batch
from dtex.model.manifest import Manifest
from dtex.pipeline.extraction import SampleInfo
from dtex.pipeline.reading import SampleReader, SampleShapes
from dtex.pipeline.scoring import FusedScores
from dtex.storage.feature_cache import FeatureCache, compute_cache_key
from dtex.storage.source_digest import compute_source_digest


class ScoreLookup(NamedTuple):
    """What the cache has for one batch.

    Attributes
    ----------
    key : str
    cached : FusedScores or None
        The entry, with all the batch's selected samples.
    pending_indices : list of int
        The selected samples that must be scored, numbered from 0.
    """

    key: str
    cached: FusedScores | None
    pending_indices: list[int]

    def select_pending(self, batch: Batch) -> Batch:
        """Return `batch` with only the pending samples selected."""
        return replace(batch, selected_indices=tuple(batch.selected_indices[index] for index in self.pending_indices))


@dataclass(frozen=True)
class ScoreCache:
    """One model's entries in the feature cache. A key covers the model, dtex's source and the images' content."""

    feature_cache: FeatureCache
    model_key: str

    @classmethod
    def from_manifest(cls, feature_cache: FeatureCache, manifest: Manifest) -> Self:
        """Create the cache of the model that has this manifest."""
        return cls(feature_cache, compute_cache_key("scores", compute_source_digest(), manifest.model_dump_json()))

    def find_scores(self, reader: SampleReader, batch: Batch, max_area: int | None) -> ScoreLookup:
        """Hash the batch's images, and read its entry. A sample with an error is pending, as that may not recur."""
        identities = [reader.get_cache_identity(sample) for sample in batch.selected_samples]
        key = compute_cache_key(self.model_key, max_area, identities)
        entry = self.feature_cache.get(key)
        if entry is None:
            return ScoreLookup(key, None, list(range(len(identities))))
        table, info_fields = entry
        cached = FusedScores([_parse_info(fields) for fields in info_fields], table[:, 1:], table[:, 0])
        return ScoreLookup(key, cached, [index for index, info in enumerate(cached.infos) if info.error_message])

    def merge_scores(self, lookups: Sequence[ScoreLookup], pending_scores: FusedScores | None) -> FusedScores:
        """Return the scores of the lookups' batches, given those of their pending samples, and write what is new."""
        parts = []
        start = 0
        for lookup in lookups:
            stop = start + len(lookup.pending_indices)
            scores = lookup.cached
            if pending_scores and start < stop:
                scores = _replace_pending(lookup, pending_scores.select_samples(range(start, stop)))
                if lookup.cached is None or scores.infos != lookup.cached.infos:
                    table = np.column_stack([scores.in_distribution_scores, scores.values])
                    self.feature_cache.put(lookup.key, table, scores.infos)
            assert scores is not None
            parts.append(scores)
            start = stop
        return FusedScores.from_parts(parts)


def _parse_info(fields: list[Any]) -> SampleInfo:
    info = SampleInfo(*fields)
    if info.oversized_shape is None:
        return info
    shapes = [(height, width) for height, width in info.oversized_shape]  # JSON has only lists
    return info._replace(oversized_shape=SampleShapes(*shapes))


def _replace_pending(lookup: ScoreLookup, pending_scores: FusedScores) -> FusedScores:
    if lookup.cached is None:
        return pending_scores
    sample_count = len(lookup.cached.infos)
    indices = np.arange(sample_count)
    indices[lookup.pending_indices] = sample_count + np.arange(len(lookup.pending_indices))
    return FusedScores.from_parts([lookup.cached, pending_scores]).select_samples(indices.tolist())
