import asyncio
from types import SimpleNamespace

import pytest
from distributed.comm import CommClosedError

from dtex.errors import ClusterError, ExecutionError
from dtex.execution.cluster import liveness


@pytest.mark.parametrize(
    ("error", "expected_type"),
    [
        (CommClosedError(), ExecutionError),
        (OSError("Timed out trying to connect to the scheduler after 30 s"), ExecutionError),
        (ValueError("The 'gather' handler has been explicitly disallowed in Scheduler"), ClusterError),
    ],
)
def test_request_error_type(monkeypatch, error, expected_type):
    async def raise_error():
        raise error

    monkeypatch.setattr(liveness, "SCHEDULER_TIMEOUT_SECONDS", 0)
    with pytest.raises(expected_type):
        asyncio.run(liveness._send_request(raise_error))


def test_disconnected_client_raises_execution_error():
    monitor = liveness.LivenessMonitor(SimpleNamespace(status="closed"))
    with pytest.raises(ExecutionError, match="connection to the scheduler was lost"):
        monitor.raise_if_failed()
