"""Frozen and busy schedulers and workers."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from functools import partial

import dask.config
import distributed
import psutil
import pytest
from support.cluster import TIMEOUT_SECONDS, open_runner, start_process, wait_until

from dtex.errors import ExecutionError
from dtex.execution.cluster import liveness

SHORT_TIMEOUT_SECONDS = 3


@pytest.fixture(autouse=True)
def _shorten_ping_interval(monkeypatch):
    monkeypatch.setattr(liveness, "PING_INTERVAL_SECONDS", 0.1)


@contextlib.contextmanager
def resume_on_exit(process_id):
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(process_id, signal.SIGCONT)


@pytest.fixture
def warm_cluster(cluster):
    """Yield the shared cluster after one job, so that no process imports dtex while a timeout is short."""
    with open_runner(cluster.address):
        pass
    with resume_on_exit(cluster.scheduler.pid):
        yield cluster


@pytest.mark.parametrize("has_client", [False, True], ids=["address", "client"])
@pytest.mark.parametrize("phase", ["preflight", "submit", "stage", "gather", "join", "cleanup"])
def test_frozen_scheduler_raises_execution_error(warm_cluster, monkeypatch, phase, has_client):
    scheduler_pid = warm_cluster.scheduler.pid

    def freeze_in_phase(current_phase):
        if current_phase == phase:
            monkeypatch.setattr(liveness, "SCHEDULER_TIMEOUT_SECONDS", 0.5)
            os.kill(scheduler_pid, signal.SIGSTOP)

    @contextlib.contextmanager
    def report_progress(title, step_count):
        freeze_in_phase("stage")
        yield lambda: None
        freeze_in_phase("gather")

    def freeze_scheduler(results):
        os.kill(os.getpid(), signal.SIGSTOP)

    def run_job():
        with open_runner(
            warm_cluster.client if has_client else warm_cluster.address, progress=report_progress
        ) as runner:
            freeze_in_phase("preflight")
            with runner.require_paths():
                freeze_in_phase("submit")
                # This payload exceeds the socket buffers, so a frozen scheduler blocks the client's stream.
                payload = bytes(9_000_000 if phase == "submit" else 1)
                runner.compute_tasks("Measuring", [runner.create_task(partial(len, payload))])
            if phase == "join":
                monkeypatch.setattr(liveness, "SCHEDULER_TIMEOUT_SECONDS", SHORT_TIMEOUT_SECONDS)
                runner.join_bag("Joining", runner.create_bag([0]), freeze_scheduler)
            freeze_in_phase("cleanup")

    with pytest.raises(ExecutionError, match="The scheduler has not responded"):
        run_job()
    assert warm_cluster.client.status == "running"


def test_command_exits_with_one_line_if_scheduler_is_frozen(warm_cluster, images, baseline):
    script = """import signal, sys, dtex.cli, dtex.execution.cluster.liveness as liveness
