"""Choosing among a model's training samples."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from dtex.model.memory_bank import get_shard_records
from dtex.model.reader import Model
from dtex.model.records import Record


def list_records(model: Model) -> list[Record]:
    """Return the record of each training sample, across the shards."""
    return [*get_shard_records(model, index) for index in range(len(model.manifest.shards))]


def count_inferred(model: Model) -> Counter[str]:
    """Return the number of training samples in each class whose label self-training chose."""
    return Counter(record.label for record in list_records(model) if record.is_inferred)


def draw_balanced_indices(labels: Sequence[Any], count: int, seed: int) -> list[int]:
    """Return up to `count` random indices, ascending, taken from the classes in round-robin order."""
    order = np.random.default_rng(seed).permutation(len(labels))
    drawn_counts: Counter[Any] = Counter()
    rounds = []
    for index in order:
        drawn_counts[labels[index]] += 1
        rounds.append(drawn_counts[labels[index]])
    return sorted(order[np.argsort(rounds, kind="stable")[:count]].tolist())


def find_multi_group_indices(records: Sequence[Record]) -> list[int]:
    """Return the samples with a given label that another group was given too, so that it remains without theirs."""
    given_records = {index: record for index, record in enumerate(records) if not record.is_inferred}
    groups = defaultdict(set)
    for record in given_records.values():
        groups[record.label].add(record.group)
    return [index for index, record in given_records.items() if len(groups[record.label]) > 1]
