"""Adaptive scaling, blocked handlers and unusable clients, on clusters in this process."""

import logging

import dask.config
import distributed
import pytest
from support.cluster import classify_images, get_model_contents, open_runner, train_small_model, wait_until

from dtex.errors import ClusterError

pytestmark = pytest.mark.usefixtures("cache_directory")


def start_cluster(worker_count, **scheduler_options):
    return distributed.LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        silence_logs=logging.CRITICAL,
        scheduler_kwargs={"dashboard": False, **scheduler_options},
    )


def test_adaptive_cluster_scales_up_from_zero_for_each_stage(images, baseline, tmp_path):
    def wait_for_scale_down(run_stage):
        def run_stage_without_workers(*arguments):
            wait_until(lambda: not cluster.scheduler.workers)
            return run_stage(*arguments)

        return run_stage_without_workers

    with start_cluster(0) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=2)
        with open_runner(client) as runner:
            runner._execute_graph = wait_for_scale_down(runner._execute_graph)
            model = train_small_model(runner, images.train, tmp_path / "model")
            assert classify_images(runner, model, images.test) == baseline.predictions
    assert get_model_contents(model) == get_model_contents(baseline.model)


@pytest.mark.parametrize("handler", ["run_function", "broadcast", "register_scheduler_plugin", "gather"])
def test_blocked_scheduler_handler_is_named(handler, get_error_line, images, baseline):
    with start_cluster(1, blocked_handlers=[handler]) as cluster:
        line = get_error_line("classify", baseline.directory, images.train, "--scheduler", cluster.scheduler_address)
    assert f"The scheduler blocks the {handler!r} handler" in line


def test_job_finishes_if_workers_block_run_handler(images, baseline):
    with dask.config.set({"distributed.worker.blocked-handlers": ["run"]}), start_cluster(1) as cluster:
        assert cluster.workers[0].blocked_handlers == ["run"]
        with open_runner(cluster.scheduler_address) as runner:
            assert classify_images(runner, baseline.model, images.test) == baseline.predictions


def test_no_workers_timeout_is_one_line(get_error_line, images, baseline):
    with dask.config.set({"distributed.scheduler.no-workers-timeout": "100ms"}), start_cluster(0) as cluster:
        line = get_error_line(
            "classify", baseline.directory, images.train, "--scheduler", cluster.scheduler_address, exit_status=1
        )
    assert "no-workers-timeout of 0.1 s" in line


def test_closed_client_raises_cluster_error():
    with start_cluster(0) as cluster:
        client = distributed.Client(cluster, set_as_default=False)
        client.close()
    with pytest.raises(ClusterError, match="status='closed'"), open_runner(client):
        pass
