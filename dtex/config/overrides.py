"""Apply the overrides of ``--set`` to a preset, and list the overrides of a recipe."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from pydantic import ValidationError

from dtex.config.anomaly import ANOMALY_PRESET
from dtex.config.presets import PRESETS
from dtex.config.recipe import BaseRecipe, Recipe
from dtex.errors import InputError

type _ViewFields = dict[str, dict[str, Any]]  # the settings of each view, by view name

_RECIPE_KEYS = [key for key in Recipe.model_fields if key != "preset"]


def build_recipe(preset: str = "default", settings: Mapping[str, Any] | None = None, seed: int | None = None) -> Recipe:
    """Build a validated recipe from a preset and overrides.

    Parameters
    ----------
    preset : str, default="default"
        A key of `PRESETS`.
    settings : mapping of str to object, optional
        The overrides. A key is a setting of the recipe, ``VIEW.SETTING``, or an unqualified ``SETTING`` for every
        view that has it. ``views`` selects a subset of the preset's views. A value can be a string as given to
        ``--set``, a Python value, or a NumPy scalar or array.
    seed : int, optional
        The random seed. By default, that of `Recipe`.

    Returns
    -------
    Recipe
        The preset with the overrides applied.

    Raises
    ------
    InputError
        If an argument has the wrong type, if the preset, a view or a setting is unknown, or if a value is invalid.
    """
    preset = _validate_preset(preset)
    overrides = _validate_settings(settings)
    recipe_fields: dict[str, Any] = {"preset": preset}
    if seed is not None:
        recipe_fields["seed"] = _validate_seed(seed)
    views = {name: view.model_dump() for name, view in PRESETS[preset].items()}
    if "views" in overrides:
        views = _select_views(views, overrides.pop("views"), preset)
    # Qualified keys are applied last, so that they take precedence in any order.
    for key in sorted(overrides, key=lambda key: "." in key):
        if key in _RECIPE_KEYS:
            recipe_fields[key] = overrides[key]
        else:
            _apply_view_override(views, key, overrides[key], preset)
    try:
        return Recipe.model_validate(recipe_fields | {"views": views})
    except ValidationError as error:
        raise InputError(_describe_validation_error(error)) from None


def apply_overrides[R: BaseRecipe](recipe: R, settings: Mapping[str, Any] | None = None, seed: int | None = None) -> R:
    """Apply overrides to a recipe that has no views. The arguments and errors are those of `build_recipe`."""
    overrides = _validate_settings(settings)
    valid_keys = [key for key in type(recipe).model_fields if key != "preset"]
    for key in overrides.keys() - valid_keys:
        raise InputError(f"This model has no setting {key!r}; choose from {', '.join(valid_keys)}.")
    seed_field = {} if seed is None else {"seed": _validate_seed(seed)}
    try:
        return recipe.model_validate(recipe.model_dump() | seed_field | overrides)
    except ValidationError as error:
        raise InputError(_describe_validation_error(error)) from None


def list_overrides(recipe: Recipe) -> dict[str, Any]:
    """List the differences between a recipe and its preset.

    Parameters
    ----------
    recipe : Recipe
        The recipe to describe.

    Returns
    -------
    dict of str to object
        The `settings` with which `build_recipe` reproduces `recipe`, except for its seed.
    """
    preset_views = PRESETS.get(recipe.preset, {})
    # Pydantic's exclude_defaults does not apply to a field that has a custom serializer.
    recipe_fields = recipe.model_dump(exclude={"preset", "views", "seed"})
    overrides = {key: value for key, value in recipe_fields.items() if value != Recipe.model_fields[key].default}
    if list(recipe.views) != list(preset_views):
        overrides["views"] = list(recipe.views)
    for name, view in recipe.views.items():
        defaults = preset_views[name].model_dump() if name in preset_views else {}
        overrides |= {f"{name}.{key}": value for key, value in view.model_dump().items() if value != defaults.get(key)}
    return overrides


def find_closest_name(name: str, valid_names: Iterable[str]) -> str:
    """Find the valid name that is most similar to a misspelt one.

    Parameters
    ----------
    name : str
        The misspelt name, which is compared in lower case.
    valid_names : iterable of str
        At least one candidate.

    Returns
    -------
    str
        The most similar of `valid_names`.
    """
    return difflib.get_close_matches(name.lower(), list(valid_names), n=1, cutoff=0)[0]


def _convert_numpy_values(value: Any) -> Any:
    """Convert NumPy scalars and arrays to Python values, also inside lists and tuples."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_convert_numpy_values(item) for item in value]
    return value


