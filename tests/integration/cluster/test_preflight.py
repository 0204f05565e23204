"""The checks of a cluster's address, builds and shared paths."""

import contextlib
import itertools
import json
import socket
import uuid

import distributed
import fsspec
import pytest
from support.cluster import SET_OPTIONS, classify_images, open_runner, wait_until

from dtex.errors import ClusterError


@pytest.fixture
def path_without_dtex(tmp_path):
    """Return a PYTHONPATH on which importing dtex fails as it does where it is not installed."""
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/dtex.py").write_text("raise ModuleNotFoundError('No module named dtex', name='dtex')")
    return str(tmp_path / "site-packages")


@pytest.fixture
def unshared_url(images):
    """Yield a URL with images, which only this process can see."""
    url = f"memory://{uuid.uuid4().hex}"
    fsspec.filesystem("memory").put(str(images.train), f"{url}/images", recursive=True)
    yield url
    fsspec.filesystem("memory").rm(url, recursive=True)


@pytest.fixture
def get_training_error(get_error_line, images, tmp_path):
    return lambda scheduler: get_error_line(
        "train", images.train, tmp_path / "model", *SET_OPTIONS, "--scheduler", scheduler
    )


@pytest.mark.parametrize("is_listening", [False, True], ids=["closed", "silent"])
def test_unresponsive_address_is_rejected(get_training_error, monkeypatch, is_listening):
    monkeypatch.setattr("dtex.execution.cluster.client.CONNECT_TIMEOUT_SECONDS", 0.5)
    with socket.socket() as server_socket:
        server_socket.bind(("127.0.0.1", 0))
        if is_listening:
            server_socket.listen()
        address = f"tcp://127.0.0.1:{server_socket.getsockname()[1]}"
        assert f"No scheduler responds at '{address}'" in get_training_error(address)


@pytest.mark.parametrize(
    ("dropped_attempts", "is_connected"), [({0}, True), ({1}, True), ({0, 2}, True), (range(99), False)]
)
def test_connection_dropped_during_handshake_is_retried(cluster, monkeypatch, dropped_attempts, is_connected):
    original_write = distributed.comm.tcp.TCP.write
    attempts = itertools.count()

    async def write_then_drop(comm, message, *arguments, **options):
        byte_count = await original_write(comm, message, *arguments, **options)
        if isinstance(message, dict) and message.get("op") == "register-client" and next(attempts) in dropped_attempts:
            comm.abort()
        return byte_count

    monkeypatch.setattr(distributed.comm.tcp.TCP, "write", write_then_drop)
    expectation = (
        contextlib.nullcontext() if is_connected else pytest.raises(ClusterError, match="No scheduler responds")
    )
    with expectation, open_runner(cluster.client.scheduler.address) as runner:
        assert runner.compute_tasks("Adding", [runner.create_task(sum, [1, 2])]) == [3]


def test_worker_address_is_rejected(cluster, get_training_error):
    assert "No scheduler responds" in get_training_error(next(iter(cluster.client.nthreads())))


def test_invalid_scheduler_value_is_rejected(get_training_error, tmp_path):
    assert "is neither a file nor an address" in get_training_error("proceses")
    assert "is neither a file nor an address" in get_training_error(tmp_path / "absent.json")
    for content in ["", "[1]", json.dumps({"workers": {}})]:
        (tmp_path / "other.json").write_text(content)
        assert "is a file without an address" in get_training_error(tmp_path / "other.json")


def test_scheduler_without_dtex_is_rejected(empty_cluster, path_without_dtex, get_training_error):
    empty_cluster.start_scheduler(PYTHONPATH=path_without_dtex)
    assert "but the scheduler has none; install the same dtex" in get_training_error(empty_cluster.address)


def test_worker_with_different_build_is_rejected(empty_cluster, get_training_error):
    empty_cluster.start_scheduler()
    empty_cluster.start_worker("--no-nanny", "--preload", "import dtex; dtex.__version__ = '0.0.1'")
    empty_cluster.connect_client()
    [worker] = wait_until(empty_cluster.client.nthreads)
    assert f"but the worker {worker} has 0.0.1 (build " in get_training_error(empty_cluster.address)


def test_path_that_workers_cannot_access_is_rejected(cluster, images, unshared_url, get_error_line, tmp_path):
    def get_path_error(source, model, *options):
        return get_error_line("train", source, model, *SET_OPTIONS, "--scheduler", cluster.address, *options)

    assert f"cannot read '{unshared_url}/images/" in get_path_error(f"{unshared_url}/images", tmp_path / "model")
    assert f"cannot write in '{unshared_url}/cache/" in get_path_error(
        images.train, tmp_path / "model", "--store", f"{unshared_url}/cache"
    )
    assert f"cannot write in '{unshared_url}/model' (no such file); use a disk" in get_path_error(
        images.train, f"{unshared_url}/model"
    )


def test_missing_image_is_unreadable_without_cluster_error(cluster, images, baseline, run_dtex, tmp_path):
    (tmp_path / "list.csv").write_text(f"path\nabsent.png\n{next(images.train.glob('*/*.png'))}\n")
    result = run_dtex("classify", baseline.directory, tmp_path / "list.csv", "--scheduler", cluster.address)
    assert result.exit_status == 3
    assert result.stdout.count("unreadable") == 1


def test_job_waits_for_queued_workers_and_validates_them(
    empty_cluster, path_without_dtex, images, baseline, unshared_url
):
    queued_environments = [{}, {}, {"PYTHONPATH": path_without_dtex}]
    workers = []

    @contextlib.contextmanager
    def report_progress(title, step_count):
        if title == "Waiting for workers to join" and queued_environments:
            workers.append(empty_cluster.start_worker("--no-nanny", **queued_environments.pop(0)))
        yield lambda: None

    def kill_last_worker():
        workers[-1].kill()
        wait_until(lambda: not empty_cluster.client.nthreads())

    empty_cluster.start_scheduler()
    empty_cluster.connect_client()
    with open_runner(empty_cluster.address, progress=report_progress) as runner:
        assert classify_images(runner, baseline.model, images.test) == baseline.predictions
        kill_last_worker()
        with pytest.raises(ClusterError, match=r"the worker tcp://\S+ cannot read 'memory://"):
            classify_images(runner, baseline.model, f"{unshared_url}/images")
        kill_last_worker()
        with pytest.raises(ClusterError, match=r"the worker tcp://\S+ has none; install"):
            classify_images(runner, baseline.model, images.train)
