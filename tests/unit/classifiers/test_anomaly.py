import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import gumbel_r
from support.defects import generate_surface

from dtex.classifiers.anomaly.calibration import ScoreScale, convert_rate_to_threshold
from dtex.classifiers.anomaly.distances import BORDER_DEPTH_COUNT, Distances, Standardisation
from dtex.classifiers.anomaly.holdout import compute_held_out_distances, fit_mixtures, sample_vectors
from dtex.classifiers.anomaly.levels import LevelFeatures
from dtex.classifiers.anomaly.mixture import Mixture, fit_mixture


@pytest.mark.parametrize("vector_count", [1, 64, 150])
def test_nearest_component_matches_scipy_mahalanobis(vector_count):
    generator = np.random.default_rng(vector_count)
    means = generator.normal(size=(5, 7))
    covariances = np.array([np.cov(generator.normal(size=(7, 30))) for _ in means])
    offsets = generator.uniform(0, 3, 5)
    factors = np.linalg.inv(np.linalg.cholesky(covariances))
    mixture = Mixture._make(np.float32(array) for array in (factors, -np.matvec(factors, means), offsets))
    vectors = generator.normal(size=(7, vector_count)).astype(np.float32)
    expected = np.hstack(
        [
            cdist(vectors.T, [mean], "mahalanobis", VI=np.linalg.inv(covariance)) ** 2 + offset
            for mean, covariance, offset in zip(means, covariances, offsets, strict=True)
        ]
    )
    distances, indices = mixture.find_nearest(vectors)
    np.testing.assert_allclose(distances**2, expected.min(axis=1), rtol=1e-4)
    np.testing.assert_array_equal(indices, expected.argmin(axis=1))


def test_mixture_rejects_the_gap_between_clusters():
    vectors = np.random.default_rng(0).normal(size=(3, 2000)).astype(np.float32)
    vectors[0, :1000] += 30
    mixture = fit_mixture(vectors, 100, seed=0)
    assert len(mixture.offsets) == 100
    [gap_distance], _ = mixture.find_nearest(np.float32([[15], [0], [0]]))
    assert gap_distance > mixture.find_nearest(vectors)[0].max()


@pytest.mark.parametrize("vector_count", [1, 500])
def test_mixture_of_identical_vectors_gives_finite_distances(vector_count):
    mixture = fit_mixture(np.ones((4, vector_count), np.float32), 3, seed=0)
    distances, _ = mixture.find_nearest(np.float32([[1, 2]] * 4))
    assert distances[0] < 1 < distances[1] < np.inf


@pytest.mark.parametrize("rate", [0.5, 0.05, 0.001])
def test_threshold_is_the_gumbel_quantile_in_decades(rate):
    assert convert_rate_to_threshold(rate) == pytest.approx(gumbel_r.isf(rate) / np.log(10), abs=0.005)


@pytest.mark.parametrize(("image_count", "cell_count"), [(1, 2304), (20, 2304), (20, 1024), (20, 10**6)])
def test_false_reject_rate_holds_for_any_area(image_count, cell_count):
    """The maximum of independent Gumbel variables has a known distribution."""
    generator = np.random.default_rng(0)
    rates = []
    for _ in range(30):
        scale = ScoreScale.from_deviations(list(generator.gumbel(1, 0.15, (image_count, 48, 48))))
        threshold = convert_rate_to_threshold(0.05) + scale.compute_area_correction(cell_count)
        rates.append(gumbel_r.sf(scale.location + threshold * scale.decade, 1 + 0.15 * np.log(cell_count), 0.15))
    assert 0.015 < np.mean(rates) < 0.1


def test_defective_training_image_hardly_raises_the_threshold():
    grids = np.random.default_rng(0).gumbel(1, 0.1, (20, 48, 48))
    clean = ScoreScale.from_deviations(list(grids))
    grids[0, 5, 5] = 20
    assert ScoreScale.from_deviations(list(grids)).scale < 1.5 * clean.scale


def test_variable_border_is_discounted():
    values = np.random.default_rng(0).normal(2, 0.3, (6, 1, 60, 60)).astype(np.float32)
    values[..., :2] *= 3
    images = [Distances(planes, planes[0], np.ones((60, 60), bool)) for planes in values]
    [spreads] = Standardisation.from_distances(images).spreads
    assert spreads[:2].min() > 5 * spreads[2:].max()
    assert len(spreads) == BORDER_DEPTH_COUNT


def test_only_image_of_its_surface_is_held_out_by_halves():
    images = [generate_surface(0), generate_surface(1), generate_surface(2, sigma=(3, 0.5))]
    features = [LevelFeatures(np.float32(image / 255), has_colour=False) for image in images]
    vectors = [sample_vectors(image_features, 600, np.random.default_rng(0)) for image_features in features]
    halves = [fit_mixtures(vectors, 2, 0, half) for half in (0, 1)]
    is_whole = [
        compute_held_out_distances(features[index], halves, fit_mixtures(vectors[:index] + vectors[index + 1 :], 2, 0))[
            1
        ]
        for index in range(3)
    ]
    assert is_whole == [True, True, False]
