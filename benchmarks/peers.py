"""Time one peer implementation in a separate process, which may have another BLAS kernel or an older Python.

Usage: peers.py NAME FILE.npz. The file holds the inputs, and is replaced by the outputs.

Each `prepare_*` function does the imports and conversions, which are not timed, and returns the function to time.
"""

import sys
import time
from collections.abc import Callable

import numpy as np
import threadpoolctl

Inputs = dict[str, np.ndarray]
Workload = Callable[[], np.ndarray]

L1_PENALTY = 0.05
SKLEARN_BATCH_SIZE = 256


def prepare_spams_lasso(inputs: Inputs) -> Workload:
    """Return a function that computes the sparse codes of `vectors` over `atoms` with SPAMS."""
    import spams

    vectors = np.asfortranarray(inputs["vectors"].T)
    atoms = np.asfortranarray(inputs["atoms"].T)
    return lambda: spams.lasso(vectors, D=atoms, lambda1=L1_PENALTY, mode=2, numThreads=1).T.toarray()


def prepare_spams_dictionary(inputs: Inputs) -> Workload:
    """Return a function that learns `atom_count` atoms from `batch_count` minibatches of `vectors` with SPAMS."""
    import spams

    vectors = np.asfortranarray(inputs["vectors"].T)
    options = {"K": int(inputs["atom_count"]), "iter": int(inputs["batch_count"]), "batchsize": 512}
    return lambda: spams.trainDL(vectors, **options, lambda1=L1_PENALTY, mode=2, numThreads=1, verbose=False).T


def prepare_sklearn_dictionary(inputs: Inputs) -> Workload:
    """Return a function that learns `atom_count` atoms with scikit-learn, and starts no minibatch after `timeout`."""
    from sklearn.decomposition import MiniBatchDictionaryLearning

    learner = MiniBatchDictionaryLearning(int(inputs["atom_count"]), alpha=L1_PENALTY, random_state=0)
    vectors = inputs["vectors"].astype(np.float64)

    def learn_dictionary() -> np.ndarray:
        """Fit minibatches until the timeout, and return the atoms."""
        deadline = time.process_time() + float(inputs["timeout"])
        for start in range(0, len(vectors), SKLEARN_BATCH_SIZE):
            if time.process_time() < deadline:
                learner.partial_fit(vectors[start : start + SKLEARN_BATCH_SIZE])
        return learner.components_

    return learn_dictionary


def prepare_metric_learn_lmnn(inputs: Inputs) -> Workload:
    """Return a function that fits an LMNN projection in at most `iteration_count` iterations with metric-learn."""
    from metric_learn import LMNN

    learner = LMNN(n_neighbors=3, init="identity", max_iter=int(inputs["iteration_count"]))
    return lambda: learner.fit(inputs["vectors"], inputs["labels"]).components_


PEERS = {
    "spams_lasso": prepare_spams_lasso,
    "spams_dictionary": prepare_spams_dictionary,
    "sklearn_dictionary": prepare_sklearn_dictionary,
    "metric_learn_lmnn": prepare_metric_learn_lmnn,
}


def main(name: str, path: str) -> None:
    """Run the peer `name` on the inputs in `path`, and write its result, CPU time and BLAS kernels there."""
    with np.load(path) as inputs:
        workload = PEERS[name](dict(inputs))
    start_time = time.process_time()
    result = workload()
    seconds = time.process_time() - start_time
    kernels = {library["architecture"] for library in threadpoolctl.threadpool_info() if library.get("architecture")}
    np.savez(path, result=result, seconds=seconds, blas_kernels="/".join(sorted(kernels)))


if __name__ == "__main__":
    main(*sys.argv[1:])
