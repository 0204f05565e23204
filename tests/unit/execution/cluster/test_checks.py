from dataclasses import replace
from unittest.mock import Mock

import cv2
import distributed
import pytest
import threadpoolctl

from dtex.errors import ClusterError
from dtex.execution.cluster import checks
from dtex.io.directory import Directory


@pytest.fixture
def configure_process(monkeypatch):
    mock = Mock()
    monkeypatch.setattr(checks, "configure_process", mock)
    checks.validate_worker.cache_clear()
    return mock


@pytest.fixture
def requirements():
    return checks.Requirements(checks.get_build_identifier())


def test_requirements_repr_omits_url_secrets():
    requirements = checks.Requirements(
        "1.0",
        readable=("https://user:hunter2@example.invalid/a.png", "https://example.invalid/b.png?token=hunter2"),
        writable=(Directory("ftp://user:hunter2@example.invalid/probe"),),
    )
    assert repr(requirements) == (
        "Requirements(build='1.0', readable=('https://example.invalid/a.png', 'https://example.invalid/b.png'), "
        "writable=('ftp://example.invalid/probe',))"
    )


def test_different_build_is_rejected(configure_process):
    with pytest.raises(ClusterError, match=r"needs dtex 0\.0\.1, but the worker worker-1 has"):
        checks.validate_worker(checks.Requirements("0.0.1"), "worker-1")
    configure_process.assert_not_called()


def test_worker_in_separate_process_is_configured(requirements, configure_process):
    hostname, pid = requirements.client_process
    checks.validate_worker(replace(requirements, client_process=(hostname, pid + 1)), "worker-1")
    configure_process.assert_called_once()


def test_in_process_worker_leaves_host_settings_unchanged(requirements, configure_process):
    def get_thread_counts():
        libraries = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
        return {cv2.getNumThreads(), *(library["num_threads"] for library in libraries)}

    cluster = distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )
    with cluster, distributed.Client(cluster, set_as_default=False) as client, threadpoolctl.threadpool_limits(2):
        expected = get_thread_counts()
        assert client.submit(checks.run_validated, requirements, get_thread_counts).result() == {1}
        assert get_thread_counts() == expected
    configure_process.assert_not_called()
