"""A direct implementation of LC-CRC from its paper, one query at a time."""

import numpy as np
from sklearn.neighbors import NearestNeighbors


def compute_residuals(queries, memory_bank, labels, neighbour_count, ridge):
    """Return each class's reconstruction residual, of shape (n_queries, n_classes)."""
    index = NearestNeighbors(n_neighbors=neighbour_count, algorithm="brute").fit(memory_bank)
    neighbour_indices = index.kneighbors(queries, return_distance=False)
    residuals = np.tile(np.linalg.norm(queries, axis=1)[:, None], labels.max() + 1)
    for query_index, query in enumerate(queries):
        neighbours = memory_bank[neighbour_indices[query_index]]
        neighbour_labels = labels[neighbour_indices[query_index]]
        system = neighbours @ neighbours.T + ridge * np.eye(neighbour_count, dtype=memory_bank.dtype)
        coefficients = np.linalg.solve(system, neighbours @ query)
        for label in np.unique(neighbour_labels):
            class_mask = neighbour_labels == label
            residuals[query_index, label] = np.linalg.norm(query - coefficients[class_mask] @ neighbours[class_mask])
    return residuals
