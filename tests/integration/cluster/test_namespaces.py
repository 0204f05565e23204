"""A job on five network namespaces that share no directory, against SeaweedFS. benchmarks/networks.py has more."""

from functools import partial
from pathlib import Path

import pytest
from support.cluster import SET_OPTIONS

from dtex.datasets.synthetic import write_collection

FAULT_BYTES = 60_000  # the preflight and the first few images


@pytest.fixture
def network(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    from namespaces import Network, find_missing_requirement

    if missing_requirement := find_missing_requirement(["weed"]):
        pytest.skip(missing_requirement)
    with Network(tmp_path) as network:
        yield network


def test_labels_survive_store_restart_and_partitioned_worker(network, run_dtex, tmp_path):
    from network_cluster import BUCKET_URL, NetworkCluster

    cluster = NetworkCluster(network, {"DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "11s"})  # Dask's minimum
    data_directory = cluster.client.directory / "data"
    write_collection(data_directory / "train", classes=3, samples=range(5), height=96, width=96)
    write_collection(data_directory / "test", classes=3, samples=range(5, 25), height=96, width=96)
    assert run_dtex("train", data_directory / "train", tmp_path / "model", *SET_OPTIONS).exit_status == 0
    expected = run_dtex("classify", tmp_path / "model", data_directory / "test").stdout
    cluster.start_servers()

    def run_with_fault(fault, *arguments):
        options = ("--scheduler", cluster.address, "--store", f"{BUCKET_URL}/cache")
        cluster.run_python("-m", "dtex", *arguments, *options, fault=fault, fault_bytes=FAULT_BYTES)

    model_url = f"{BUCKET_URL}/model"
    run_with_fault(partial(cluster.restart_store, 0), "train", f"{BUCKET_URL}/data/train", model_url, *SET_OPTIONS)
    assert cluster.count_log_messages("Remove worker") == 0
    run_with_fault(
        cluster.workers[0].drop_packets, "classify", model_url, f"{BUCKET_URL}/data/test", "-o", "labels.csv"
    )
    assert cluster.count_log_messages("Remove worker") == 1

    actual = (cluster.client.directory / "labels.csv").read_text()
    assert len(actual.splitlines()) == 61
    assert actual.replace(f"{BUCKET_URL}/data", "") == expected.replace(str(data_directory), "")
