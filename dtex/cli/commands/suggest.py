"""The ``suggest`` command."""

import click

from dtex.cli import options
from dtex.cli.console import format_count, print_message, report_left_out
from dtex.cli.optional_model import model_option, open_optional_model
lazy from dtex.reporting.suggestion_lists import check_suggestion_output, read_retained_rows, save_suggestions
lazy from dtex.tasks.selection import SuggestionParameters, suggest_samples


@click.command("suggest")
@click.argument("images", type=options.LOCATION)
@click.option("-n", "--count", type=int, default=20, metavar="COUNT", help="The number of images to suggest (20).")
@click.option(
    "-o", "--output", type=options.LOCATION, required=True, help="A .csv list. One that has labels is extended."
)
@model_option
@options.tiles_option
@options.discovery_options
@options.recipe_options
@options.execution_options
def run_command(
    images: str,
    count: int,
    output: str,
    model: str | None,
    tiles: str | None,
    discovery: options.DiscoveryArguments,
    recipe_arguments: options.RecipeArguments,
    execution: options.ExecutionArguments,
) -> int:
    """List the IMAGES that are most worth labelling next."""
    parameters = SuggestionParameters.from_arguments(count=count, tiles=tiles)
    recipe, stored_model = open_optional_model(model, recipe_arguments)
    dataset = discovery.collect_samples(images, labelled=False)
    check_suggestion_output(output, dataset)
    retained_rows = read_retained_rows(output)
    with execution.open_runner() as runner:
        suggestions = suggest_samples(runner, recipe, dataset, parameters, stored_model, retained_rows)
    save_suggestions(output, suggestions.samples)

    exit_status = report_left_out(suggestions.unreadable)
    position = f", after its {format_count(len(retained_rows), 'earlier row')}" if retained_rows else ""
    print_message(f"Listed {format_count(len(suggestions.samples), 'image')} to label in {output}{position}.")
    if len(suggestions.samples) < count:
        print_message("The others are labelled, listed already, duplicates or unreadable.")
    return exit_status
