import numpy as np

from dtex.classifiers.rotation_pairs import equalise_rotation_pairs, find_rotation_pairs


def test_find_rotation_pairs_selects_classes_close_only_in_invariant_views():
    oriented_means = np.eye(3)
    invariant_means = np.array([[1, 0], [0, 1], [0.9, 0]])
    assert find_rotation_pairs(oriented_means, invariant_means) == [(0, 2)]


def test_equalise_rotation_pairs_changes_only_invariant_views():
    scores = np.float32([[[1, 2, 3], [4, 5, 6]]])
    is_rotation_invariant = np.array([False, True])
    assert equalise_rotation_pairs(scores, [(0, 2)], is_rotation_invariant).tolist() == [[[1, 2, 3], [6, 5, 6]]]
