"""The ``add`` command."""

import click

from dtex.cli import options
from dtex.cli.console import report_training
lazy from dtex.model.reader import Model
lazy from dtex.tasks.parameters import TilingParameters
lazy from dtex.tasks.training.update import add_samples


@click.command("add")
@click.argument("model", type=options.LOCATION)
@click.argument("images", type=options.LOCATION)
@options.tiles_option
@options.discovery_options
@options.execution_options
def run_command(
    model: str,
    images: str,
    tiles: str | None,
    discovery: options.DiscoveryArguments,
    execution: options.ExecutionArguments,
) -> int:
    """Add labelled IMAGES, of known or new classes, to MODEL. An image that it holds takes the new label."""
    stored_model = Model.open(model)
    parameters = TilingParameters.from_arguments(tiles=tiles)
    dataset = discovery.collect_samples(images, labelled=True)
    with execution.open_runner() as runner:
        result = add_samples(runner, stored_model, dataset, parameters)
    return report_training(model, result)
