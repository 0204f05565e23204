import numpy as np
import pytest

from dtex import InputError
from dtex.config.overrides import build_recipe, list_overrides
from dtex.config.presets import PRESETS


def test_qualified_key_overrides_unqualified_key():
    recipe = build_recipe(
        "default", {"sift.descriptors": "7", "descriptors": "50", "levels": "1, 2,3", "shards": "4"}, 9
    )
    assert [recipe.views[name].descriptors for name in ("sift", "steered")] == [7, 50]
    assert {view.levels for view in recipe.views.values()} == {(1, 2, 3)}
    assert (recipe.shards, recipe.seed) == (4, 9)


def test_lc_crc_preset_matches_paper():
    view = build_recipe("lc-crc").views["sift"]
    assert (view.atoms, view.alpha, view.ridge, view.levels) == (1500, 0.05, 0.001, (6, 7, 8))
    assert (view.pooling, view.residual, view.map) == ("max", "min", "none")


@pytest.mark.parametrize("preset", PRESETS)
def test_overrides_round_trip(preset):
    recipe = build_recipe(preset, {"neighbours": 5, "recall": 0.9, "views": next(iter(PRESETS[preset]))})
    assert build_recipe(preset, list_overrides(recipe)) == recipe
    assert list_overrides(build_recipe(preset)) == {}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"atom": 5}, "did you mean 'atoms'"),
        ({"sift.alpah": 5}, "did you mean 'sift.alpha'"),
        ({"atoms": "many"}, "sift.atoms cannot be 'many'"),
        ({"atoms": 10**9}, "8192"),
        ({"alpha": "nan"}, "sift.alpha"),
        ({"levels": "30,31,32"}, "limit of 10,000"),
        ({"views": "sfit"}, "no view 'sfit'"),
        ({"kind": "klein"}, "no setting 'kind'"),
    ],
)
def test_invalid_setting_raises(settings, message):
    with pytest.raises(InputError, match=message):
        build_recipe("default", settings)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"preset": None}, "preset must be a string.* got preset=None"),
        ({"preset": ["fast"]}, r"got preset=\['fast'\]"),
        ({"settings": "atoms=5"}, "settings must be a mapping.* got settings='atoms=5'"),
        ({"settings": []}, r"got settings=\[\]"),
        ({"settings": {3: 5}}, "keys of settings must be strings.* got the key 3"),
        ({"seed": 1.5}, "seed must be an integer; got seed=1.5"),
        ({"seed": "1"}, "got seed='1'"),
        ({"seed": True}, "got seed=True"),
        ({"seed": np.array([1, 2])}, "seed must be an integer"),
        ({"seed": np.int64(-1)}, "seed cannot be -1"),
    ],
)
def test_invalid_argument_raises(arguments, message):
    with pytest.raises(InputError, match=message):
        build_recipe(**arguments)


def test_numpy_values_equal_python_values():
    numpy_settings = {
        np.str_("views"): np.array(["sift", "klein"]),
        "neighbours": np.int32(5),
        "ridge": np.float32(0.5),
        "scales": np.array([1.0, 0.5]),
        "levels": (np.int64(1), np.uint8(3)),
        "overlaps": np.array(0.25),
        "steered": np.True_,
        "index": np.str_("exact"),
    }
    python_settings = {
        "views": ["sift", "klein"],
        "neighbours": 5,
        "ridge": 0.5,
        "scales": (1.0, 0.5),
        "levels": (1, 3),
        "overlaps": 0.25,
        "steered": True,
        "index": "exact",
    }
    recipe = build_recipe(np.str_("fast"), numpy_settings, np.uint32(7))
    assert recipe.model_dump_json() == build_recipe("fast", python_settings, 7).model_dump_json()
