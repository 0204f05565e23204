"""The ``embed`` command."""

import click

from dtex.cli import options
from dtex.cli.console import format_count, print_message, report_unreadable
from dtex.cli.optional_model import model_option, open_optional_model
lazy from dtex.reporting.vector_outputs import check_vector_output, save_vectors
lazy from dtex.tasks.embedding import embed_dataset
lazy from dtex.tasks.parameters import TilingParameters

_MAX_LISTED_ERRORS = 10  # the output has the rest


@click.command("embed")
@click.argument("images", type=options.LOCATION)
@click.option("-o", "--output", type=options.LOCATION, required=True, help="A .zarr directory.")
@model_option
@options.tiles_option
@options.input_options
@options.recipe_options
@options.execution_options
def run_command(
    images: str,
    output: str,
    model: str | None,
    tiles: str | None,
    discovery: options.DiscoveryArguments,
    recipe_arguments: options.RecipeArguments,
    execution: options.ExecutionArguments,
) -> int:
    """Write one vector for each of IMAGES, which need no labels."""
    parameters = TilingParameters.from_arguments(tiles=tiles)
    recipe, stored_model = open_optional_model(model, recipe_arguments)
    dataset = discovery.collect_samples(images, labelled=False)
    check_vector_output(output)
    with execution.open_runner() as runner:
        embedded = embed_dataset(runner, recipe, dataset, parameters, stored_model)
    save_vectors(output, embedded)

    results = zip(embedded.samples, embedded.error_messages, strict=True)
    errors = [(str(sample), message) for sample, message in results if message]
    row_count, dimensions = embedded.vectors.shape
    print_message(f"Wrote {format_count(row_count, 'vector')} of {dimensions:,} dimensions to {output}.")
    return report_unreadable(errors, max_count=_MAX_LISTED_ERRORS)
