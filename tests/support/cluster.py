"""Dask's command-line scheduler and workers on loopback, and the small job that the cluster tests run."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time

import distributed

from dtex.config.overrides import build_recipe
from dtex.execution.connection import ExecutionOptions
from dtex.execution.runner import ignore_progress
from dtex.tasks.classification import ClassificationParameters, classify_samples
from dtex.tasks.inputs import collect_samples
from dtex.tasks.parameters import TilingParameters
from dtex.tasks.training.train import train_model

SETTINGS = {"views": "sift,tone", "atoms": 32, "descriptors": 50, "rounds": 2, "shards": 3}
SET_OPTIONS = [f"--set={key}={value}" for key, value in SETTINGS.items()]
DTEX_COMMAND = [sys.executable, "-m", "dtex"]
LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
TIMEOUT_SECONDS = 180  # only a hang takes this long


def wait_until(condition):
    """Return the first true result of `condition`."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"condition is still false after {TIMEOUT_SECONDS} s"
        time.sleep(0.05)
    return result


@contextlib.contextmanager
def start_process(command, **options):
    """Yield a process, and kill its process group on exit."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would the child
    with subprocess.Popen(list(map(str, command)), start_new_session=True, text=True, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


class Cluster(contextlib.ExitStack):
    """A scheduler and workers in subprocesses, which are killed on exit. Their logs are in `directory`."""

    def __init__(self, directory):
        super().__init__()
        self.directory = directory
        self.scheduler_file = directory / "scheduler.json"

    def _start_dask(self, subcommand, options, environment):
        log = self.enter_context((self.directory / f"{subcommand}.log").open("a"))
        command = [sys.executable, "-m", "dask", subcommand, *LOOPBACK_OPTIONS, "--scheduler-file", self.scheduler_file]
        environment = os.environ | {"DASK_TEMPORARY_DIRECTORY": str(self.directory)} | environment
        return self.enter_context(
            start_process([*command, *options], env=environment, cwd=self.directory, stdout=log, stderr=log)
        )

    def start_scheduler(self, *options, **environment):
        self.scheduler = self._start_dask("scheduler", ["--port", "0", *options], environment)
        wait_until(lambda: self.scheduler_file.exists() and self.scheduler_file.read_text().endswith("}"))
        self.address = json.loads(self.scheduler_file.read_text())["address"]

    def start_worker(self, *options, **environment):
        return self._start_dask("worker", ["--nthreads", "1", *options], environment)

    def connect_client(self):
        self.client = distributed.Client(self.address, set_as_default=False)
        self.callback(self.client.close)

    def list_job_state(self):
        """Return the tasks, dtex plugins and datasets that the scheduler holds."""

        def list_tasks_and_plugins(dask_scheduler):
            plugins = [*dask_scheduler.plugins, *dask_scheduler.worker_plugins]
            return [*dask_scheduler.tasks, *(name for name in plugins if name.startswith("dtex"))]

        return [*self.client.run_on_scheduler(list_tasks_and_plugins), *self.client.list_datasets()]


def open_runner(scheduler=None, *, progress=ignore_progress, **options):
    return ExecutionOptions(scheduler, **options).open_runner(progress)


def train_small_model(runner, image_directory, location):
    dataset = collect_samples(image_directory, labelled=True)
    return train_model(runner, location, build_recipe("default", SETTINGS), dataset, TilingParameters()).model


def classify_images(runner, model, image_directory):
    """Return each image's label, confidence, in-distribution score and status, unrounded."""
    samples = collect_samples(image_directory).samples
    decisions = classify_samples(runner, model, samples, ClassificationParameters()).decisions
    columns = (decisions.labels, decisions.confidences, decisions.in_distribution_scores, decisions.statuses)
    return list(zip(*columns, strict=True))


def get_model_contents(model):
    """Return everything that a model holds, apart from the names of its parts."""
    manifest = model.manifest
    weights = [view.weight for view in manifest.views.values()]
    return [part.digests for part in manifest.list_parts()], weights, manifest.calibration


def get_entry_versions(cache_directory):
    """Return each complete cache entry's inode and modification time. Recomputing an entry changes them."""
    paths = cache_directory.glob("dtex-rows/*/zarr.json")
    return {path.parent.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in paths}
