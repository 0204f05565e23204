"""The ``train`` command."""

from dataclasses import asdict

import click

from dtex.cli import options
from dtex.cli.annotation_options import AnnotationArguments, annotation_options
from dtex.cli.anomaly_models import build_anomaly_recipe, train_on_good_images
from dtex.cli.console import report_training
from dtex.cli.pixel_models import train_on_annotations
from dtex.errors import InputError
lazy from dtex.config.anomaly import ANOMALY_PRESET
lazy from dtex.model.writer import check_writable
lazy from dtex.tasks.inputs import DiscoveryOptions
lazy from dtex.tasks.parameters import TilingParameters
lazy from dtex.tasks.training.train import train_model
lazy from dtex.tasks.unlabelled import collect_unlabelled


@click.command("train")
@click.argument("images", type=options.LOCATION)
@click.argument("model", type=options.LOCATION)
@click.option("--unlabelled", type=options.LOCATION, metavar="IMAGES", help="Also learn from these, by self-training.")
@options.tiles_option
@annotation_options
@options.discovery_options
@options.recipe_options
@options.execution_options
def run_command(
    images: str,
    model: str,
    unlabelled: str | None,
    tiles: str | None,
    annotation_arguments: AnnotationArguments,
    discovery: options.DiscoveryArguments,
    recipe_arguments: options.RecipeArguments,
    execution: options.ExecutionArguments,
) -> int:
    """Learn from labelled IMAGES, or from good ones with --preset anomaly, and write the directory MODEL."""
    if recipe_arguments.preset == ANOMALY_PRESET:
        anomaly_recipe = build_anomaly_recipe(
            recipe_arguments, unlabelled=unlabelled, tiles=tiles, annotations=annotation_arguments.annotations
        )
        return train_on_good_images(images, model, anomaly_recipe, discovery, execution)
    if annotation_arguments.annotations:
        if unlabelled or tiles:
            raise InputError(
                "--unlabelled and --tiles apply to whole images' labels; leave them out with --annotations."
            )
        return train_on_annotations(images, model, annotation_arguments, discovery, recipe_arguments, execution)
    recipe = recipe_arguments.build_recipe()
    parameters = TilingParameters.from_arguments(tiles=tiles)
    dataset = discovery.collect_samples(images, labelled=True)
    pool = collect_unlabelled(unlabelled, DiscoveryOptions.from_arguments(**asdict(discovery))) if unlabelled else None
    check_writable(model)
    with execution.open_runner() as runner:
        result = train_model(runner, model, recipe, dataset, parameters, pool)
    return report_training(model, result)
