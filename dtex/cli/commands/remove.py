"""The ``remove`` command."""

import click

from dtex.cli import options
from dtex.cli.console import report_training
lazy from dtex.model.reader import Model
lazy from dtex.tasks.inputs import collect_samples
lazy from dtex.tasks.training.update import remove_samples


@click.command("remove")
@click.argument("model", type=options.LOCATION)
@click.option("--label", multiple=True, metavar="NAME", help="A class to remove. Repeatable.")
@click.option("--image", multiple=True, type=options.LOCATION, help="An image to remove. Repeatable.")
@options.execution_options
def run_command(
    model: str, label: tuple[str, ...], image: tuple[str, ...], execution: options.ExecutionArguments
) -> int:
    """Remove classes or images from MODEL."""
    if not label and not image:
        raise click.UsageError("Give --label NAME or --image PATH.", click.get_current_context())
    stored_model = Model.open(model)
    images = collect_samples(image).samples if image else []
    with execution.open_runner() as runner:
        result = remove_samples(runner, stored_model, label, images)
    return report_training(model, result)
