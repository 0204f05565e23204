import os
import pickle
import subprocess
import sys
import textwrap
import time

import pytest

import dtex
from dtex.cli import main
from dtex.io.directory import Directory
from dtex.storage import scratch
from dtex.storage.feature_cache import FeatureCache

DAY_SECONDS = 24 * 3600
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork")


def create_scratch_directory(cache, monkeypatch, *, idle_days, hostname=None, pid=None):
    with monkeypatch.context() as patch:
        if hostname:
            patch.setattr("socket.gethostname", lambda: hostname)
        if pid:
            patch.setattr(os, "getpid", lambda: pid)
        directory = cache.get_scratch_directory()
    directory.write("model", b"1")
    os.utime(directory.url, (time.time() - idle_days * DAY_SECONDS,) * 2)
    return directory


@pytest.mark.parametrize("operation", ["clear", "trim"])
@pytest.mark.parametrize(
    ("owner", "idle_days", "is_retained"),
    [
        ({}, 400, True),
        ({"pid": 999_999_999}, 1, True),
        ({"pid": 999_999_999}, 8, False),
        ({"hostname": "other-host"}, 8, True),
        ({"hostname": "other-host"}, 31, False),
    ],
)
def test_only_abandoned_scratch_is_reclaimed(tmp_path, monkeypatch, operation, owner, idle_days, is_retained):
    cache = FeatureCache(Directory.from_location(tmp_path), is_default=True)
    directory = create_scratch_directory(cache, monkeypatch, idle_days=idle_days, **owner)
    if operation == "clear":
        assert main(["cache", "--clear", "--store", str(tmp_path)]) == 0
    else:
        cache.trim_entries(max_bytes=0)
    assert os.path.exists(directory.url) == is_retained


def test_renewal_restarts_idle_timeout(tmp_path, monkeypatch):
    directory = create_scratch_directory(
        FeatureCache.from_location(tmp_path), monkeypatch, idle_days=31, hostname="other-host"
    )
    lease = scratch.ScratchLease(directory)
    assert scratch.is_abandoned(directory)
    lease.reset_idle_timeout()
    assert not scratch.is_abandoned(directory)
    lease.release_directory()


def test_scratch_at_url_expires_by_newest_file(tmp_path, monkeypatch):
    cache = FeatureCache.from_location(f"memory://{tmp_path}")
    cache.scratch.write("unknown-owner/model", b"1")
    cache.clear_entries()
    assert cache.scratch.list_names() == ["unknown-owner"]
    later = time.time() + 8 * DAY_SECONDS
    monkeypatch.setattr(time, "time", lambda: later)
    cache.clear_entries()
    assert cache.scratch.list_names() == []


def run_script(script, tmp_path):
    """Run `script` until it and its forks exit. Return its output and what remains in its temporary directory."""
    (tmp_path / "tmp").mkdir()
    command = [sys.executable, "-c", textwrap.dedent(script)]
    environment = os.environ | {"TMPDIR": str(tmp_path / "tmp")}
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=tmp_path, env=environment)
    assert result.returncode == 0, result.stderr
    return result.stdout.split(), os.listdir(tmp_path / "tmp")


@needs_fork
def test_fork_keeps_unpickled_model_after_parent_exits(model_directory, tmp_path):
    (tmp_path / "model.pickle").write_bytes(pickle.dumps(dtex.TextureClassifier.load(model_directory)))
    script = """
        import os, pathlib, pickle, sys
        classifier = pickle.loads(pathlib.Path("model.pickle").read_bytes())
        reader, writer = os.pipe()
        if os.fork():
            sys.exit()
        os.close(writer)
        os.read(reader, 1)  # returns once the parent has exited
        classifier.save("saved")
        print("saved")
    """
    assert run_script(script, tmp_path) == (["saved"], [])


@needs_fork
def test_directory_released_under_multiprocessing_child_is_deleted_at_exit(tmp_path):
    script = """
        import multiprocessing, os
        from dtex.storage.scratch import ScratchLease, create_temporary_directory

        def run_child():
            is_released.wait()
            ScratchLease(create_temporary_directory())
            print(os.path.isdir(lease.directory.url))

        context = multiprocessing.get_context("fork")
        is_released = context.Event()
        lease = ScratchLease(create_temporary_directory())
        context.Process(target=run_child).start()
        lease.release_directory()
        is_released.set()
    """
    assert run_script(script, tmp_path) == (["True"], [])
