import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from dtex.model import memory_limit
from dtex.model.lru_cache import LruCache

UNLIMITED_V1 = 9223372036854771712


@pytest.fixture
def write_cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(memory_limit, "CGROUP_MEMBERSHIP_FILE", tmp_path / "cgroup")
    monkeypatch.setattr(memory_limit, "CGROUP_DIRECTORY", tmp_path)
    monkeypatch.delitem(memory_limit.sys.modules, "distributed.worker", raising=False)

    def write_files(membership, limits):
        (tmp_path / "cgroup").write_text(membership)
        for name, limit in limits.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{limit}\n")

    return write_files


@pytest.fixture
def cache(write_cgroups):
    """A cache with a budget of 1500 bytes."""
    write_cgroups("0::/\n", {"memory.max": 10_000})
    return LruCache()


def is_cache_hit(cache, key, byte_count):
    value = object()
    return cache.get(key, lambda: value, lambda _: byte_count) is not value


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/\n", {"memory.max": 5000}),
        ("0::/\n", {"memory.max": "max", "memory.high": 5000}),
        ("0::/job/step\n", {"job/memory.max": 5000, "job/step/memory.max": "max", "other/memory.max": 1}),
        ("4:memory:/docker/abc\n3:cpu:/\n", {"memory/memory.limit_in_bytes": 5000}),
        (
            "4:memory:/job\n0::/\n",
            {"memory/memory.limit_in_bytes": UNLIMITED_V1, "memory/job/memory.limit_in_bytes": 5000},
        ),
    ],
    ids=["v2 container", "v2 high", "v2 ancestor", "v1 container", "v1 nested"],
)
def test_memory_limit_is_lowest_cgroup_limit(write_cgroups, membership, limits):
    write_cgroups(membership, limits)
    assert memory_limit.get_memory_limit() == 5000


def test_memory_limit_defaults_to_physical_memory(write_cgroups):
    assert memory_limit.get_memory_limit() == psutil.virtual_memory().total
    write_cgroups("4:memory:/\n0::/\n", {"memory/memory.limit_in_bytes": UNLIMITED_V1, "memory.max": "max"})
    assert memory_limit.get_memory_limit() == psutil.virtual_memory().total


def test_least_recently_used_entry_is_evicted(cache):
    hits = [is_cache_hit(cache, key, 600) for key in "abacab"]
    assert hits == [False, False, True, False, True, False]


def test_value_larger_than_budget_is_cached(cache):
    assert [is_cache_hit(cache, "large", 10**9) for _ in range(2)] == [False, True]
    cache.clear_entries()
    assert not is_cache_hit(cache, "large", 10**9)


def test_entry_count_is_limited(cache):
    for key in range(1025):
        is_cache_hit(cache, key, 0)
    assert is_cache_hit(cache, 1, 0)
    assert not is_cache_hit(cache, 0, 0)


def test_nested_get_does_not_deadlock(cache):
    assert cache.get("outer", lambda: cache.get("inner", lambda: "a", len) + "b", len) == "ab"
    assert is_cache_hit(cache, "inner", 1)


def test_concurrent_gets_create_value_once(cache):
    barrier = threading.Barrier(2)

    def create_value():
        # Only a second call of create_value can pass the barrier.
        with pytest.raises(threading.BrokenBarrierError):
            barrier.wait(0.2)
        return object()

    with ThreadPoolExecutor(2) as executor:
        first, second = executor.map(lambda _: cache.get("key", create_value, lambda _: 1), range(2))
    assert first is second
