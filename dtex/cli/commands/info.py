"""The ``info`` command."""

from collections.abc import Sequence
from typing import Any

import click

from dtex.cli import options
from dtex.cli.anomaly_models import summarise_anomaly_model, tabulate_thresholds
from dtex.cli.console import describe_training_set, format_count, print_columns, print_result
from dtex.cli.pixel_models import summarise_pixel_model
lazy from dtex.config.channels import format_channels
lazy from dtex.config.overrides import list_overrides
lazy from dtex.config.pixel_size import format_pixel_size
lazy from dtex.config.recipe import Recipe
lazy from dtex.model.anomaly_manifest import AnomalyManifest
lazy from dtex.model.manifest import BaseManifest, Calibration, Manifest
lazy from dtex.model.pixel_manifest import PixelManifest
lazy from dtex.model.reader import Model
lazy from dtex.tasks.training.sampling import count_inferred

_MIN_RELIABLE_HELD_OUT = 20
_VIEW_COLUMNS = ("View", "Weight", "Vectors", "Length", "Index", "Recall")


@click.command("info")
@click.argument("model", type=options.LOCATION)
def run_command(model: str) -> None:
    """Describe MODEL: its classes, views, weights and settings."""
    stored_model: Model[Any] = Model.open(model, BaseManifest)
    manifest = stored_model.manifest
    megabytes = stored_model.measure_bytes() / 1e6
    tables: list[Sequence[Sequence[object]]]
    if isinstance(manifest, PixelManifest):
        details = summarise_pixel_model(manifest)
        tables = [[("Class", "Pixels"), *((name, f"{count:,}") for name, count in manifest.classes.items())]]
    elif isinstance(manifest, AnomalyManifest):
        details = summarise_anomaly_model(manifest)
        tables = [tabulate_thresholds()]
    else:
        details = _summarise_classifier(stored_model)
        tables = [_tabulate_views(manifest), _tabulate_classes(stored_model)]
    heading = ("Model", f"{model} (format {manifest.format}, {megabytes:,.1f} MB, by {manifest.written_by})")
    print_columns([heading, *details, *_summarise_reading(manifest)])
    for table in tables:
        print_result("")
        print_columns(table)


def _summarise_reading(manifest: BaseManifest) -> list[tuple[str, str]]:
    summary = []
    if manifest.recipe.channels:
        summary.append(("Channels", format_channels(manifest.recipe.channels)))
    if manifest.recipe.pixel_size:
        summary.append(("Pixel size", format_pixel_size(manifest.recipe.pixel_size)))
    if manifest.normalisation.value_range:
        black, white = manifest.normalisation.value_range
        summary.append(("Value range", f"{black:g} to {white:g}, where a file declares no bit depth"))
    return summary


def _summarise_classifier(model: Model) -> list[tuple[str, str]]:
    manifest = model.manifest
    summary = [
        ("Recipe", _describe_recipe(manifest.recipe)),
        ("Training", f"{describe_training_set(model)}, {format_count(len(manifest.shards), 'shard')}"),
        ("Confidence", _describe_calibration(manifest.calibration)),
        ("Unfamiliar", _describe_threshold(manifest)),
    ]
    if manifest.tile:
        tile = manifest.tile
        summary.append(("Tiles", f"{tile.width}×{tile.height}, for images of over {tile.max_untiled_area:,} pixels"))
    if manifest.rotation_pairs:
        classes = model.classes
        pairs = [f"{classes[first]} and {classes[second]}" for first, second in manifest.rotation_pairs]
        summary.append(("By direction", "; ".join(pairs)))
    return summary


def _tabulate_views(manifest: Manifest) -> list[tuple[object, ...]]:
    views = [
        (
            name,
            f"{view.weight:.2f}",
            f"{manifest.count_vectors(name):,}",
            view.dimensions,
            view.index,
            f"{view.recall:.3f}",
        )
        for name, view in manifest.views.items()
    ]
    return [_VIEW_COLUMNS, *views]


def _tabulate_classes(model: Model) -> list[tuple[object, ...]]:
    classes = model.manifest.classes
    if not model.manifest.inferred_count:
        return [("Class", "Images"), *classes.items()]
    inferred_counts = count_inferred(model)
    rows = [(label, count, count - inferred_counts[label], inferred_counts[label]) for label, count in classes.items()]
    return [("Class", "Images", "Given", "Inferred"), *rows]


def _describe_recipe(recipe: Recipe) -> str:
    overrides = [
        f"{key}={','.join(map(str, value)) if isinstance(value, list | tuple) else value}"
        for key, value in list_overrides(recipe).items()
    ]
    return " ".join([recipe.preset, *overrides, f"seed={recipe.seed}"])


def _describe_calibration(calibration: Calibration) -> str:
    if calibration.held_out_regions:
        regions = format_count(calibration.held_out_regions, "region")
        return f"calibrated on {regions} of the training images, so approximate: no class has a second group"
    if not calibration.held_out_count:
        return "not calibrated, so cautious: no class has a second group to hold out"
    caveat = ", too few to rely on, so cautious" if calibration.held_out_count < _MIN_RELIABLE_HELD_OUT else ""
    return f"calibrated on {format_count(calibration.held_out_count, 'held-out image')}{caveat}"


def _describe_threshold(manifest: Manifest) -> str:
    if manifest.calibration.held_out_count:
        return f"about {manifest.recipe.unfamiliar:.0%} of known images are flagged"
    if manifest.calibration.held_out_regions:
        return "images unlike the training images' own regions are flagged"
    return "only blank images are flagged"
