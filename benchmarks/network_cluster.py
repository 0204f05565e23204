"""A Dask cluster and a SeaweedFS S3 server on separate hosts, and the faults that a job on them must survive."""

import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from namespaces import TIMEOUT_SECONDS, Host, Network, wait_until

BUCKET_URL = "s3://textures"
_S3_PORT = 8333
_SCHEDULER_PORT = 8786
_SERVER_OPTIONS = (
    *("-s3", "-dir=.", "-master.telemetry=false", "-master.volumeSizeLimitMB=1024", "-master.electionTimeout=1s"),
    *("-volume.max=32", "-volume.minFreeSpace=0", "-s3.port.iceberg=0"),
)
_UPLOAD_SCRIPT = """
import socket, sys, time, s3fs
for _ in range(1200):
    if socket.socket().connect_ex((sys.argv[1], int(sys.argv[2]))) == 0:
        break
    time.sleep(0.1)
filesystem = s3fs.S3FileSystem()
filesystem.mkdir(sys.argv[3])
filesystem.put("data", f"{sys.argv[3]}/data", recursive=True)
"""
_DOWNLOAD_SCRIPT = "import sys, s3fs; s3fs.S3FileSystem().get(sys.argv[1], sys.argv[2], recursive=True)"


class NetworkCluster:
    """Five hosts: an object store, a scheduler, two workers and a client.

    Parameters
    ----------
    network : Network
    environment : mapping of str to str
        Additional variables for every process, such as Dask's settings.
    """

    def __init__(self, network: Network, environment: Mapping[str, str]) -> None:
        self.store = network.add_host("store")
        self.scheduler = network.add_host("scheduler")
        self.workers = [network.add_host("worker1"), network.add_host("worker2")]
        self.client = network.add_host("client")
        self.address = f"tcp://{self.scheduler.address}:{_SCHEDULER_PORT}"
        self._environment = {
            "AWS_ENDPOINT_URL": f"http://{self.store.address}:{_S3_PORT}",
            "AWS_ACCESS_KEY_ID": "dtex",
            "AWS_SECRET_ACCESS_KEY": "dtex-secret",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            **environment,
        }
        self._processes = {}

    def start_servers(self) -> None:
        """Start every server, and upload the directory `data` of the client's host to the bucket."""
        self._start_store()
        self._start_dask(self.scheduler, "scheduler", "--port", _SCHEDULER_PORT)
        for worker in self.workers:
            self._start_worker(worker)
        self.run_python("-c", _UPLOAD_SCRIPT, self.store.address, _S3_PORT, BUCKET_URL)
        self._wait_for_registrations(len(self.workers))

    def _start_store(self) -> None:
        command = ["weed", "server", f"-ip={self.store.address}", *_SERVER_OPTIONS]
        self._processes[self.store] = self.store.start_process(command, self._environment)

    def _start_dask(self, host: Host, *arguments: object) -> None:
        command = [sys.executable, "-m", "dask", *arguments, "--host", host.address, "--no-dashboard"]
        self._processes[host] = host.start_process(command, self._environment)

    def _start_worker(self, host: Host) -> None:
        self._start_dask(host, "worker", self.address, "--nthreads", 1, "--no-nanny")

    def _kill_server(self, host: Host) -> None:
        self._processes[host].kill()
        self._processes[host].wait()

    def count_log_messages(self, message: str) -> int:
        """Return how often the scheduler has logged `message`."""
        return self.scheduler.log_path.read_text().count(message)

    def _wait_for_registrations(self, count: int) -> None:
        wait_until(lambda: self.count_log_messages("Register worker") >= count, "the workers to register")

    def replace_lost_worker(self) -> None:
        """Reconnect the first worker's host, and start a new worker on it."""
        registration_count = self.count_log_messages("Register worker")
        self._kill_server(self.workers[0])
        self.workers[0].accept_packets()
        self._start_worker(self.workers[0])
        self._wait_for_registrations(registration_count + 1)

    def restart_store(self, outage_seconds: float) -> None:
        """Kill the object store, and start it again after `outage_seconds`."""
        self._kill_server(self.store)
        time.sleep(outage_seconds)
        self._start_store()

    def partition_store(self, outage_seconds: float) -> None:
        """Drop the object store's packets for `outage_seconds`."""
        self.store.drop_packets()
        time.sleep(outage_seconds)
        self.store.accept_packets()

    def run_python(self, *arguments: object, fault: Callable[[], None] | None = None, fault_bytes: int = 0) -> None:
        """Run Python on the client's host, and call `fault` once the first worker has received `fault_bytes` more."""
        self.client.log_path.write_text("")
        worker = self.workers[0]
        threshold = worker.count_received_bytes() + fault_bytes
        process = self.client.start_process([sys.executable, *arguments], self._environment)
        if fault:
            wait_until(lambda: worker.count_received_bytes() > threshold or process.poll() is not None, "a transfer")
            if process.poll() == 0:
                raise RuntimeError(f"{arguments} finished before the fault; give it more images.")
            fault()
        if process.wait(TIMEOUT_SECONDS):
            raise RuntimeError(f"{arguments} failed:\n{self.client.log_path.read_text()}")

    def download_directory(self, url: str, name: str) -> Path:
        """Copy a directory from the bucket to the client's host, and return its path."""
        self.run_python("-c", _DOWNLOAD_SCRIPT, url, name)
        return self.client.directory / name
