"""The ``demo`` command: a first run that needs no images of the user's own."""

import time
from pathlib import Path

import click

from dtex.cli import options
from dtex.cli.console import print_message, print_result, write_table
lazy from dtex.cli.demo_directory import DemoDirectory
lazy from dtex.datasets.synthetic import encode_collection, get_class_name
lazy from dtex.reporting.tables import convert_to_row, list_prediction_columns
lazy from dtex.tasks.classification import ClassificationParameters, classify_samples
lazy from dtex.tasks.inputs import collect_samples
lazy from dtex.tasks.parameters import TilingParameters
lazy from dtex.tasks.predictions import iterate_predictions
lazy from dtex.tasks.training.train import train_model

_CLASS_COUNT = 10
_TRAINING_IMAGES_PER_CLASS = 5
_TEST_IMAGES_PER_CLASS = 20


@click.command("demo")
# The argument's name is its key in a job file.
@click.argument("folder", metavar="[DIR]", default="dtex-demo", type=click.Path(path_type=Path))
@options.recipe_options
@options.execution_options
def run_command(
    recipe_arguments: options.RecipeArguments, execution: options.ExecutionArguments, **arguments: Path
) -> None:
    """Generate synthetic textures in DIR, train on a few and label the rest."""
    start_time = time.monotonic()
    recipe = recipe_arguments.build_recipe()
    root = arguments["folder"]
    class_sizes = {get_class_name(index): _TRAINING_IMAGES_PER_CLASS for index in range(_CLASS_COUNT)}
    directory = DemoDirectory(root, _encode_images(), class_sizes)
    directory.check_outputs()
    print_message(f"Drawing {_CLASS_COUNT} textures in {root}. The first run also compiles the kernels.")
    directory.write_images()

    with execution.open_runner() as runner:
        print_message(f"$ dtex train {root / 'train'} {directory.model_path}")
        training_set = collect_samples(root / "train", labelled=True)
        model = train_model(runner, directory.model_path, recipe, training_set, TilingParameters()).model
        print_message(f"$ dtex classify {directory.model_path} {root / 'test'} -o {directory.labels_path}")
        test_set = collect_samples(root / "test", labelled=True)
        samples, decisions = classify_samples(runner, model, test_set.samples, ClassificationParameters())

    predictions = list(iterate_predictions(samples, decisions, model.classes))
    write_table(str(directory.labels_path), list_prediction_columns(samples), map(convert_to_row, predictions), samples)
    directory.write_marker()
    correct_count = sum(
        prediction.label == sample.label for prediction, sample in zip(predictions, samples, strict=True)
    )
    print_result(
        f"Accuracy: {correct_count / len(samples):.1%} ({correct_count} of {len(samples)} test images, "
        f"from {_TRAINING_IMAGES_PER_CLASS} examples of each class, in {time.monotonic() - start_time:.0f} s)"
    )


def _encode_images() -> dict[str, bytes]:
    """Return the content of each training and test image, by its path relative to the demo's directory."""
    indices = range(_TRAINING_IMAGES_PER_CLASS + _TEST_IMAGES_PER_CLASS)
    indices_by_subset = {"train": indices[:_TRAINING_IMAGES_PER_CLASS], "test": indices[_TRAINING_IMAGES_PER_CLASS:]}
    return {
        f"{subset}/{name}": content
        for subset, subset_indices in indices_by_subset.items()
        for name, content in encode_collection(classes=_CLASS_COUNT, samples=subset_indices)
    }
