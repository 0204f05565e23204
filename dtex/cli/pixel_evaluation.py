"""What ``evaluate`` does with annotations."""

from dataclasses import replace

from dtex.cli import options
from dtex.cli.annotation_options import AnnotationArguments
from dtex.cli.console import format_count, print_columns, print_result
from dtex.cli.evaluation_outputs import publish_changes, report_notes
lazy from dtex.config.pixel_recipe import build_pixel_recipe
lazy from dtex.reporting.pixel_reports import build_class_table, render_pixel_report
lazy from dtex.reporting.trial_outputs import EvaluationDirectory
lazy from dtex.tasks.evaluation.pixel_evaluation import PixelEvaluationParameters, evaluate_pixel_recipe


def evaluate_on_annotations(
    images: str,
    test: str | None,
    test_annotations: str | None,
    trials: int | None,
    output: str | None,
    annotation_arguments: AnnotationArguments,
    discovery: options.DiscoveryArguments,
    recipe_arguments: options.RecipeArguments,
    execution: options.ExecutionArguments,
) -> int:
    """Evaluate a pixel classifier's recipe, print each class's figures, and return the exit status."""
    recipe = build_pixel_recipe(recipe_arguments.preset, dict(recipe_arguments.set), recipe_arguments.seed)
    parameters = PixelEvaluationParameters.from_arguments(trials=trials)
    parameters.check_protocol(has_test_set=bool(test), has_test_annotations=bool(test_annotations))
    dataset = discovery.collect_samples(images, labelled=False)
    test_set = discovery.collect_samples(test, labelled=False) if test else None
    training = annotation_arguments.load_annotations(dataset.samples, discovery.encoding)
    truth = training
    if test_annotations:
        truth_arguments = replace(annotation_arguments, annotations=test_annotations)
        truth = truth_arguments.load_annotations((test_set or dataset).samples, discovery.encoding, for_training=False)
    directory = EvaluationDirectory.prepare_summary(output, dataset, test_set) if output else None

    with execution.open_runner() as runner:
        test_samples = test_set.samples if test_set else None
        evaluation = evaluate_pixel_recipe(runner, recipe, parameters, dataset.samples, training, truth, test_samples)
    results = evaluation.results
    if directory:
        publish_changes(directory.build_summary_changes(results, render_pixel_report(evaluation)))

    print_columns(build_class_table(results))
    print_result("")
    image_count = format_count(len(results["images"]), "test image" if test else "held-out image")
    print_result(f"Mean IoU {results['mean_iou']:.1%} on {image_count}.")
    print_result(
        f"{results['pixel_accuracy']:.1%} of the labelled pixels are correct, {results['unfamiliar']:.1%} unfamiliar "
        f"and {results['blank']:.1%} blank."
    )
    return report_notes(results)
