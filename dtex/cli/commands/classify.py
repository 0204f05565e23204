"""The ``classify`` command."""

import contextlib
from collections import Counter
from dataclasses import asdict
from itertools import chain

import click

from dtex.cli import options
from dtex.cli.console import check_table_output, open_table, print_message, report_unreadable
from dtex.errors import InputError
lazy from dtex.datasets.packed_samples import PackedSamples
lazy from dtex.io.output_checks import check_output
lazy from dtex.io.outputs import resolve_location
lazy from dtex.model.reader import Model
lazy from dtex.pipeline.decisions import Decisions
lazy from dtex.reporting.reports import CLASSIFICATION_REPORT, save_classification_report
lazy from dtex.reporting.tables import PREDICTIONS, convert_to_row, list_prediction_columns
lazy from dtex.tasks.classification import Classification, ClassificationParameters, stream_classifications
lazy from dtex.tasks.inputs import DiscoveryOptions
lazy from dtex.tasks.predictions import iterate_predictions

_MAX_LISTED_ERRORS = 10  # the output has the rest


@click.command("classify")
@click.argument("model", type=options.LOCATION)
@click.argument("images", type=options.LOCATION)
@options.table_output_option
@click.option("--report", type=options.LOCATION, metavar="FILE.html", help="Also write a report with thumbnails.")
@options.unfamiliar_option
@options.tiles_option
@options.discovery_options
@options.execution_options
def run_command(
    model: str,
    images: str,
    output: str | None,
    report: str | None,
    unfamiliar: float | None,
    tiles: str | None,
    discovery: options.DiscoveryArguments,
    execution: options.ExecutionArguments,
) -> int:
    """Label IMAGES with MODEL."""
    parameters = ClassificationParameters.from_arguments(tiles=tiles, unfamiliar=unfamiliar)
    stored_model = Model.open(model)
    classes = stored_model.classes
    samples = DiscoveryOptions.from_arguments(**asdict(discovery)).find_packed_samples(images, labelled=False)
    check_table_output(output, PREDICTIONS, chain([images], (sample.path for sample in samples)))
    if report:
        check_output(report, CLASSIFICATION_REPORT, chain([images], (sample.path for sample in samples)))
    if output and report and resolve_location(output) == resolve_location(report):
        raise InputError(f"{report!r} is both the output and the report; give each its own name.")

    columns = list_prediction_columns(samples, is_tiled=parameters.tiles is not None)
    summary = _Summary(keeps_results=bool(report))
    with (
        open_table(output, columns, samples, [images]) as write_rows,
        execution.open_runner() as runner,
        contextlib.closing(stream_classifications(runner, stored_model, samples, parameters)) as parts,
    ):
        for part in parts:
            write_rows(map(convert_to_row, iterate_predictions(*part, classes)), part.samples)
            summary.add_part(part)
        if report:
            save_classification_report(runner, report, classes, summary.join_parts())

    counts = summary.status_counts
    if output:
        labelled_count = counts.total() - counts["unreadable"]
        print_message(f"Labelled {labelled_count:,} ({counts['unfamiliar']:,} unfamiliar) in {output}.")
    return report_unreadable(summary.first_errors, total_count=counts["unreadable"])


class _Summary:
    """What remains of a job's rows once they are written. Only a report needs every result."""

    def __init__(self, *, keeps_results: bool) -> None:
        self.status_counts: Counter[str] = Counter()
        self.first_errors: list[tuple[str, str]] = []
        self._keeps_results = keeps_results
        self._samples = PackedSamples()
        self._decisions: list[Decisions] = []

    def add_part(self, part: Classification) -> None:
        samples, decisions = part
        self.status_counts.update(decisions.statuses)
        for sample, status, reason in zip(samples, decisions.statuses, decisions.reasons, strict=True):
            if status == "unreadable" and len(self.first_errors) < _MAX_LISTED_ERRORS:
                self.first_errors.append((str(sample), reason))
        if self._keeps_results:
            self._samples.extend(samples)
            self._decisions.append(decisions)

    def join_parts(self) -> Classification:
        return Classification(self._samples, Decisions.from_parts(self._decisions))
