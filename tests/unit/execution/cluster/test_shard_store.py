from unittest.mock import Mock

import numpy as np

from dtex.execution.cluster.shard_store import ShardStore


def create_reader(value):
    return Mock(return_value={"vectors": np.full(10_000, value, np.uint8)})


def list_files(directory):
    return list(directory.glob("*/*"))


def test_stored_shard_is_mapped_and_not_read_again(tmp_path):
    store = ShardStore(tmp_path, 25_000)
    read_shard = create_reader(7)
    store.load_shard("a", read_shard)
    vectors = store.load_shard("a", read_shard)["vectors"]
    assert (read_shard.call_count, vectors.flags.owndata, vectors.flags.writeable) == (1, False, True)
    np.testing.assert_array_equal(vectors, read_shard()["vectors"])


def test_evicted_or_deleted_shard_is_read_again(tmp_path):
    store = ShardStore(tmp_path, 25_000)
    readers = [create_reader(index) for index in range(3)]
    for index in (0, 1, 0, 2, 0, 1):
        assert store.load_shard(index, readers[index])["vectors"][0] == index
    assert [reader.call_count for reader in readers] == [1, 2, 1]
    assert len(list_files(tmp_path)) == 2
    for path in list_files(tmp_path):
        path.unlink()
    assert store.load_shard(0, readers[0])["vectors"][0] == 0


def test_shard_over_capacity_is_returned_and_not_stored(tmp_path):
    assert ShardStore(tmp_path, 100).load_shard("a", create_reader(7))["vectors"][0] == 7
    assert list_files(tmp_path) == []