def _validate_preset(preset: object) -> str:
    if not isinstance(preset, str):
        raise InputError(f"preset must be a string, one of {', '.join(PRESETS)}; got preset={preset!r}.")
    preset = str(preset)  # numpy.str_ is a subclass
    if preset == ANOMALY_PRESET:
        raise InputError(f"The preset {preset!r} does not classify; use it with train, evaluate or AnomalyDetector.")
    if preset not in PRESETS:
        raise InputError(f"There is no preset {preset!r}; choose from {', '.join(PRESETS)}.")
    return preset


def _validate_settings(settings: object) -> dict[str, Any]:
    """Return `settings` with normalised keys and Python values."""
    if settings is None:
        return {}
    if not isinstance(settings, Mapping):
        raise InputError(f"settings must be a mapping such as {{'neighbours': 20}}; got settings={settings!r}.")
    overrides = {}
    for key, value in settings.items():
        if not isinstance(key, str):
            raise InputError(f"The keys of settings must be strings such as 'neighbours'; got the key {key!r}.")
        overrides[key.strip().replace("-", "_")] = _convert_numpy_values(value)
    return overrides


def _validate_seed(seed: object) -> int:
    value = _convert_numpy_values(seed)
    if isinstance(value, bool) or not isinstance(value, int):
        raise InputError(f"seed must be an integer; got seed={seed!r}.")
    return value


def _select_views(views: _ViewFields, selection: Any, preset: str) -> _ViewFields:
    """Return the views in `selection`, a list or a comma-separated string, in the preset's order."""
    if not isinstance(selection, list):
        selection = str(selection).split(",")
    selected_names = [str(name).strip() for name in selection]
    for name in selected_names:
        if name not in views:
            raise InputError(f"The preset {preset} has no view {name!r}; choose from {', '.join(views)}.")
    return {name: fields for name, fields in views.items() if name in selected_names}


def _apply_view_override(views: _ViewFields, key: str, value: Any, preset: str) -> None:
    """Assign `value` in the view that `key` names or, if `key` is unqualified, in every view that has the setting."""
    view_name, _, setting = key.rpartition(".")
    targets = [fields for name, fields in views.items() if view_name in ("", name) and setting in fields]
    if not targets or setting == "kind":
        suggestion = find_closest_name(key, _list_valid_keys(views, qualified=bool(view_name)))
        raise InputError(f"The preset {preset} has no setting {key!r}; did you mean {suggestion!r}?")
    for fields in targets:
        fields[setting] = value


def _list_valid_keys(views: _ViewFields, *, qualified: bool) -> list[str]:
    keys = set(_RECIPE_KEYS)
    for name, fields in views.items():
        prefix = f"{name}." if qualified else ""
        keys.update(prefix + setting for setting in fields if setting != "kind")
    return sorted(keys)


def _describe_validation_error(error: ValidationError) -> str:
    details = error.errors()[0]
    if isinstance(cause := details.get("ctx", {}).get("error"), InputError):
        return str(cause)
    location = details["loc"]
    # The location of a view's setting is ("views", view name, kind, setting).
    key_parts = location[1:2] + location[3:4] if location[:1] == ("views",) else location[:1]
    key = ".".join(map(str, key_parts)) or "views"
    if details["type"] == "value_error":
        return f"The settings of {key} are inconsistent: {details['ctx']['error']}."
    return f"The setting {key} cannot be {details['input']!r}: {details['msg'].lower()}."
