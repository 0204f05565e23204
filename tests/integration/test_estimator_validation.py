"""TextureClassifier's checks of labels, groups and parameters."""

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from support.textures import generate_dataset

import dtex
from dtex.tasks.training.sampling import list_records

IMAGES, LABELS = generate_dataset()
TEXT_LABELS = [f"c{label}" for label in LABELS]
MISSING_VALUES = [None, float("nan"), np.float32("nan"), pd.NA, pd.NaT, "", "  "]


def create_classifier(**parameters):
    return dtex.TextureClassifier("fast", settings={"views": "tone"}, **parameters)


@pytest.fixture(scope="module")
def model():
    return create_classifier().fit(IMAGES, LABELS)


@pytest.mark.parametrize("method_name", ["fit", "add", "audit", "score"])
@pytest.mark.parametrize("missing_value", MISSING_VALUES, ids=repr)
def test_missing_label_error_names_index(model, method_name, missing_value):
    labels = TEXT_LABELS.copy()
    labels[7] = missing_value
    with pytest.raises(dtex.InputError, match=r"y\[7\] is missing"):
        getattr(model, method_name)(IMAGES, labels)
    assert model.classes_.tolist() == [0, 3, 6]


@pytest.mark.parametrize(
    "labels",
    [
        pytest.param(np.array([0, np.nan, 1]), id="float"),
        pytest.param(np.ma.masked_equal([0, -1, 1], -1), id="masked"),
        pytest.param(pd.Series([0, None, 1], dtype="Int64"), id="nullable-integer"),
        pytest.param(pd.Series(["a", None, "b"], dtype="category"), id="categorical"),
        pytest.param(pd.DataFrame({"label": ["a", None, "b"]}), id="column"),
    ],
)
def test_missing_label_is_detected_in_container(labels):
    with pytest.raises(dtex.InputError, match=r"y\[1\] is missing"):
        create_classifier().fit(IMAGES[:3], labels)


def test_each_missing_group_is_separate_group():
    groups = [*MISSING_VALUES, None, "p", "p", "q", "q"]
    fitted = create_classifier().fit(IMAGES, LABELS, groups)
    group_ids = [record.group for record in list_records(fitted.model_)]
    assert sorted(group for group in group_ids if group.startswith("group ")) == ["group p"] * 2 + ["group q"] * 2
    assert len(set(group_ids)) == 10


def test_all_missing_groups_equal_no_groups(model):
    fitted = create_classifier().fit(IMAGES, LABELS, pd.Series([pd.NA] * len(IMAGES), dtype="string"))
    images, _ = generate_dataset([0, 1, 3], [9])
    assert fitted.classify(images) == model.classify(images)


@pytest.mark.parametrize(
    ("class_labels", "expected"),
    [
        ([True, False, False], [False, True]),
        ([True, 2, 1], [1, 2]),
        ([1, 1.0, 10], [1.0, 10.0]),
        ([np.uint8(10), np.int64(9), -1], [-1, 9, 10]),
        (["10", "9", "nan"], ["10", "9", "nan"]),
    ],
)
def test_classes_have_common_type_of_labels(class_labels, expected):
    labels = [label for label in class_labels for _ in range(4)]
    assert repr(create_classifier().fit(IMAGES, labels).classes_.tolist()) == repr(expected)


def test_score_weights_images(model):
    assert model.score(IMAGES[:2], pd.Series([0, 3], dtype=object), sample_weight=[3, 1]) == 0.75


@pytest.mark.parametrize(
    ("labels", "message"), [(LABELS[:3], r"len\(y\)=3 and len\(X\)=12"), (TEXT_LABELS, "y or sample_weight")]
)
def test_score_rejects_invalid_labels(model, labels, message):
    with pytest.raises(dtex.InputError, match=message):
        model.score(IMAGES, labels)


