"""A cluster gives the same results as threads, and the scheduler does the final join."""

import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import dask.config
import distributed
import psutil
from support.cluster import (
    DTEX_COMMAND,
    SET_OPTIONS,
    TIMEOUT_SECONDS,
    classify_images,
    get_model_contents,
    open_runner,
    start_process,
    train_small_model,
    wait_until,
)

from dtex.model.reader import Model
from dtex.pipeline.decisions import Decisions


def test_cluster_and_threads_give_same_model_and_predictions(cluster, images, baseline, tmp_path):
    with open_runner(cluster.address) as runner:
        model = train_small_model(runner, images.train, tmp_path / "model")
        assert get_model_contents(model) == get_model_contents(baseline.model)
        assert classify_images(runner, model, images.test) == baseline.predictions


def test_cluster_and_threads_give_same_evaluation_with_default_views(cluster, images, run_dtex, tmp_path, monkeypatch):
    def evaluate_images(name):
        settings = [option for option in SET_OPTIONS if "views" not in option]
        options = ["--train-per-class=2", "--trials=1", "-o", tmp_path / name, "--store", tmp_path / f"{name}-cache"]
        assert run_dtex("evaluate", images.train, *settings, *options).exit_status == 0
        return (tmp_path / name / "train-2-trial-1/predictions.csv").read_text()

    def count_transitions():
        return cluster.client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.transition_counter)

    expected = evaluate_images("threads")
    initial_count = count_transitions()
    monkeypatch.setenv("DASK_SCHEDULER_ADDRESS", cluster.address)
    assert evaluate_images("cluster") == expected
    assert count_transitions() > initial_count


def test_scheduler_file_job_prints_only_progress(cluster, images, baseline, run_dtex):
    command = [*DTEX_COMMAND, "classify", baseline.directory, images.train, "--scheduler", cluster.scheduler_file]
    result = subprocess.run(command, capture_output=True, text=True, check=True, timeout=TIMEOUT_SECONDS)
    assert result.stdout == run_dtex("classify", baseline.directory, images.train).stdout
    assert all(line.startswith("Classifying:") for line in result.stderr.splitlines())


def test_decisions_are_joined_in_scheduler_process(cluster, images, baseline, monkeypatch):
    def join_with_process_id(parts):
        decisions = Decisions.from_parts(parts)
        # The client concatenates the waves' results with this function too.
        return decisions._replace(
            statuses=[os.getpid() if type(value) is str else value for value in decisions.statuses]
        )

    monkeypatch.setattr("dtex.tasks.classification.Decisions", SimpleNamespace(from_parts=join_with_process_id))
    for scheduler, process_id in [(cluster.address, cluster.scheduler.pid), ("threads", os.getpid())]:
        expected = [(*prediction[:3], process_id) for prediction in baseline.predictions]
        with open_runner(scheduler) as runner:
            assert classify_images(runner, baseline.model, images.test) == expected


def test_scheduler_responds_during_join(cluster, tmp_path):
    marker_path = tmp_path / "joining"

    def join_after_marker_removal(results):
        marker_path.touch()
        while marker_path.exists():
            time.sleep(0.02)
        return results

    with open_runner(cluster.address) as runner, ThreadPoolExecutor(1) as pool:
        bag = runner.map_bags(abs, runner.create_bag(range(0, -300, -1)))
        job = pool.submit(runner.join_bag, "Joining", bag, join_after_marker_removal)
        wait_until(marker_path.exists)
        try:
            assert cluster.client.submit(abs, -7).result(timeout=TIMEOUT_SECONDS) == 7
        finally:
            marker_path.unlink()
        assert job.result() == list(range(300))


def test_local_cluster_listens_on_loopback_and_prints_only_progress(images, baseline, cache_directory, tmp_path):
    command = [
        *DTEX_COMMAND,
        "train",
        images.train,
        tmp_path / "model",
        *SET_OPTIONS,
        "--scheduler=processes",
        "--workers=1",
    ]
    with start_process(command, stderr=subprocess.PIPE) as job:
        wait_until(lambda: (cache_directory / "dtex-rows").exists() or job.poll() is not None)
        processes = [psutil.Process(job.pid), *psutil.Process(job.pid).children(recursive=True)]
        connections = [*process.net_connections() for process in processes]
        addresses = [connection.laddr for connection in connections if connection.status == "LISTEN"]
        stderr = job.communicate(timeout=TIMEOUT_SECONDS)[1]
    assert job.returncode == 0
    assert len(addresses) >= 4  # the scheduler, the nanny, the worker and HTTP
    assert {address.ip for address in addresses} == {"127.0.0.1"}
    assert all("done in" in line or "holds 12 images" in line for line in stderr.splitlines()), stderr
    assert get_model_contents(Model.open(tmp_path / "model")) == get_model_contents(baseline.model)


def test_job_uses_dask_tls_settings(empty_cluster, images, baseline, get_error_line, tmp_path):
    security = distributed.Security.temporary()
    certificate = tmp_path / "cert.pem"
    key = tmp_path / "key.pem"
    certificate.write_text(security.tls_ca_file)
    key.write_text(security.tls_client_key)
    tls_options = ["--protocol", "tls", "--tls-ca-file", certificate, "--tls-cert", certificate, "--tls-key", key]
    empty_cluster.start_scheduler(*tls_options)
    empty_cluster.start_worker("--no-nanny", *tls_options)
    assert json.loads(empty_cluster.scheduler_file.read_text())["address"].startswith("tls://")

    assert "TLS settings" in get_error_line(
        "classify", baseline.directory, images.train, "--scheduler", empty_cluster.scheduler_file
    )
    tls_settings = {"ca-file": certificate, "client.cert": certificate, "client.key": key}
    with (
        dask.config.set({f"distributed.comm.tls.{name}": str(path) for name, path in tls_settings.items()}),
        open_runner(str(empty_cluster.scheduler_file)) as runner,
    ):
        assert classify_images(runner, baseline.model, images.test) == baseline.predictions
