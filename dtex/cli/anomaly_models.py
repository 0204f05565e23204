"""What ``train`` and ``info`` do for an anomaly detector."""

from dtex.cli import options
from dtex.cli.console import format_count, print_message, report_left_out
from dtex.errors import InputError
lazy from dtex.classifiers.anomaly.calibration import convert_rate_to_threshold
lazy from dtex.config.anomaly import AnomalyRecipe
lazy from dtex.config.overrides import apply_overrides
lazy from dtex.model.anomaly_manifest import AnomalyManifest
lazy from dtex.tasks.anomaly.training import train_anomaly_model

_LISTED_RATES = (0.2, 0.1, 0.05, 0.02, 0.01, 0.001)


def build_anomaly_recipe(recipe_arguments: options.RecipeArguments, **other_options: object) -> AnomalyRecipe:
    """Return the recipe, or raise InputError if any of `other_options`, which do not apply, is given."""
    for name, value in other_options.items():
        if value is not None and value is not False:
            raise InputError(f"--{name.replace('_', '-')} does not apply to --preset anomaly; leave it out.")
    return apply_overrides(AnomalyRecipe(), dict(recipe_arguments.set), recipe_arguments.seed)


def train_on_good_images(
    images: str,
    model: str,
    recipe: AnomalyRecipe,
    discovery: options.DiscoveryArguments,
    execution: options.ExecutionArguments,
) -> int:
    """Train an anomaly detector, and return the exit status."""
    dataset = discovery.collect_samples(images, labelled=False)
    with execution.open_runner() as runner:
        result = train_anomaly_model(runner, model, recipe, dataset.samples)
    exit_status = report_left_out(result.unreadable)
    image_count = format_count(result.model.manifest.image_count, "good image")
    print_message(f"{model} holds an anomaly detector from {image_count}; use it with `dtex detect`.")
    return exit_status


def summarise_anomaly_model(manifest: AnomalyManifest) -> list[tuple[str, str]]:
    """Return the rows with which ``info`` describes an anomaly detector."""
    recipe = manifest.recipe
    threshold = convert_rate_to_threshold(recipe.false_reject_rate)
    return [
        ("Recipe", f"{recipe.preset} components={recipe.components} seed={recipe.seed}"),
        (
            "Training",
            f"{format_count(manifest.image_count, 'good image')}, {manifest.held_out_count:,} held out in turn",
        ),
        ("Features", "colour and grey" if manifest.colour_detector else "grey"),
        ("Threshold", f"{threshold:g}, which rejects about {100 * recipe.false_reject_rate:g}% of good images"),
    ]


def tabulate_thresholds() -> list[tuple[str, str]]:
    """Return a table of the threshold for each of a few false reject rates."""
    rows = [(f"{100 * rate:g}%", f"{convert_rate_to_threshold(rate):g}") for rate in _LISTED_RATES]
    return [("False rejects", "Threshold"), *rows]