def test_audit_keeps_label_type():
    findings = create_classifier().audit(IMAGES, LABELS)
    assert sorted(finding.label for finding in findings) == LABELS.tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "label for each image; got y=None"),
        ({"y": LABELS[:3]}, r"len\(y\)=3 and len\(X\)=12"),
        ({"y": []}, r"len\(y\)=0 and len\(X\)=12"),
        ({"y": LABELS, "groups": [1, 2]}, r"len\(groups\)=2 and len\(X\)=12"),
        ({"y": "wood"}, r"y of shape \(\)"),
        ({"y": np.eye(12)}, r"y of shape \(12, 12\)"),
        ({"y": [[1], [1, 2]] * 6}, r"one label for each image; got the label \[1\]"),
        ({"y": np.array(TEXT_LABELS, dtype=bytes)}, "not bytes; got the label b'c0'"),
        ({"y": LABELS + 0.5}, "continuous values; got 0.5"),
        ({"y": ["Oak", "oak "] * 6}, "'Oak' and 'oak '"),
        ({"y": LABELS, "tiles": 3}, "tiles=3"),
        ({"y": LABELS, "tiles": "0x2"}, "0x2"),
        ({"y": LABELS, "label_pattern": "a"}, "label_pattern='a' would replace y"),
        ({"y": LABELS, "groups": LABELS, "group_pattern": "a"}, "group_pattern='a' would replace groups"),
        ({"y": LABELS, "exclude": "("}, "not a regular expression"),
        ({"y": LABELS, "exclude": ["a"]}, r"exclude=\['a'\]"),
        ({"y": LABELS, "excluded": "a"}, "no parameter excluded"),
    ],
)
def test_fit_rejects_invalid_argument(arguments, message):
    with pytest.raises(dtex.InputError, match=message):
        create_classifier().fit(IMAGES, **arguments)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("preset", "fastest"),
        ("preset", None),
        ("settings", "views=tone"),
        ("seed", 1.5),
        ("seed", -1),
        ("workers", 0),
        ("workers", -1),
        ("workers", "2"),
        ("store", 5),
        ("scheduler", 5),
    ],
)
def test_fit_rejects_invalid_constructor_parameter(name, value):
    classifier = create_classifier().set_params(**{name: value})
    with pytest.raises(dtex.InputError, match=rf"{name}.*{value}"):
        classifier.fit(IMAGES, LABELS)


@pytest.mark.parametrize(
    ("method_name", "name", "value"),
    [
        *(("classify", "unfamiliar", value) for value in (-0.1, 1, 5, float("nan"), "high")),
        *(("map", "window", value) for value in (0, -48, 47.5, "large")),
        ("map", "unfamiliar", 1.5),
        ("classify", "report", True),
        ("map", "output", 5),
        ("explain", "output", 5),
    ],
)
def test_method_rejects_invalid_parameter(model, method_name, name, value):
    with pytest.raises(dtex.InputError, match=f"got {name}={value!r}"):
        getattr(model, method_name)(IMAGES[0], **{name: value})


@pytest.mark.parametrize("method_name", ["save", "load"])
def test_model_path_must_be_path(model, method_name):
    with pytest.raises(dtex.InputError, match="got path=None"):
        getattr(model, method_name)(None)


@pytest.mark.parametrize("method_name", ["predict", "predict_proba", "transform", "classify", "map", "fit", "add"])
@pytest.mark.parametrize(
    "images",
    [[], np.array([]), np.empty((0, 48, 48)), np.empty((0, 2304)), pd.Series([]), pd.DataFrame({"path": []})],
    ids=["list", "vector", "stack", "matrix", "series", "table"],
)
def test_empty_input_raises_input_error(model, method_name, images):
    with pytest.raises(dtex.InputError, match=r"len\(X\)=0"):
        getattr(model, method_name)(images)


def test_empty_directory_raises_input_error(model, tmp_path):
    with pytest.raises(dtex.InputError, match="no images"):
        model.predict(tmp_path)


@pytest.mark.parametrize(
    "images", [None, 5, b"a.png", {"a": "a.png"}, np.array("a.png"), np.arange(5), [None]], ids=repr
)
def test_non_image_input_raises_input_error(model, images):
    with pytest.raises(dtex.InputError, match="X must"):
        model.predict(images)


@pytest.mark.parametrize("method_name", ["predict", "predict_proba", "transform", "classify", "map", "explain", "add"])
def test_unfitted_estimator_raises_not_fitted_error(method_name):
    with pytest.raises(NotFittedError):
        getattr(create_classifier(), method_name)(IMAGES[0])
