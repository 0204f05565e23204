from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from dtex.execution.cluster.shard_placement import assign_slots

WORKER_SETS = st.sets(st.sampled_from("abcdefgh"), min_size=1)


@given(st.integers(1, 20), st.lists(WORKER_SETS, min_size=1, max_size=4))
def test_every_shard_and_worker_has_even_part(shard_count, worker_sets):
    owners = []
    for addresses in worker_sets:
        owners = assign_slots(owners, shard_count, addresses)
        counts = Counter(owners)
        assert (len(owners), counts.keys()) == (max(shard_count, len(addresses)), addresses)
        assert max(counts.values()) - min(counts.values()) <= 1
        assert assign_slots(owners, shard_count, addresses) == owners


@given(st.integers(9, 40), WORKER_SETS)
def test_only_shards_of_lost_or_new_worker_move(shard_count, addresses):
    owners = assign_slots([], shard_count, addresses | {"z"})
    after_loss = assign_slots(owners, shard_count, addresses)
    assert {old for old, new in zip(owners, after_loss, strict=True) if old != new} == {"z"}
    after_join = assign_slots(after_loss, shard_count, addresses | {"y"})
    assert {new for old, new in zip(after_loss, after_join, strict=True) if old != new} == {"y"}


def test_no_worker_gives_no_slot():
    assert assign_slots(["a", "b"], 2, []) == []
