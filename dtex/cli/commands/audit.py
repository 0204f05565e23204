"""The ``audit`` command."""

from dataclasses import asdict

import click

from dtex.cli import options
from dtex.cli.console import check_table_output, print_message, report_unreadable, write_table
lazy from dtex.reporting.tables import AUDIT_COLUMNS, AUDIT_FINDINGS, convert_to_row, list_box_columns
lazy from dtex.tasks.audit import audit_samples
lazy from dtex.tasks.inputs import DiscoveryOptions
lazy from dtex.tasks.parameters import TilingParameters
lazy from dtex.tasks.unlabelled import collect_optionally_labelled, has_labels


@click.command("audit")
@click.argument("images", type=options.LOCATION)
@options.table_output_option
@options.tiles_option
@options.discovery_options
@options.recipe_options
@options.execution_options
def run_command(
    images: str,
    output: str | None,
    tiles: str | None,
    discovery: options.DiscoveryArguments,
    recipe_arguments: options.RecipeArguments,
    execution: options.ExecutionArguments,
) -> int:
    """Rank the likely wrong labels in IMAGES, and find duplicates. Those need no labels."""
    recipe = recipe_arguments.build_recipe()
    parameters = TilingParameters.from_arguments(tiles=tiles)
    dataset = collect_optionally_labelled(images, None, None, DiscoveryOptions.from_arguments(**asdict(discovery)))
    check_table_output(output, AUDIT_FINDINGS, dataset.input_paths)
    with execution.open_runner() as runner:
        samples, findings = audit_samples(runner, recipe, dataset, parameters)

    columns = [*AUDIT_COLUMNS, *list_box_columns(samples)]
    write_table(output, columns, map(convert_to_row, findings), samples, dataset.sources)
    doubtful_count = sum((finding.doubt or 0) > 0.5 for finding in findings)
    duplicate_count = sum(bool(finding.duplicate_of) for finding in findings)
    doubts = f"{doubtful_count:,} have a doubtful label" if has_labels(samples) else "none has a label to check,"
    print_message(f"Of {len(findings):,} samples, {doubts} and {duplicate_count:,} have a duplicate.")
    return report_unreadable(
        [(repr(finding.path), finding.reason) for finding in findings if finding.status == "unreadable"]
    )
