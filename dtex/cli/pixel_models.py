"""What ``train`` and ``info`` do for a pixel classifier."""

from dtex.cli import options
from dtex.cli.annotation_options import AnnotationArguments
from dtex.cli.console import format_count, print_message, report_left_out
lazy from dtex.config.pixel_recipe import build_pixel_recipe
lazy from dtex.model.pixel_manifest import PixelManifest
lazy from dtex.model.writer import check_writable
lazy from dtex.tasks.segmentation.pixels.training import train_pixel_model


def train_on_annotations(
    images: str,
    model: str,
    annotation_arguments: AnnotationArguments,
    discovery: options.DiscoveryArguments,
    recipe_arguments: options.RecipeArguments,
    execution: options.ExecutionArguments,
) -> int:
    """Train a pixel classifier, print what it learned, and return the exit status."""
    recipe = build_pixel_recipe(recipe_arguments.preset, dict(recipe_arguments.set), recipe_arguments.seed)
    samples = discovery.collect_samples(images, labelled=False).samples
    annotation_set = annotation_arguments.load_annotations(samples, discovery.encoding)
    check_writable(model)
    with execution.open_runner() as runner:
        result = train_pixel_model(runner, model, recipe, samples, annotation_set)
    exit_status = report_left_out(result.unreadable)
    summary = dict(summarise_pixel_model(result.model.manifest))
    print_message(f"{model} holds {summary['Training']}.")
    print_message(f"It uses {summary['Method']}; {summary['Validation']}.")
    return exit_status


def summarise_pixel_model(manifest: PixelManifest) -> list[tuple[str, str]]:
    """Return the titles and the texts that describe a pixel classifier."""
    pixels = format_count(sum(manifest.classes.values()), "labelled pixel")
    classes = format_count(len(manifest.classes), "class", "classes")
    features = manifest.features
    method = [
        f"context={features.context}",
        f"smoothing={manifest.smoothing:g}",
        f"oriented={str(features.is_oriented).lower()}",
        *(["the backbone's tokens"] if features.has_tokens else []),
    ]
    validation = "it is not validated, because no setting is auto or a class has only one stroke"
    if manifest.validation:
        validation = f"mean IoU is {manifest.validation.mean_iou:.1%} on held-out {manifest.validation.unit}' labels"
    return [
        ("Training", f"{pixels} of {classes} in {format_count(manifest.image_count, 'image')}"),
        ("Method", ", ".join(method)),
        ("Validation", validation),
    ]
