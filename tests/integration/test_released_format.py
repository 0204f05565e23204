"""A model written today has every name that format 1 wrote, with the same spelling.

A name is a path in the manifest, with `*` for a view's name or a list index. A later format may only add names:
list them in ADDED_NAMES and ADDED_RECORD_FIELDS.
"""

import json
import re
from pathlib import Path

import pytest
import zarr
from support.released.archive import extract_fixture, find_manifest, list_model_names, read_manifest

import dtex

VIEW_SETTINGS = (
    "kind weight map dimensions shrinkage scorer neighbours ridge residual "
    "scales follow_size extent levels query_levels overlaps"
)
ADDED_VIEW_SETTINGS = "ridge_fraction novelty_weight"
# Additions since format 1, in the notation of FORMAT_1_NAMES.
ADDED_NAMES = {
    "": "normalisation tile region_shards ridge_classifier",
    "calibration": "label_scores held_out_regions median_log_distance undiscounted_percentiles",
    "ridge_classifier": "name digests",
    "parts": "ridge",
    "parts.ridge": "embeddings groups coefficients held_out_scores",
    "recipe.views.sift": f"{ADDED_VIEW_SETTINGS} weighted",
    "recipe.views.klein": ADDED_VIEW_SETTINGS,
    "recipe.views.colour": ADDED_VIEW_SETTINGS,
    "recipe.views.backbone": f"{ADDED_VIEW_SETTINGS} class_token tokens",
    "recipe.views.covariance": f"{VIEW_SETTINGS} {ADDED_VIEW_SETTINGS} filters",
    "recipe.views.tails": f"{VIEW_SETTINGS} {ADDED_VIEW_SETTINGS} filters span",
    "tile": "height width max_untiled_area",
}
ADDED_RECORD_FIELDS = ["location", "statistics", "is_inferred", "channels", "pixel_size"]

# Each parent path, and the names under it. "parts" lists the parts, and "parts.PART" the arrays of one.
FORMAT_1_NAMES = {
    "": "format written_by recipe classes label_type seen views shards twins calibration digest",
    "recipe": "preset views seed dictionary index recall shards unfamiliar",
    "recipe.views.sift": (
        f"{VIEW_SETTINGS} steered bin_size step descriptors floor components pooling atoms alpha rounds minibatch"
    ),
    "recipe.views.klein": f"{VIEW_SETTINGS} span sizes cutoff dense invariant contrast black threshold drawn kept",
    "recipe.views.colour": f"{VIEW_SETTINGS} span tones hues",
    "recipe.views.backbone": f"{VIEW_SETTINGS} backbone depths precision",
    "seen": "grey blank darkest side",
    "views.*": "learned map shared dimensions neighbours index width recall weight",
    "views.*.learned": "name digests",
    "views.*.map": "name digests",
    "views.*.shared": "name digests",
    "shards.*": "size images ponds",
    "shards.*.images": "name digests",
    "shards.*.ponds.*": "part rows",
    "shards.*.ponds.*.part": "name digests",
    "calibration": "temperature held_out familiarity",
    "parts": "VIEW-learned VIEW-map VIEW-index VIEW-rows-N images-N",
    "parts.VIEW-learned": "centre projection dictionary",
    "parts.VIEW-map": "mean matrix anchor",
    "parts.VIEW-index": "centres",
    "parts.VIEW-rows-N": "rows origins cells graph",
    "parts.images-N": "records thumbnails thumbnail_ends",
}
FORMAT_1_RECORD_FIELDS = ["name", "label", "group", "digest", "box"]

# As 0.1.0 writes it for the preset `pretrained`. No fixture has this view, which needs a download.
FORMAT_1_BACKBONE_SETTINGS = {
    "weight": 10.0,
    "map": "whiten",
    "dimensions": 192,
    "shrinkage": 1.0,
    "scorer": "lc-crc",
    "neighbours": 40,
    "ridge": 0.05,
    "residual": "mean",
    "scales": [1.8, 1.12, 0.7],
    "follow_size": True,
    "extent": 280,
    "levels": [1, 2],
    "query_levels": [1],
    "overlaps": [0.5],
    "kind": "backbone",
    "backbone": "facebook/dinov2-small",
    "depths": [0.67],
    "precision": "auto",
}
SMALL_RECIPES = {
    "default": {"index": "cells", "atoms": 16, "rounds": 1, "minibatch": 64, "components": 8, "dimensions": 8},
    "klein": {"index": "nndescent", "drawn": 200, "kept": 100},
}


def expand_names(table):
    return {f"{parent}.{name}".lstrip(".") for parent, names in table.items() for name in names.split()}


def collect_part_names(model_directory, part):
    """Yield the generic name of a part, and of each array that it has on disk."""
    suffix = re.fullmatch(r"\d{10}-[0-9a-f]{12}-(?:\d+-)?(.+)", part["name"])[1]
    generic_name = re.sub(r"-\d+$", "-N", re.sub(r"^(?!images)[a-z]+-", "VIEW-", suffix))
    yield f"parts.{generic_name}"
    for array_name in part["digests"]:
        assert (model_directory / "parts" / part["name"] / array_name / "zarr.json").is_file()
        yield f"parts.{generic_name}.{array_name}"


