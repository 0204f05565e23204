"""What ``evaluate`` does with the anomaly preset."""

from dataclasses import asdict

from dtex.cli import options
from dtex.cli.console import print_columns, print_result
from dtex.cli.evaluation_outputs import publish_changes, report_notes
lazy from dtex.config.anomaly import AnomalyRecipe
lazy from dtex.reporting.anomaly_reports import build_threshold_table, render_anomaly_report
lazy from dtex.reporting.heat_maps import render_heat_map
lazy from dtex.reporting.trial_outputs import EvaluationDirectory
lazy from dtex.tasks.anomaly.evaluation import evaluate_anomaly_recipe
lazy from dtex.tasks.anomaly.evaluation_sets import collect_evaluation_sets
lazy from dtex.tasks.inputs import DiscoveryOptions


def evaluate_on_defects(
    images: str,
    test: str | None,
    test_annotations: str | None,
    output: str | None,
    recipe: AnomalyRecipe,
    discovery: options.DiscoveryArguments,
    execution: options.ExecutionArguments,
) -> int:
    """Evaluate an anomaly detector's recipe, print its figures, and return the exit status."""
    discovery_options = DiscoveryOptions.from_arguments(**asdict(discovery))
    sets = collect_evaluation_sets(images, test, None, test_annotations, discovery_options)
    directory = EvaluationDirectory.prepare_summary(output, sets.training, sets.test) if output else None
    with execution.open_runner() as runner:
        evaluation = evaluate_anomaly_recipe(runner, recipe, sets, render_heat_map)
    results = evaluation.results
    if directory:
        publish_changes(directory.build_summary_changes(results, render_anomaly_report(evaluation)))

    print_columns(build_threshold_table(results))
    print_result("")
    aupro = "" if results["aupro"] is None else f" and AUPRO {results['aupro']:.1%}"
    print_result(
        f"Image AUROC {results['auroc']:.1%}{aupro}, "
        f"on {results['good_count']:,} good and {results['defective_count']:,} defective images."
    )
    print_result(
        f"Apply the recommended threshold with `dtex detect --threshold {results['recommended']['threshold']}`."
    )
    return report_notes(results)