signal.signal(signal.SIGUSR1, lambda *_: setattr(liveness, "SCHEDULER_TIMEOUT_SECONDS", 1))
sys.exit(dtex.cli.main())"""
    command = [
        sys.executable,
        "-c",
        script,
        "classify",
        baseline.directory,
        images.test,
        "--scheduler",
        warm_cluster.address,
    ]
    (warm_cluster.trigger_directory / "block").touch()
    with start_process(command, stderr=subprocess.PIPE) as job:
        wait_until((warm_cluster.trigger_directory / "blocked").exists)
        job.send_signal(signal.SIGUSR1)
        warm_cluster.scheduler.send_signal(signal.SIGSTOP)
        _, stderr = job.communicate(timeout=TIMEOUT_SECONDS)
    [line] = stderr.splitlines()
    assert line.startswith("dtex: The scheduler has not responded for 1 s")
    assert job.returncode == 1


def test_handshake_blocked_after_probe_raises_execution_error(warm_cluster, monkeypatch):
    async def skip_probe(address):
        pass

    def wait_in_handshake(*arguments, **options):
        release_event.wait(TIMEOUT_SECONDS)

    release_event = threading.Event()
    monkeypatch.setattr("dtex.execution.cluster.client._probe_scheduler", skip_probe)
    monkeypatch.setattr(distributed.Client, "start", wait_in_handshake)
    monkeypatch.setattr(liveness, "SCHEDULER_TIMEOUT_SECONDS", 0.5)
    with (
        pytest.raises(ExecutionError, match=r"The scheduler has not responded for 0\.5 s at"),
        open_runner(warm_cluster.address),
    ):
        pass
    release_event.set()


def test_task_and_join_may_exceed_timeouts(warm_cluster, monkeypatch):
    def join_slowly(results):
        time.sleep(SHORT_TIMEOUT_SECONDS + 1)
        return len(results)

    monkeypatch.setattr(liveness, "SCHEDULER_TIMEOUT_SECONDS", SHORT_TIMEOUT_SECONDS)
    monkeypatch.setattr(liveness, "WORKER_TIMEOUT_SECONDS", SHORT_TIMEOUT_SECONDS)
    addresses = warm_cluster.client.nthreads().keys()
    with open_runner(warm_cluster.address) as runner:
        bag = runner.map_bags(time.sleep, runner.create_bag([SHORT_TIMEOUT_SECONDS + 1]))
        assert runner.join_bag("Sleeping", bag, join_slowly) == 1
    assert warm_cluster.client.nthreads().keys() == addresses


def test_busy_scheduler_does_not_expire_worker_timeout(warm_cluster, monkeypatch):
    monkeypatch.setattr(liveness, "WORKER_TIMEOUT_SECONDS", SHORT_TIMEOUT_SECONDS)
    addresses = warm_cluster.client.nthreads().keys()
    with open_runner(warm_cluster.address) as runner:
        warm_cluster.client.run_on_scheduler(lambda: time.sleep(SHORT_TIMEOUT_SECONDS + 1))
        assert runner.compute_tasks("Adding", [runner.create_task(sum, [1, 2])]) == [3]
    assert warm_cluster.client.nthreads().keys() == addresses


def test_large_graph_survives_scheduler_pause_longer_than_tcp_timeout(warm_cluster):
    @contextlib.contextmanager
    def report_progress(title, step_count):
        time.sleep(14)
        warm_cluster.scheduler.send_signal(signal.SIGCONT)
        yield lambda: None

    with (
        dask.config.set({"distributed.comm.timeouts.tcp": "11s"}),  # the minimum that Dask accepts
        open_runner(warm_cluster.address, progress=report_progress) as runner,
    ):
        warm_cluster.scheduler.send_signal(signal.SIGSTOP)
        assert runner.compute_tasks("Measuring", [runner.create_task(partial(len, bytes(9_000_000)))]) == [9_000_000]


def test_request_is_retried_after_connect_timeout(warm_cluster):
    async def connect_after_timeout():
        if next(attempts) == 0:
            with dask.config.set({"distributed.comm.timeouts.connect": "0s"}):
                await distributed.comm.connect(warm_cluster.address)
        return "reply"

    attempts = iter(range(2))
    assert liveness.LivenessMonitor(warm_cluster.client).run_request(connect_after_timeout) == "reply"


@pytest.mark.parametrize("phase", ["preflight", "gather", "join"])
def test_frozen_worker_is_restarted_and_job_finishes(warm_cluster, monkeypatch, phase):
    def get_process_id(element):
        return os.getpid()

    @contextlib.contextmanager
    def report_progress(title, step_count):
        yield lambda: None
        if phase != "preflight":
            address = next(address for address, keys in warm_cluster.client.has_what().items() if keys)
            freeze_worker(process_ids[address])

    def freeze_worker(process_id):
        frozen_pids.append(process_id)
        stack.enter_context(resume_on_exit(process_id))
        os.kill(process_id, signal.SIGSTOP)

    monkeypatch.setattr(liveness, "WORKER_TIMEOUT_SECONDS", SHORT_TIMEOUT_SECONDS)
    process_ids = warm_cluster.client.run(os.getpid)
    frozen_pids = []
    with contextlib.ExitStack() as stack:
        if phase == "preflight":
            freeze_worker(min(process_ids.values()))
        with open_runner(warm_cluster.address, progress=report_progress) as runner:
            bag = runner.map_bags(get_process_id, runner.create_bag([0]))
            if phase == "join":
                [process_id] = runner.join_bag("Joining", bag, list)
            else:
                [process_id] = runner.compute_bag("Running", bag)
    assert len(frozen_pids) == 1
    assert process_id not in frozen_pids


def test_all_workers_frozen_raises_execution_error(warm_cluster, monkeypatch):
    monkeypatch.setattr(liveness, "WORKER_TIMEOUT_SECONDS", SHORT_TIMEOUT_SECONDS)
    with contextlib.ExitStack() as stack:
        for process_id in warm_cluster.client.run(os.getpid).values():
            stack.enter_context(resume_on_exit(process_id))
            os.kill(process_id, signal.SIGSTOP)
        with (
            pytest.raises(ExecutionError, match=r"worker tcp://\S+ has not responded"),
            open_runner(warm_cluster.address),
        ):
            pass


def test_worker_with_another_jobs_task_is_not_restarted(warm_cluster, monkeypatch):
    def freeze_worker():
        os.kill(os.getpid(), signal.SIGSTOP)
        return "finished"

    monkeypatch.setattr(liveness, "WORKER_TIMEOUT_SECONDS", SHORT_TIMEOUT_SECONDS)
    monkeypatch.setattr(liveness, "SHARED_WORKER_TIMEOUT_SECONDS", SHORT_TIMEOUT_SECONDS + 1)
    address, process_id = warm_cluster.client.run(os.getpid).popitem()
    future = warm_cluster.client.submit(freeze_worker, workers=[address])
    with resume_on_exit(process_id):
        wait_until(lambda: psutil.Process(process_id).status() == psutil.STATUS_STOPPED)
        with (
            pytest.raises(ExecutionError, match=f"worker {address} has not responded"),
            open_runner(warm_cluster.address),
        ):
            pass
    assert future.result(timeout=TIMEOUT_SECONDS) == "finished"
    future.release()
