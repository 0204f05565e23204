"""The ``explain`` command."""

import click

from dtex.cli import options
from dtex.cli.console import print_message
lazy from dtex.model.reader import Model
lazy from dtex.reporting.explanations import check_explanation_output, save_explanation
lazy from dtex.tasks.explanation import explain_sample, get_only_sample


@click.command("explain")
@click.argument("model", type=options.LOCATION)
@click.argument("image", type=options.LOCATION)
@click.option("-o", "--output", type=options.LOCATION, required=True, help="A .png file.")
@options.input_options
@options.execution_options
def run_command(
    model: str, image: str, output: str, discovery: options.DiscoveryArguments, execution: options.ExecutionArguments
) -> None:
    """Show which of MODEL's training regions reconstructed IMAGE."""
    stored_model = Model.open(model)
    dataset = discovery.collect_samples(image, labelled=False)
    sample = get_only_sample(dataset.samples)
    check_explanation_output(output, dataset.input_paths)
    with execution.open_runner() as runner:
        explanation = explain_sample(runner, stored_model, sample)
    save_explanation(output, explanation)
    prediction = explanation.prediction
    print_message(
        f"{prediction.label}, with confidence {prediction.confidence:.1%} ({prediction.status}). {output} shows why."
    )
