"""The labelling loop gives the same results on a cluster as on threads."""

import zarr
from support.cluster import get_model_contents

from dtex.model.reader import Model

RECIPE = ["--preset", "fast", "--set", "views=tone"]


def test_cluster_and_threads_give_same_suggestions_vectors_and_model(cluster, images, run_dtex, tmp_path):
    def run_loop(name, scheduler):
        options = [*RECIPE, "--scheduler", scheduler, "--store", tmp_path / f"{name}-cache"]
        pool = images.test / "*/1[0-3].png"
        calls = [
            ["suggest", pool, "-n", 5, "-o", tmp_path / f"{name}.csv"],
            ["embed", pool, "-o", tmp_path / f"{name}.zarr"],
            ["train", images.train, tmp_path / name, "--unlabelled", pool],
        ]
        assert [run_dtex(*call, *options).exit_status for call in calls] == [0, 0, 0]
        model = Model.open(tmp_path / name)
        assert model.manifest.inferred_count > 0
        vectors = zarr.open_array(tmp_path / f"{name}.zarr/vectors")[:].tolist()
        return (tmp_path / f"{name}.csv").read_text(), vectors, get_model_contents(model)

    assert run_loop("cluster", cluster.address) == run_loop("threads", "threads")
