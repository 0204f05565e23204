"""The ``evaluate`` command."""

import click

from dtex.cli import options
from dtex.cli.annotation_options import AnnotationArguments, annotation_options
from dtex.cli.anomaly_evaluation import evaluate_on_defects
from dtex.cli.anomaly_models import build_anomaly_recipe
from dtex.cli.console import print_columns, print_result
from dtex.cli.evaluation_outputs import publish_changes, report_notes
from dtex.cli.pixel_evaluation import evaluate_on_annotations
from dtex.errors import InputError
lazy from dtex.config.anomaly import ANOMALY_PRESET
lazy from dtex.reporting.evaluation_tables import build_evaluation_tables
lazy from dtex.reporting.reports import render_evaluation_report
lazy from dtex.reporting.trial_outputs import EvaluationDirectory
lazy from dtex.tasks.evaluation.evaluate import EvaluationParameters, evaluate_recipe


@click.command("evaluate")
@click.argument("images", type=options.LOCATION)
@click.option("--train-per-class", metavar="N[,N…]", help="Training images for each class; the rest are tested.")
@click.option("--trials", type=int, metavar="T", help="Seeded splits of each size, or folds with --annotations (5).")
@click.option("--test", type=options.LOCATION, metavar="IMAGES", help="Train on all of IMAGES, and test on these.")
@click.option("--test-annotations", type=options.LOCATION, help="The ground truth for the test images' pixels.")
@click.option("--transductive", is_flag=True, help="Also learn from the test images, as `train --unlabelled` does.")
@click.option(
    "-o", "--output", type=options.LOCATION, help="A directory for results.json, report.html and each trial's files."
)
@options.tiles_option
@annotation_options
@options.discovery_options
@options.recipe_options
@options.execution_options
def run_command(
    images: str,
    train_per_class: str | None,
    trials: int | None,
    test: str | None,
    test_annotations: str | None,
    transductive: bool,
    output: str | None,
    tiles: str | None,
    annotation_arguments: AnnotationArguments,
    discovery: options.DiscoveryArguments,
    recipe_arguments: options.RecipeArguments,
    execution: options.ExecutionArguments,
) -> int:
    """Measure accuracy on labelled or annotated IMAGES, over seeded splits or a fixed one."""
    if recipe_arguments.preset == ANOMALY_PRESET:
        anomaly_recipe = build_anomaly_recipe(
            recipe_arguments,
            train_per_class=train_per_class,
            trials=trials,
            transductive=transductive,
            tiles=tiles,
            annotations=annotation_arguments.annotations,
        )
        return evaluate_on_defects(images, test, test_annotations, output, anomaly_recipe, discovery, execution)
    if annotation_arguments.annotations:
        if train_per_class or transductive or tiles:
            raise InputError(
                "--train-per-class, --transductive and --tiles apply to whole images' labels; "
                "leave them out with --annotations."
            )
        return evaluate_on_annotations(
            images, test, test_annotations, trials, output, annotation_arguments, discovery, recipe_arguments, execution
        )
    if test_annotations:
        raise InputError(f"--test-annotations {test_annotations!r} needs --annotations to train on; add that option.")
    recipe = recipe_arguments.build_recipe()
    parameters = EvaluationParameters.from_arguments(
        train_per_class=train_per_class, trials=trials, tiles=tiles, transductive=transductive
    )
    parameters.check_protocol(has_test_set=bool(test))
    dataset = discovery.collect_samples(images, labelled=True)
    test_set = discovery.collect_samples(test, labelled=True) if test else None
    directory = EvaluationDirectory.prepare_outputs(output, parameters, dataset, test_set) if output else None

    with execution.open_runner() as runner:
        evaluation = evaluate_recipe(runner, recipe, dataset, parameters, test_set)
        if directory:
            publish_changes(directory.build_changes(evaluation, render_evaluation_report(runner, evaluation)))

    results = evaluation.results
    for index, table in enumerate(build_evaluation_tables(results["runs"])):
        if index:
            print_result("")
        print_columns(table)
    return report_notes(results)