def collect_names(model_directory, value, path=""):
    """Yield the names in `value`, which is at `path` in the manifest."""
    if isinstance(value, list):
        for element in value:
            yield from collect_names(model_directory, element, f"{path}.*")
    elif not isinstance(value, dict) or path == "classes" or path.endswith(".digests"):
        return
    elif path in ("views", "recipe.views", "shards.*.ponds"):
        for view in value.values():
            yield from collect_names(model_directory, view, f"{path}.{view.get('kind', '*')}")
    else:
        if "digests" in value:
            yield from collect_part_names(model_directory, value)
        for key, child in value.items():
            child_path = f"{path}.{key}".lstrip(".")
            yield child_path
            yield from collect_names(model_directory, child, child_path.replace("region_shards", "shards"))


def collect_model_names(model_directories):
    return {name for directory in model_directories for name in collect_names(directory, read_manifest(directory))}


def read_records(model_directory):
    records = []
    for shard in read_manifest(model_directory)["shards"]:
        array = zarr.open_array(model_directory / "parts" / shard["images"]["name"] / "records", mode="r")
        records += json.loads(array[:].tobytes())
    return records


def extract_backbone_model(parent_directory):
    """Extract a model, and add to its recipe a backbone view that it does not use."""
    model_directory = extract_fixture("single-image", parent_directory) / "model"
    manifest = read_manifest(model_directory)
    manifest["recipe"]["views"]["backbone"] = FORMAT_1_BACKBONE_SETTINGS
    del manifest["digest"]
    find_manifest(model_directory).write_text(json.dumps(manifest))
    return model_directory


@pytest.fixture(scope="module")
def training_paths(tmp_path_factory):
    """Return two colour images of each of two classes."""
    image_directory = extract_fixture("exact-colour", tmp_path_factory.mktemp("images")) / "images"
    return [image_directory / name for name in ("0-21.png", "0-22.png", "3-21.png", "3-22.png")]


@pytest.fixture(scope="module")
def current_models(training_paths, tmp_path_factory):
    """Return the directories of models that today's code wrote."""
    directory = tmp_path_factory.mktemp("models")
    for preset, settings in SMALL_RECIPES.items():
        model = dtex.TextureClassifier(preset, settings=settings, workers=1)
        model.fit(training_paths, ["a", "a", "b", "b"]).save(directory / preset)
    return [directory / preset for preset in SMALL_RECIPES]


@pytest.fixture(scope="module")
def current_names(current_models, tmp_path_factory):
    directory = tmp_path_factory.mktemp("backbone")
    dtex.TextureClassifier.load(extract_backbone_model(directory), workers=1).save(directory / "copy")
    # The copy's other names come from the release, and would hide a renamed array.
    backbone_names = {name for name in collect_model_names([directory / "copy"]) if ".backbone." in name}
    return collect_model_names(current_models) | backbone_names


def test_format_1_names_match_released_models(tmp_path):
    model_directories = [extract_fixture(name, tmp_path) / "model" for name in list_model_names()]
    model_directories.append(extract_backbone_model(tmp_path / "edited"))
    assert collect_model_names(model_directories) == expand_names(FORMAT_1_NAMES)
    record_lengths = {len(record) for directory in model_directories for record in read_records(directory)}
    assert record_lengths == {len(FORMAT_1_RECORD_FIELDS)}


def test_current_models_have_every_format_1_name(current_names):
    assert expand_names(FORMAT_1_NAMES) - current_names == set()


def test_added_names_are_listed(current_models, current_names):
    assert current_names - expand_names(FORMAT_1_NAMES) == expand_names(ADDED_NAMES)
    assert {len(record) for record in read_records(current_models[0])} == {
        len(FORMAT_1_RECORD_FIELDS + ADDED_RECORD_FIELDS)
    }


def test_model_directory_has_format_1_layout(current_models):
    assert zarr.open_group(current_models[0], mode="r").attrs["dtex"] == "model"
    assert find_manifest(current_models[0]).name == "00000001.json"


@pytest.mark.parametrize(
    ("groups", "labels", "expected_group"),
    [
        pytest.param(["p", "q", "r", "s"], ["a", "a", "b", "b"], "group p", id="explicit-group"),
        pytest.param(None, ["a", "a", "b", "b"], "image {digest}", id="no-group"),
        pytest.param(None, ["a", "b", "c", "d"], "image {digest} at (24, 0, 24, 24)", id="single-image-class"),
    ],
)
def test_records_start_with_format_1_fields(groups, labels, expected_group, training_paths, tmp_path):
    model = dtex.TextureClassifier("fast", settings={"views": "tone"}, workers=1)
    model.fit(training_paths, labels, groups, tiles="2x2").save(tmp_path / "model")
    name, label, group, digest, box = read_records(tmp_path / "model")[1][: len(FORMAT_1_RECORD_FIELDS)]
    assert Path(name) == training_paths[0]
    assert label == "a"
    assert group == expected_group.format(digest=digest)
    assert re.fullmatch("[0-9a-f]{16,}", digest)
    assert box == [24, 0, 24, 24]


def test_file_digest_matches_released_digest(current_models):
    """`add` recognises an image that a released model holds by this digest."""
    digest = read_records(current_models[0])[0][FORMAT_1_RECORD_FIELDS.index("digest")]
    assert digest == "39d72f18b5ef852fa8bbf6cd552d90f5"
