"""The ``detect`` command."""

from collections import Counter

import click

from dtex.cli import options
from dtex.cli.console import print_message, report_unreadable
lazy from dtex.model.anomaly_manifest import AnomalyManifest
lazy from dtex.model.reader import Model
lazy from dtex.reporting.detection_outputs import DetectionDirectory
lazy from dtex.reporting.heat_maps import render_heat_map
lazy from dtex.tasks.anomaly.detection import DetectionParameters, detect_samples

_MAX_LISTED_ERRORS = 10  # the output has the rest


@click.command("detect")
@click.argument("model", type=options.LOCATION)
@click.argument("images", type=options.LOCATION)
@click.option(
    "-o", "--output", type=options.LOCATION, required=True, help="A directory for images.csv, defects.csv and overlays."
)
@click.option("--score-maps", is_flag=True, help="Also write each pixel's score, as NAME.score.tif.")
@click.option(
    "--false-reject-rate",
    type=float,
    metavar="RATE",
    help="The fraction of good images that may be called defective (the model's, usually 0.05).",
)
@click.option("--threshold", type=float, metavar="SCORE", help="The score above which an image is defective, instead.")
@options.input_options
@options.execution_options
def run_command(
    model: str,
    images: str,
    output: str,
    score_maps: bool,
    false_reject_rate: float | None,
    threshold: float | None,
    discovery: options.DiscoveryArguments,
    execution: options.ExecutionArguments,
) -> int:
    """Find defects in IMAGES with a MODEL from `train --preset anomaly`."""
    parameters = DetectionParameters.from_arguments(false_reject_rate=false_reject_rate, threshold=threshold)
    stored_model = Model.open(model, AnomalyManifest)
    dataset = discovery.collect_samples(images, labelled=False)
    directory = DetectionDirectory(output, dataset.samples, dataset.sources, has_score_maps=score_maps)
    counts: Counter[str] = Counter()
    errors = []
    with execution.open_runner() as runner:
        detections = detect_samples(runner, stored_model, dataset.samples, parameters, render_heat_map)
        for detection in directory.save_detections(detections):
            counts[detection.status] += 1
            if detection.status == "unreadable":
                errors.append((repr(detection.path), detection.reason))
    threshold = parameters.compute_threshold(stored_model.manifest)
    print_message(
        f"{counts['defective']:,} defective and {counts['ok']:,} ok at a threshold of {threshold:g}, in {output}."
    )
    return report_unreadable(errors, max_count=_MAX_LISTED_ERRORS)
