import shutil
from pathlib import Path
from types import SimpleNamespace

import fsspec
import pytest
from moto.server import ThreadedMotoServer
from support.cluster import TIMEOUT_SECONDS, Cluster, classify_images, open_runner, train_small_model, wait_until

from dtex.cli import main
from dtex.datasets.synthetic import write_collection


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    write_collection(directory / "train", classes=3, samples=range(4), height=64, width=64)
    # Enough for batches of several images, whose features are cached.
    write_collection(directory / "test", classes=3, samples=range(4, 26), height=64, width=64)
    return SimpleNamespace(train=directory / "train", test=directory / "test")


@pytest.fixture(scope="session")
def baseline(images, tmp_path_factory):
    """Return the model and the predictions of the job on one thread, with no injected fault."""
    directory = tmp_path_factory.mktemp("baseline")
    with open_runner("threads", workers=1, store=directory / "cache") as runner:
        model = train_small_model(runner, images.train, directory / "model")
        predictions = classify_images(runner, model, images.test)
    return SimpleNamespace(model=model, directory=directory / "model", predictions=predictions)


@pytest.fixture
def model_copy(baseline, tmp_path):
    return shutil.copytree(baseline.directory, tmp_path / "model")


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("DTEX_STORE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def small_waves(monkeypatch):
    """Divide the 66 test images into waves of 32, 32 and 2. The first two have batches of two images."""
    for module in ("execution.waves", "tasks.classification"):
        monkeypatch.setattr(f"dtex.{module}.WAVE_FILE_COUNT", 32)


@pytest.fixture
def run_dtex(capsys, cache_directory):
    def run_command(*arguments):
        exit_status = main(list(map(str, arguments)))
        stdout, stderr = capsys.readouterr()
        return SimpleNamespace(exit_status=exit_status, stdout=stdout, stderr=stderr)

    return run_command


@pytest.fixture
def get_error_line(run_dtex):
    """Return a function that runs a failing command, and returns its only line of output apart from progress."""

    def run_failing_command(*arguments, exit_status=2):
        result = run_dtex(*arguments)
        assert (result.exit_status, result.stdout) == (exit_status, ""), result.stderr
        [line] = [line for line in result.stderr.splitlines() if "done in" not in line and not line.endswith("…")]
        return line

    return run_failing_command


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    absent_path = tmp_path_factory.mktemp("aws") / "none"
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(absent_path),
        "AWS_SHARED_CREDENTIALS_FILE": str(absent_path),
        "no_proxy": "127.0.0.1",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_PROFILE", "AWS_ENDPOINT_URL_S3", "AWS_SESSION_TOKEN"):
            patch.delenv(name, raising=False)
        for name, value in settings.items():
            patch.setenv(name, value)
        filesystem = fsspec.filesystem("s3", use_listings_cache=False)
        filesystem.mkdir("textures")
        yield filesystem
    server.stop()


@pytest.fixture(scope="package")
def _shared_cluster(tmp_path_factory, s3, baseline):
    """Start after `baseline`, so that the workers find the kernels compiled."""
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.trigger_directory = tmp_path_factory.mktemp("triggers")
        injector_path = Path(__file__).parents[2] / "support" / "fault_injector.py"
        cluster.start_scheduler()
        cluster.start_worker(
            *["--nworkers", "2", "--preload", injector_path, "--preload-nanny", injector_path],
            TRIGGER_DIRECTORY=str(cluster.trigger_directory),
            DASK_DISTRIBUTED__WORKER__MULTIPROCESSING_METHOD="forkserver",
        )
        cluster.connect_client()
        yield cluster


@pytest.fixture
def cluster(_shared_cluster, cache_directory):
    """Yield a scheduler and two workers. A test's job must leave no state on the scheduler."""
    _shared_cluster.client.wait_for_workers(2, timeout=TIMEOUT_SECONDS)
    yield _shared_cluster
    for trigger_path in sorted(_shared_cluster.trigger_directory.iterdir()):
        trigger_path.unlink()
    wait_until(lambda: not _shared_cluster.list_job_state())


@pytest.fixture
def no_retry_cluster(cluster):
    """Dask fails every task of a worker as soon as it dies, including those that did not cause the crash."""

    def set_allowed_failures(failure_count, dask_scheduler):
        dask_scheduler.allowed_failures = failure_count

    cluster.client.run_on_scheduler(set_allowed_failures, 0)
    yield cluster
    cluster.client.run_on_scheduler(set_allowed_failures, 3)


@pytest.fixture
def empty_cluster(tmp_path, cache_directory):
    """Yield a cluster with nothing started yet."""
    with Cluster(tmp_path) as cluster:
        yield cluster
