import numpy as np
from support.pixel_scenes import draw_strokes, generate_scene

from dtex import TextureSegmenter


def test_cluster_trains_and_maps_as_threads_do(cluster):
    image, mask = generate_scene(0)
    results = []
    for scheduler in ("threads", cluster.client):
        segmenter = TextureSegmenter(settings={"context": 4, "oriented": False}, scheduler=scheduler)
        manifest = segmenter.fit([image], [draw_strokes(mask)]).model_.manifest
        results.append((manifest.perceptron.digests, manifest.validation, segmenter.map([image])[0].values))
    np.testing.assert_equal(*results)
