"""The ``map`` command."""

import click

from dtex.cli import options
from dtex.cli.console import print_message, report_unreadable
lazy from dtex.reporting.overlays import MapDirectory
lazy from dtex.tasks.segmentation.segment import SegmentationParameters, open_mapping_model, segment_samples


@click.command("map")
@click.argument("model", type=options.LOCATION)
@click.argument("images", type=options.LOCATION)
@click.option(
    "-o", "--output", type=options.LOCATION, required=True, help="A directory for areas.csv and each image's map."
)
@click.option("--window", type=int, metavar="PIXELS", help="A window's side (the training images').")
@options.unfamiliar_option
@options.input_options
@options.execution_options
def run_command(
    model: str,
    images: str,
    output: str,
    window: int | None,
    unfamiliar: float | None,
    discovery: options.DiscoveryArguments,
    execution: options.ExecutionArguments,
) -> int:
    """Label each pixel of IMAGES with MODEL, and measure each class's area."""
    parameters = SegmentationParameters.from_arguments(window=window, unfamiliar=unfamiliar)
    stored_model = open_mapping_model(model)
    dataset = discovery.collect_samples(images, labelled=False)
    directory = MapDirectory(output, dataset.samples, dataset.sources)
    with execution.open_runner() as runner:
        maps = directory.save_maps(segment_samples(runner, stored_model, dataset.samples, parameters), runner)
        errors = [(repr(area_map.path), area_map.fault) for area_map in maps if area_map.fault]
    sample_count = len(dataset.samples)
    print_message(f"Mapped {sample_count - len(errors):,} of {sample_count:,} in {output}.")
    return report_unreadable(errors)
