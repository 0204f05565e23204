"""Searching every shard of the memory bank, and merging the shards' nearest neighbours."""

from functools import partial

from dask.bag import Bag

from dtex.array_types import IntArray
from dtex.execution.runner import Runner
from dtex.model.memory_bank import load_shard
from dtex.model.reader import Model
from dtex.neighbours.search import merge_neighbours
from dtex.pipeline.queries import QueryBlock

#: For each view, the packed keys of each query's neighbours, of shape (query_count, neighbour_count).
type Neighbours = dict[str, IntArray]


def search_shards(runner: Runner, model: Model, blocks: Bag, *, is_exact: bool = False) -> Bag:
    """Return the bag of `Neighbours` for a bag of `QueryBlock`. With `is_exact`, no index approximates."""
    by_shard = []
    for shard_index in range(len(model.manifest.shards)):
        with runner.pin_to_shard(model, shard_index):
            by_shard.append(runner.map_bags(partial(search_shard, shard_index, is_exact=is_exact), blocks))
    return runner.reduce_bags(_merge_shards, by_shard)


def search_shard(shard_index: int, block: QueryBlock | None, *, is_exact: bool = False) -> Neighbours:
    """Return the block's neighbours in one shard. None stands for a block whose scores are all cached."""
    if block is None:
        return {}
    neighbours = {}
    for name, request in block.requests.items():
        shard = load_shard(block.model, name, shard_index)
        index = shard.create_exact_index() if is_exact else shard.index
        neighbours[name] = index.search(request)
    return neighbours


def _merge_shards(parts: list[Neighbours]) -> Neighbours:
    return {name: merge_neighbours([part[name] for part in parts]) for name in parts[0]}
