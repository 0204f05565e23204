"""The ``run`` command."""

from dataclasses import asdict
from typing import Any

import click

from dtex.cli import options
from dtex.cli.console import print_result
from dtex.errors import InputError
lazy from dtex.cli.job_files import convert_job_values, flatten_table, read_job_file
lazy from dtex.config.anomaly import ANOMALY_PRESET, AnomalyRecipe
lazy from dtex.config.overrides import apply_overrides, build_recipe, find_closest_name
lazy from dtex.config.pixel_recipe import build_pixel_recipe
lazy from dtex.io import paths
lazy from dtex.reporting.sweep_outputs import SweepDirectory, format_run_name
lazy from dtex.reporting.trial_outputs import EvaluationDirectory
lazy from dtex.tasks.evaluation.evaluate import EvaluationParameters


@click.command("run")
@click.argument("job", type=options.LOCATION)
@click.option("--images", type=options.LOCATION, help="Use these images, and not the job's.")
@click.option("-o", "--output", type=options.LOCATION, help="Write here, and not where the job says.")
@options.execution_options
def run_command(job: str, images: str | None, output: str | None, execution: options.ExecutionArguments) -> int:
    """Run the command that the TOML file JOB describes. Options given here override the file's."""
    content = read_job_file(job)
    command = _find_command(job, str(content.pop("command", "")))
    sweep = content.pop("sweep", None)
    arguments = {"images": images, "output": output} | asdict(execution)
    overrides = {name: value for name, value in arguments.items() if value is not None}
    _check_overrides(job, command, overrides)
    values = convert_job_values(job, command, content) | overrides
    for parameter in command.params:
        if parameter.required and parameter.name not in values:
            raise InputError(f'The job {job!r} lacks a key; add {parameter.name} = "…".')
    if sweep is None:
        return _invoke_context(_create_context(command, values))
    return _run_sweep(command, values, sweep)


def _find_command(job: str, name: str) -> click.Command:
    group = click.get_current_context().find_root().command
    assert isinstance(group, click.Group)
    commands = {key: command for key, command in group.commands.items() if command is not run_command}
    if name not in commands:
        remedy = (
            f"did you mean {find_closest_name(name, commands)!r} for {name!r}?" if name else 'add command = "evaluate".'
        )
        raise InputError(f"The job {job!r} names no known command; {remedy}")
    return commands[name]


def _check_overrides(job: str, command: click.Command, overrides: dict[str, Any]) -> None:
    parameter_names = {parameter.name for parameter in command.params}
    for name, value in overrides.items():
        if name not in parameter_names:
            raise InputError(
                f"The job {job!r} runs {command.name}, which takes no --{name}; got --{name} {value}. Omit that option."
            )


def _can_sweep(command: click.Command, values: dict[str, Any]) -> bool:
    return command.name == "evaluate" and (
        "trials" in values or "annotations" in values or values.get("preset") == ANOMALY_PRESET
    )


def _check_settings(values: dict[str, Any], settings: dict[str, Any]) -> None:
    preset = values.get("preset", "default")
    if preset == ANOMALY_PRESET:
        apply_overrides(AnomalyRecipe(), settings)
    elif "annotations" in values:
        build_pixel_recipe(preset, settings)
    else:
        build_recipe(preset, settings)


def _run_sweep(command: click.Command, values: dict[str, Any], table: Any) -> int:
    """Run one evaluation for each value of one setting, each with a subdirectory, and return the exit status."""
    match list(flatten_table(table, "sweep")):
        case [(key, [_, *_] as choices)] if "output" in values and _can_sweep(command, values):
            pass
        case _:
            raise InputError(
                "[sweep] takes one setting and a list of its values, in an evaluate job with an output, "
                "and with trials, annotations or the anomaly preset."
            )
    sources = [values["images"]]
    directory = SweepDirectory(values["output"], key, sources)
    parameters = EvaluationParameters.from_arguments(
        train_per_class=values.get("train_per_class"), trials=values.get("trials")
    )
    contexts = []
    for choice in choices:  # every run is validated before the first starts
        settings = [*values.get("set", []), (key, choice)]
        _check_settings(values, dict(settings))
        output = paths.join_path(values["output"], format_run_name(key, choice))
        contexts.append(_create_context(command, values | {"set": settings, "output": output}, directory))
        EvaluationDirectory(output, sources).check_outputs(parameters.training_sizes, parameters.trial_count)
    exit_status = 0
    for choice, context in zip(choices, contexts, strict=True):
        print_result(f"{key} = {choice}")
        exit_status = max(exit_status, _invoke_context(context))
    directory.commit_changes()
    return exit_status


def _create_context(
    command: click.Command, values: dict[str, Any], sweep: SweepDirectory | None = None
) -> click.Context:
    return command.make_context(command.name, [], click.get_current_context().parent, default_map=values, obj=sweep)


def _invoke_context(context: click.Context) -> int:
    with context:
        return context.command.invoke(context) or 0
