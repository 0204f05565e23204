"""Exact and approximate nearest-neighbour search in one shard of a memory bank. Depends only on arrays."""
