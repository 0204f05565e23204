"""An anomaly detector gives the same model and outputs on a cluster as on threads."""

from dtex.model.anomaly_manifest import AnomalyManifest
from dtex.model.reader import Model


def test_cluster_and_threads_give_same_detector_and_outputs(cluster, images, run_dtex, tmp_path):
    def run_job(name, scheduler):
        model = tmp_path / f"{name}-model"
        options = ["--scheduler", scheduler, "--store", tmp_path / f"{name}-cache"]
        recipe = ["--preset=anomaly", "--set=components=2"]
        assert run_dtex("train", images.train / "*/0.png", model, *recipe, *options).exit_status == 0
        assert run_dtex("detect", model, images.test / "*/4.png", "-o", tmp_path / name, *options).exit_status == 0
        digests = [part.digests for part in Model.open(model, AnomalyManifest).manifest.list_parts()]
        return digests, {path.name: path.read_bytes() for path in (tmp_path / name).iterdir()}

    assert run_job("cluster", cluster.address) == run_job("threads", "threads")
