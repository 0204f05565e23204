import logging
import os
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import dtex
from dtex.errors import InputError
from dtex.io.directory import Directory
from dtex.storage import source_digest
from dtex.storage.feature_cache import FeatureCache, compute_cache_key

ARRAYS = npst.arrays(
    st.sampled_from([np.float16, np.float32, np.int16, np.int64, np.uint8]),
    npst.array_shapes(min_dims=1, max_dims=3, min_side=0, max_side=4),
)
METADATA = st.lists(st.none() | st.booleans() | st.text(max_size=5) | st.floats(allow_nan=False, allow_infinity=False))
KEYS = st.sampled_from("abc")
OPERATIONS = st.one_of(
    st.tuples(st.just("put"), KEYS),
    st.tuples(st.sampled_from(["delete", "truncate", "flip", "overwrite"]), KEYS, st.integers(0, 10**6), KEYS),
)


def list_files(directory):
    return sorted(path for path in directory.rglob("*") if path.is_file())


def corrupt_entry(action, entry_root, key, offset, other_key):
    files = list_files(entry_root / key)
    if not files:
        return
    file = files[offset % len(files)]
    content = bytearray(file.read_bytes())
    if action == "delete" or not content:
        file.unlink()
    elif action == "overwrite":
        for source in list_files(entry_root / other_key):
            destination = entry_root / key / source.relative_to(entry_root / other_key)
            if destination.is_file():
                destination.write_bytes(source.read_bytes())
    elif action == "truncate":
        file.write_bytes(content[: offset % len(content)])
    else:
        content[offset % len(content)] ^= 1 << offset % 8
        file.write_bytes(content)


def assert_entry_equal(entry, expected_array, expected_metadata):
    array, metadata = entry
    assert array.dtype == expected_array.dtype
    assert array.shape == expected_array.shape
    assert array.tobytes() == expected_array.tobytes()
    assert metadata == expected_metadata


@given(ARRAYS, METADATA)
def test_entry_round_trip_is_bit_exact(array, metadata):
    with tempfile.TemporaryDirectory() as directory:
        cache = FeatureCache.from_location(directory)
        cache.put("key", array.T, metadata)
        assert_entry_equal(cache.get("key"), array.T, metadata)


@given(st.fixed_dictionaries({key: st.tuples(ARRAYS, METADATA) for key in "abc"}), st.lists(OPERATIONS, max_size=10))
def test_corrupted_entry_is_correct_or_missing_until_rewritten(expected_entries, operations):
    with tempfile.TemporaryDirectory() as directory:
        cache = FeatureCache.from_location(directory)
        corrupted_keys = set()
        for key, expected in expected_entries.items():
            cache.put(key, *expected)
        for action, modified_key, *arguments in operations:
            if action == "put":
                cache.put(modified_key, *expected_entries[modified_key])
                corrupted_keys.discard(modified_key)
            else:
                corrupt_entry(action, Path(directory, "dtex-rows"), modified_key, *arguments)
                corrupted_keys.add(modified_key)
            for key, expected in expected_entries.items():
                entry = cache.get(key)
                if entry is None:
                    assert key in corrupted_keys
                else:
                    assert_entry_equal(entry, *expected)


def test_damaged_entry_is_logged_and_miss_is_not(tmp_path, caplog):
    cache = FeatureCache.from_location(tmp_path)
    cache.put("damaged", np.ones(3))
    chunk_path = tmp_path / "dtex-rows/damaged/c/0"
    chunk_path.write_bytes(b"")
    with caplog.at_level(logging.INFO, "dtex.storage.feature_cache"):
        assert cache.get("absent") is None
        assert cache.get("damaged") is None
    [message] = caplog.messages
    assert f"{chunk_path} is truncated" in message


def test_distinct_inputs_have_distinct_keys():
    input_tuples = [("a", "b"), ("ab",), (["a", "b"],), ("a", 1), ("a", "1"), ("a", 1.0), ("a", None)]
    assert len({compute_cache_key(*inputs) for inputs in input_tuples}) == len(input_tuples)


@pytest.fixture
def package_copy(tmp_path, monkeypatch):
    """Yield a copy of dtex's source, from which the digests are computed."""
    ignore_caches = shutil.ignore_patterns("__pycache__")
    directory = shutil.copytree(Path(dtex.__file__).parent, tmp_path / "dtex", ignore=ignore_caches)
    monkeypatch.setattr(source_digest, "_PACKAGE_DIRECTORY", directory)
    source_digest.compute_source_digest.cache_clear()
    yield directory
    source_digest.compute_source_digest.cache_clear()


@pytest.mark.parametrize(
    ("relative_path", "changes_key"),
    [
        ("features/sift/dense.py", True),
        ("images/codecs/tiff.py", True),
        ("jit/simd.py", True),
        ("pipeline/extraction.py", True),
        ("tasks/training/extractors.py", True),
        ("cli/__init__.py", False),
        ("model/writer.py", False),
        ("pipeline/search.py", False),
        ("tasks/training/train.py", False),
    ],
)
def test_key_depends_only_on_feature_source(package_copy, relative_path, changes_key):
    original_key = compute_cache_key("input")
    original_build_digest = source_digest.compute_source_digest()
    path = package_copy / relative_path
    path.write_bytes(path.read_bytes() + b"EDITED = True\n")
    source_digest.compute_source_digest.cache_clear()
    assert (compute_cache_key("input") != original_key) == changes_key
    assert source_digest.compute_source_digest() != original_build_digest


def test_missing_feature_source_raises(package_copy):
    (package_copy / "pipeline/extraction.py").unlink()
    with pytest.raises(FileNotFoundError):
        compute_cache_key("input")


@pytest.mark.parametrize("library", ["cv2", "imagecodecs", "numba", "numpy", "scipy", "tifffile"])
def test_key_depends_on_library_version(monkeypatch, library):
    original_key = compute_cache_key("input")
    monkeypatch.setattr(f"{library}.__version__", "0.0.1")
    assert compute_cache_key("input") != original_key


def test_concurrent_put_and_get_of_one_entry(tmp_path):
    cache = FeatureCache.from_location(tmp_path)
    array = np.arange(50_000.0)

    def check_round_trip(_):
        cache.put("key", array)
        return np.array_equal(cache.get("key")[0], array)

    with ThreadPoolExecutor(4) as executor:
        assert all(executor.map(check_round_trip, range(40)))


@pytest.mark.parametrize(("is_default", "expected_keys"), [(True, "d"), (False, "abcd")])
def test_trim_evicts_oldest_default_entries_and_keeps_active_scratch(tmp_path, is_default, expected_keys):
    cache = FeatureCache(Directory.from_location(tmp_path), is_default)
    active_scratch = cache.get_scratch_directory()
    active_scratch.write("model", bytes(10_000))
    os.utime(active_scratch.url, (time.time() - 3600,) * 2)
    for age_minutes, key in enumerate("dcba"):
        cache.put(key, np.zeros(10_000, np.uint8))
        os.utime(tmp_path / "dtex-rows" / key, (time.time() - 60 * age_minutes,) * 2)
    cache.trim_entries(max_bytes=25_000)
    assert sorted(os.listdir(tmp_path / "dtex-rows")) == list(expected_keys)
    assert active_scratch.list_names() == ["model"]


def test_file_location_is_rejected(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="is a file; give a directory"):
        FeatureCache.from_location(tmp_path / "file")
    with pytest.raises(InputError, match=r"Cannot write .*check the location"):
        FeatureCache.from_location(tmp_path / "file/cache").put("key", np.ones(1))
