"""Options that several commands share. They only parse text: the tasks validate the values."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import asdict, dataclass, fields
from typing import Any

import click

from dtex.cli.console import print_message
lazy from dtex.config.overrides import build_recipe
lazy from dtex.config.recipe import Recipe
lazy from dtex.execution.connection import ExecutionOptions
lazy from dtex.execution.process_settings import configure_process
lazy from dtex.execution.runner import Runner
lazy from dtex.features.registry import create_extractors
lazy from dtex.reporting.progress import show_progress
lazy from dtex.tasks.inputs import Dataset, DiscoveryOptions, collect_samples


class _LocationType(click.ParamType[str]):
    """A path or URL. In a job file it is relative to that file."""

    name = "path"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if not isinstance(value, str) or not value.strip():
            self.fail(f"{value!r} is not a path.", param, ctx)
        return value


class _OverrideType(click.ParamType[tuple[str, Any]]):
    name = "KEY=VALUE"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[str, Any]:
        if isinstance(value, tuple):
            return value
        key, separator, text = value.partition("=")
        if not separator:
            self.fail(f"{value!r} has no value; write KEY=VALUE.", param, ctx)
        return key.strip(), text.strip()


LOCATION = _LocationType()
#: Whether dtex is the program, and was not called from another. Only then may a job start processes unasked.
IS_PROGRAM = ContextVar("IS_PROGRAM", default=False)


@dataclass(frozen=True)
class DiscoveryArguments:
    """How paths become samples, and how their files are read."""

    label_pattern: str | None = None
    group_pattern: str | None = None
    exclude: str | None = None
    encoding: str | None = None
    path_column: str | None = None
    label_column: str | None = None
    channels: str | None = None
    pixel_size: str | None = None

    def collect_samples(self, source: str, *, labelled: bool) -> Dataset:
        """Find the samples in a directory, glob, image or list."""
        return collect_samples(source, options=DiscoveryOptions.from_arguments(**asdict(self)), labelled=labelled)


@dataclass(frozen=True)
class RecipeArguments:
    """A preset, its overrides and the seed."""

    preset: str = "default"
    set: tuple[tuple[str, Any], ...] = ()
    seed: int | None = None

    def build_recipe(self) -> Recipe:
        """Return the recipe, having checked that its extractors' libraries are installed."""
        recipe = build_recipe(self.preset, dict(self.set), self.seed)
        create_extractors(recipe)
        return recipe


@dataclass(frozen=True)
class ExecutionArguments:
    """Where a job runs."""

    scheduler: str | None = None
    workers: int | None = None
    store: str | None = None

    def __post_init__(self) -> None:
        ExecutionOptions(**asdict(self))  # validates them before the command reads or writes anything

    @contextlib.contextmanager
    def open_runner(self) -> Iterator[Runner]:
        """Configure this process, and yield a runner that shows progress."""
        options = ExecutionOptions(**asdict(self))
        configure_process()
        with (
            show_progress(print_message) as progress,
            options.open_runner(progress, allows_processes=IS_PROGRAM.get()) as runner,
        ):
            yield runner


def bundle_options(name: str, bundle_class: Any, *options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Return a decorator that adds `options` to a command, which receives them as one object called `name`."""

    def decorate_command(command: Any) -> Any:
        @functools.wraps(command)
        def call_command(**values: Any) -> Any:
            names = [field.name for field in fields(bundle_class) if field.name in values]
            bundle = bundle_class(**{field_name: values.pop(field_name) for field_name in names})
            return command(**values, **{name: bundle})

        return functools.reduce(lambda function, option: option(function), reversed(options), call_command)

    return decorate_command


def _enable_verbose_logging(context: click.Context, parameter: click.Parameter, is_verbose: bool) -> None:
    if is_verbose:
        logging.getLogger("dtex").setLevel(logging.DEBUG)


verbose_option = click.option(
    "-v", "--verbose", is_flag=True, expose_value=False, callback=_enable_verbose_logging, help="Log each stage."
)
store_option = click.option("--store", type=LOCATION, help="The feature cache: a directory or URL.")
workers_option = click.option("--workers", type=int, metavar="N", help="The number of cores to use on this machine.")
tiles_option = click.option("--tiles", metavar="3x3|200px", help="Cut each image into samples.")
exclude_option = click.option("--exclude", metavar="REGEX", help="Leave out the paths that match.")
encoding_option = click.option("--encoding", metavar="NAME", help="The encoding of a CSV list, such as cp1251.")
path_column_option = click.option("--path-column", metavar="NAME", help="The column of a list that names the images.")
channels_option = click.option(
    "--channels", metavar="N|R,G,B", help="The one or three bands to read, from 1 (the model's)."
)
pixel_size_option = click.option(
    "--pixel-size", metavar="LENGTH", help="The size of the images' pixels, such as 0.5um (as their files declare)."
)
table_output_option = click.option(
    "-o", "--output", type=LOCATION, help="A .csv, .jsonl or .parquet file. Default: standard output."
)
unfamiliar_option = click.option(
    "--unfamiliar",
    type=float,
    metavar="RATE",
    help="The fraction of known images that may be flagged as unfamiliar (the model's, usually 0.05).",
)
discovery_options = bundle_options(
    "discovery",
    DiscoveryArguments,
    click.option("--label-pattern", metavar="REGEX", help="Take the label from the path."),
    click.option("--group-pattern", metavar="REGEX", help="Take the group (the specimen) from the path."),
    exclude_option,
    encoding_option,
    path_column_option,
    click.option("--label-column", metavar="NAME", help="The column of a list that gives the labels."),
    channels_option,
    pixel_size_option,
)
input_options = bundle_options(  # for a command that has no use for labels or groups
    "discovery",
    DiscoveryArguments,
    exclude_option,
    encoding_option,
    path_column_option,
    channels_option,
    pixel_size_option,
)
recipe_options = bundle_options(
    "recipe_arguments",
    RecipeArguments,
    click.option(
        "--preset", default="default", metavar="NAME", help="default, fast, pretrained, anomaly, lc-crc or klein."
    ),
    click.option("--set", type=_OverrideType(), multiple=True, help="Override a setting of the preset. Repeatable."),
    click.option("--seed", type=int, metavar="N", help="The seed of every random choice (0)."),
)
execution_options = bundle_options(
    "execution",
    ExecutionArguments,
    click.option("--scheduler", metavar="WHERE", help="threads, processes, an address or a scheduler file."),
    workers_option,
    store_option,
)
