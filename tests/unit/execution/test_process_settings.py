import contextlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import pytest
import sklearn.neighbors  # noqa: F401  (loads an OpenMP runtime)
import threadpoolctl

from dtex.execution.process_settings import limit_library_threads

HOST_THREAD_COUNT = 3


def get_thread_counts():
    counts = {library["filepath"]: library["num_threads"] for library in threadpoolctl.threadpool_info()}
    return counts | {"opencv": cv2.getNumThreads()}


def is_single_threaded():
    return set(get_thread_counts().values()) == {1}


@pytest.fixture
def host_counts():
    """Yield the thread counts of a host whose main thread has set them, and so controls OpenBLAS in threadpoolctl."""
    original_opencv_count = cv2.getNumThreads()
    cv2.setNumThreads(HOST_THREAD_COUNT)
    with threadpoolctl.threadpool_limits(HOST_THREAD_COUNT):
        yield get_thread_counts()
    cv2.setNumThreads(original_opencv_count)


def test_nested_contexts_restore_counts_at_outermost_exit(host_counts):
    assert not is_single_threaded()
    with limit_library_threads():
        with limit_library_threads():
            assert is_single_threaded()
        assert is_single_threaded()
    assert get_thread_counts() == host_counts


def test_exception_restores_counts(host_counts):
    with pytest.raises(KeyError), limit_library_threads():
        raise KeyError
    assert get_thread_counts() == host_counts


def test_overlapping_contexts_restore_counts_at_last_exit(host_counts):
    first_stack = contextlib.ExitStack()
    second_stack = contextlib.ExitStack()
    with ThreadPoolExecutor(1) as first_thread, ThreadPoolExecutor(1) as second_thread:
        threads = (first_thread, second_thread)
        expected = [thread.submit(get_thread_counts).result() for thread in threads]
        first_thread.submit(first_stack.enter_context, limit_library_threads()).result()
        is_limited_by_first = first_thread.submit(is_single_threaded).result()
        second_thread.submit(second_stack.enter_context, limit_library_threads()).result()
        first_thread.submit(first_stack.close).result()
        is_limited_by_second = second_thread.submit(is_single_threaded).result()
        second_thread.submit(second_stack.close).result()
        assert [thread.submit(get_thread_counts).result() for thread in threads] == expected
    assert is_limited_by_first
    assert is_limited_by_second
    assert get_thread_counts() == host_counts


def test_concurrent_contexts_are_single_threaded(host_counts):
    def check_limit(_):
        with limit_library_threads():
            return is_single_threaded()

    with ThreadPoolExecutor(4) as executor:
        assert all(executor.map(check_limit, range(100)))
    assert get_thread_counts() == host_counts


def test_host_can_set_counts_after_context_in_other_thread(host_counts):
    def run_empty_context():
        with limit_library_threads():
            pass

    with ThreadPoolExecutor(1) as executor:
        executor.submit(run_empty_context).result()
        with threadpoolctl.threadpool_limits(1):
            assert {library["num_threads"] for library in threadpoolctl.threadpool_info()} == {1}


def test_only_configure_process_silences_opencv():
    script = """
import cv2
log = cv2.utils.logging
log.setLogLevel(log.LOG_LEVEL_WARNING)
from dtex.execution.process_settings import configure_process, limit_library_threads
with limit_library_threads():
    assert log.getLogLevel() == log.LOG_LEVEL_WARNING
configure_process()
assert log.getLogLevel() == log.LOG_LEVEL_SILENT
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120, check=False)
    assert result.returncode == 0, result.stderr
