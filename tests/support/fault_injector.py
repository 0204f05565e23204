"""A Dask preload that injects faults into workers. A test enables one by creating a file in $TRIGGER_DIRECTORY.

| File | Effect |
|---|---|
| kill, kill-FUNCTION | The next worker to finish a task, or one of that function, dies. |
| crash-content | A worker dies when it opens an image file that has the same content. |
| block | Workers wait after writing a cache entry, and create the file `blocked`. |
| disk-full | Writing fails for each path that contains the file's text. |
| fail-shard-requests | A worker fails to give vectors of its shards to another. |
| shard-reads | Workers append a line to the file for each shard that they read from a model. |
"""

import errno
import os
import signal
import time
from pathlib import Path

import distributed
from distributed.utils import get_mp_context

from dtex.execution.cluster import checks, shard_access
from dtex.io import directory
from dtex.model import memory_bank
from dtex.pipeline import reading
from dtex.storage.feature_cache import FeatureCache


def get_trigger_path(name):
    return Path(os.environ["TRIGGER_DIRECTORY"], name)


def consume_trigger(name):
    """Return whether this call deleted the trigger, which is true in only one worker."""
    try:
        get_trigger_path(name).unlink()
    except FileNotFoundError:
        return False
    return True


def kill_process():
    os.kill(os.getpid(), signal.SIGKILL)


def run_validated(requirements, function, *inputs, original=checks.run_validated):
    result = original(requirements, function, *inputs)
    if consume_trigger("kill") or consume_trigger(f"kill-{getattr(function, 'func', function).__name__.strip('_')}"):
        kill_process()
    return result


def open_image(path, *arguments, original=reading.open_image, **options):
    trigger_path = get_trigger_path("crash-content")
    if trigger_path.exists() and trigger_path.read_bytes() == Path(path).read_bytes():
        kill_process()
    return original(path, *arguments, **options)


def put_entry(*arguments, original=FeatureCache.put):
    original(*arguments)
    while get_trigger_path("block").exists():
        get_trigger_path("blocked").touch()
        time.sleep(0.02)


def open_atomic(path, original=directory.open_atomic):
    trigger_path = get_trigger_path("disk-full")
    if trigger_path.exists() and trigger_path.read_text() in path:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    return original(path)


def read_held_shards(*arguments, original=shard_access._read_held_shards):
    if get_trigger_path("fail-shard-requests").exists():
        raise OSError(errno.EIO, os.strerror(errno.EIO))
    return original(*arguments)


def read_shard(model, view_name, shard_index, *arguments, original=memory_bank._read_shard):
    log_path = get_trigger_path("shard-reads")
    if log_path.exists():
        with log_path.open("a") as log:
            log.write(f"{os.getpid()} {view_name} {shard_index}\n")
    return original(model, view_name, shard_index, *arguments)


def dask_setup(server):
    if isinstance(server, distributed.Nanny):  # so that a killed worker restarts without importing anything
        modules = [
            "dtex.tasks.training.train",
            "dtex.tasks.classification",
            "dtex.execution.cluster.runner",
            "dask.bag",
        ]
        get_mp_context().set_forkserver_preload(modules)
    else:
        checks.run_validated = run_validated
        reading.open_image = open_image
        FeatureCache.put = put_entry
        directory.open_atomic = open_atomic
        shard_access._read_held_shards = read_held_shards
        memory_bank._read_shard = read_shard
