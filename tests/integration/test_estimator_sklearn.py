"""TextureClassifier inside scikit-learn's tools, and inside a host process that has its own threads or client."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import cv2
import distributed
import numpy as np
import pandas as pd
import pytest
import sklearn
import threadpoolctl
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score, cross_validate
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from support.textures import generate_dataset

import dtex
from dtex.tasks.training.sampling import list_records

IMAGES, LABELS = generate_dataset()


def create_classifier(**parameters):
    return dtex.TextureClassifier("fast", settings={"views": "tone"}, **parameters)


def read_thread_counts():
    thread_counts = {library["filepath"]: library["num_threads"] for library in threadpoolctl.threadpool_info()}
    return thread_counts, cv2.getNumThreads()


@pytest.fixture(scope="module")
def model():
    return create_classifier().fit(IMAGES, LABELS)


def test_model_selection_accepts_list_and_stack():
    images, labels = generate_dataset([0, 1, 2, 3, 10], range(5, 11), size=96)
    assert cross_val_score(dtex.TextureClassifier("fast"), images, labels, cv=2).min() > 0.9
    search = GridSearchCV(dtex.TextureClassifier(), {"preset": ["fast", "klein"]}, cv=2, error_score="raise")
    assert search.fit(np.stack(images), labels).score(images, labels) == 1


def test_metadata_routing_passes_groups_to_clones():
    with sklearn.config_context(enable_metadata_routing=True):
        classifier = create_classifier().set_fit_request(groups=True)
        groups = np.arange(12) % 4
        results = cross_validate(
            classifier, IMAGES, LABELS, cv=GroupKFold(2), params={"groups": groups}, return_estimator=True
        )
    group_ids = [record.group for fitted in results["estimator"] for record in list_records(fitted.model_)]
    assert sorted(group_ids) == [f"group {group}" for group in sorted(groups)]


def test_set_output_returns_table_with_input_index(model):
    images = pd.Series(IMAGES, index=list("abcdefghijkl"))
    classifier = clone(create_classifier().set_output(transform="pandas"))
    for table in classifier.fit_transform(images, LABELS), classifier.transform(images):
        assert table.index.equals(images.index)
        assert table.columns.tolist() == [f"tone_{index}" for index in range(table.shape[1])]
        np.testing.assert_array_equal(table, model.transform(IMAGES))


def test_pipeline_passes_feature_names_of_every_view():
    pipeline = make_pipeline(dtex.TextureClassifier("fast"), KNeighborsClassifier(1)).set_output(transform="pandas")
    assert pipeline.fit(IMAGES, LABELS).score(IMAGES, LABELS) == 1
    feature_names = pipeline[-1].feature_names_in_
    np.testing.assert_array_equal(feature_names, pipeline[0].get_feature_names_out())
    active_views = {view for view, weight in pipeline[0].weights_.items() if weight}
    assert {name.rpartition("_")[0] for name in feature_names} == active_views


def test_clone_copies_settings_and_drops_model(model):
    cloned = clone(model)
    assert cloned.get_params() == model.get_params()
    assert cloned.settings is not model.settings
    assert not hasattr(cloned, "classes_")


def test_clone_accepts_subclass_with_other_parameters():
    class FastClassifier(dtex.TextureClassifier):
        def __init__(self, seed=None):
            super().__init__("fast", seed=seed)

    assert clone(FastClassifier(seed=3)).get_params() == {"seed": 3}


def test_clone_shares_client_and_leaves_it_running(model):
    with distributed.Client(
        processes=False,
        n_workers=1,
        threads_per_worker=1,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    ) as client:
        classifier = create_classifier(scheduler=client)
        cloned = clone(classifier)
        assert cloned.scheduler is client
        assert classifier.scheduler is client
        expected = model.predict_proba(IMAGES)
        np.testing.assert_array_equal(cloned.fit(IMAGES, LABELS).predict_proba(IMAGES), expected)
        assert cloned.classify([IMAGES[0], [[1, 2], [3]]])[1].status == "unreadable"
        assert pickle.loads(pickle.dumps(classifier)).scheduler == client.scheduler.address
        assert client.submit(abs, -1).result() == 1


def test_concurrent_calls_match_serial_calls_and_restore_thread_counts(model):
    methods = [model.predict_proba, model.transform]
    expected_results = [method(IMAGES) for method in methods]
    opencv_thread_count = cv2.getNumThreads()
    cv2.setNumThreads(3)
    try:
        with threadpoolctl.threadpool_limits(2), ThreadPoolExecutor(4) as executor:
            expected_counts = read_thread_counts()
            fit_future = executor.submit(create_classifier().fit, IMAGES, LABELS)
            failing_future = executor.submit(model.predict, [np.empty((0, 0))])
            futures = [executor.submit(method, IMAGES) for method in methods * 4]
            for future, expected in zip(futures, expected_results * 4, strict=True):
                np.testing.assert_array_equal(future.result(), expected)
            assert isinstance(failing_future.exception(), dtex.InputError)
            assert fit_future.result().weights_ == model.weights_
            assert read_thread_counts() == expected_counts
    finally:
        cv2.setNumThreads(opencv_thread_count)
