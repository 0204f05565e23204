"""The ``--model`` of a command that also works from a recipe alone."""

import click

from dtex.cli import options
from dtex.errors import InputError
lazy from dtex.config.recipe import Recipe
lazy from dtex.model.reader import Model

model_option = click.option("--model", type=options.LOCATION, help="A model to use, in place of --preset and --set.")


def open_optional_model(location: str | None, arguments: options.RecipeArguments) -> tuple[Recipe, Model | None]:
    """Return the recipe and any model. Raise InputError if the arguments ask for other views than the model has."""
    recipe = arguments.build_recipe()
    if location is None:
        return recipe, None
    model = Model.open(location)
    is_chosen = arguments.set or arguments.preset != options.RecipeArguments.preset
    if is_chosen and recipe.views != model.manifest.recipe.views:
        raise InputError(f"--model {location!r} has its own settings; leave out --preset and --set.")
    return recipe, model
