import os
import subprocess
import sys

import psutil
import pytest

from dtex.datasets.samples import Sample
from dtex.errors import ExecutionError, InputError
from dtex.execution import processes
from dtex.execution.batches import Batch
from dtex.execution.connection import ExecutionOptions
from dtex.execution.crash_isolation import compute_batches
from dtex.execution.processes import ProcessRunner


@pytest.fixture(autouse=True)
def _simulate_large_machine(monkeypatch):
    monkeypatch.delenv("DASK_SCHEDULER_ADDRESS", raising=False)
    monkeypatch.setattr(processes, "CPU_COUNT", 16)
    monkeypatch.setattr(processes, "get_memory_limit", lambda: 12 * 10**9)


@pytest.mark.parametrize(
    ("options", "allows_processes", "expected"),
    [
        ({"workers": 8}, True, True),
        ({"workers": 8}, False, False),
        ({"workers": 8, "scheduler": "threads"}, True, False),
        ({"workers": 8, "store": "memory://cache"}, True, False),
        ({"workers": 4}, True, False),
        ({}, True, False),  # 16 processes would lack memory
    ],
)
def test_processes_need_permission_cores_and_memory(options, allows_processes, expected):
    with ExecutionOptions(**options).open_runner(allows_processes=allows_processes) as runner:
        assert isinstance(runner, ProcessRunner) == expected


def test_long_job_moves_to_process_and_reports_its_failures(monkeypatch):
    def get_process_id(batch):
        if batch.samples[0].name == "invalid":
            raise InputError("invalid sample")
        return os._exit(1) if batch.samples[0].name == "crashing" else os.getpid()

    def run_stage(name):
        [process_id] = compute_batches(runner, "Test", get_process_id, [Batch.from_samples([Sample(name, name)])])
        return process_id

    monkeypatch.delitem(sys.modules, "torch", raising=False)
    with ExecutionOptions(workers=8).open_runner(allows_processes=True) as runner:
        monkeypatch.setattr(processes, "_MIN_JOB_SECONDS", 3600)
        assert [run_stage("a"), run_stage("a")] == [os.getpid()] * 2
        monkeypatch.setattr(processes, "_MIN_JOB_SECONDS", 0)
        child = psutil.Process(run_stage("a"))
        assert child.ppid() == os.getpid()
        assert child.net_connections("inet") == []
        with pytest.raises(InputError, match="invalid sample"):
            run_stage("invalid")
        with pytest.raises(ExecutionError, match="A worker process died"):
            run_stage("crashing")


def test_process_exits_when_parent_is_killed():
    script = """
import os
from dtex.execution.processes import FeatureCache, ProcessRunner
print(ProcessRunner(FeatureCache.from_location(None), None, 1)._pool.submit(os.getpid).result(), flush=True)
os._exit(0)
"""
    # The child inherits the pipe, so this returns only once it has exited too.
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120, check=True)
    assert int(process.stdout) > 0
