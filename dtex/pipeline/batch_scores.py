"""The graph from batches of images to their fused class scores."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from dask.bag import Bag

from dtex.execution.batches import Batch
from dtex.execution.runner import Runner
from dtex.model.reader import Model
from dtex.pipeline.queries import Queries, QueryBlock, build_query_block, compute_block_size, extract_queries
from dtex.pipeline.reading import create_model_reader
from dtex.pipeline.score_cache import ScoreCache, ScoreLookup
from dtex.pipeline.scoring import FusedScores, fuse_views, score_block
from dtex.pipeline.search import Neighbours, search_shard, search_shards
from dtex.storage.feature_cache import FeatureCache


class ScoringJob(NamedTuple):
    """How batches are scored.

    Attributes
    ----------
    model : Model
    cache : FeatureCache, ScoreCache or None
        Where the batches' features or their scores are kept.
    max_area : int or None
        A larger sample is skipped, to be classified in tiles.
    """

    model: Model
    cache: FeatureCache | ScoreCache | None
    max_area: int | None = None


class _Extraction(NamedTuple):
    """One batch's queries, or None if the cache has all its scores."""

    queries: Queries | None
    lookup: ScoreLookup | None = None


def score_batches(
    runner: Runner, job: ScoringJob, batches: Sequence[Batch], convert: Callable[[FusedScores], Any] | None = None
) -> Bag:
    """Return the bag of `FusedScores` of consecutive batches, each passed through `convert` if that is given."""
    model = job.model
    if len(model.manifest.shards) == 1:  # no query has to go to another worker
        return runner.map_batches(partial(_score_batch, job, convert), batches)

    # Decode each batch, extract and sparse-code its local features, pool them and project them.
    extractions = runner.map_batches(partial(_extract_batch, job), batches)
    # Send blocks of queries to every shard of the memory bank, and merge the nearest neighbours.
    block_size = compute_block_size(model, max(len(batch.selected_indices) for batch in batches))
    blocks = runner.group_elements(partial(_build_block, model), extractions, block_size)
    neighbours = search_shards(runner, model, blocks)
    # Reconstruct each query from its neighbours (LC-CRC), and fuse the views' class scores.
    lookups = runner.group_elements(_list_lookups, extractions, block_size)
    return runner.map_bags(partial(_score_queries, job.cache, convert), lookups, blocks, neighbours)


def _score_batch(job: ScoringJob, convert: Callable[[FusedScores], Any] | None, batch: Batch) -> Any:
    extractions = [_extract_batch(job, batch)]
    block = _build_block(job.model, extractions)
    return _score_queries(job.cache, convert, _list_lookups(extractions), block, search_shard(0, block))


def _extract_batch(job: ScoringJob, batch: Batch) -> _Extraction:
    model, cache, max_area = job
    if not isinstance(cache, ScoreCache):
        return _Extraction(extract_queries(model, cache, max_area, batch))
    reader = create_model_reader(model.manifest)  # shared, so that the features are of the content that was hashed
    lookup = cache.find_scores(reader, batch, max_area)
    if not lookup.pending_indices:
        return _Extraction(None, lookup)
    return _Extraction(extract_queries(model, None, max_area, lookup.select_pending(batch), reader), lookup)


def _build_block(model: Model, extractions: list[_Extraction]) -> QueryBlock | None:
    parts = [extraction.queries for extraction in extractions if extraction.queries]
    return build_query_block(model, parts) if parts else None


def _list_lookups(extractions: list[_Extraction]) -> list[ScoreLookup]:
    return [extraction.lookup for extraction in extractions if extraction.lookup]


def _score_queries(
    cache: FeatureCache | ScoreCache | None,
    convert: Callable[[FusedScores], Any] | None,
    lookups: list[ScoreLookup],
    block: QueryBlock | None,
    neighbours: Neighbours,
) -> Any:
    scores = fuse_views(block.model.manifest, score_block(block, neighbours)) if block else None
    if isinstance(cache, ScoreCache):
        scores = cache.merge_scores(lookups, scores)
    assert scores is not None
    return convert(scores) if convert else scores
