"""Compare one core with all of them, on threads and on processes."""

import contextlib
import os
import tempfile
from pathlib import Path

import click
from wide import Inputs, list_scenarios, measure_scenario

_STARTUP_TITLE = "classify one image"


@click.command(help=__doc__)
@click.argument("titles", nargs=-1)
@click.option("--preset", default="default")
@click.option("--scale", default=1.0, help="Multiply the amount of input.")
@click.option("--directory", type=Path, help="Keep the inputs here, for later runs with the same preset and scale.")
def main(titles: tuple[str, ...], preset: str, scale: float, directory: Path | None) -> None:
    """Print the speed-up of the rows of wide.py with these titles, in all and without the time to start."""
    scenarios = {scenario.title: scenario for scenario in list_scenarios(preset)}
    inputs = Inputs(preset, scale)
    with contextlib.ExitStack() as stack:
        directory = directory or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        directory.mkdir(exist_ok=True)
        stack.enter_context(contextlib.chdir(directory))
        interfaces = ("serial", "command", "processes")
        startup_seconds = {
            name: measure_scenario(inputs, scenarios[_STARTUP_TITLE], name).seconds for name in interfaces
        }
        core_count = os.process_cpu_count()
        print(f"| Job | One thread | No options, on {core_count} cores | {core_count} processes |\n|---|---|---|---|")
        print(f"| Starting | {' | '.join(f'{seconds:.1f} s' for seconds in startup_seconds.values())} |")
        for title in titles or ("classify",):
            seconds = {name: measure_scenario(inputs, scenarios[title], name).seconds for name in interfaces}
            cells = [f"{seconds['serial']:.1f} s"]
            for name in interfaces[1:]:
                speedup = seconds["serial"] / seconds[name]
                started_speedup = (seconds["serial"] - startup_seconds["serial"]) / (
                    seconds[name] - startup_seconds[name]
                )
                cells.append(f"{seconds[name]:.1f} s: {speedup:.2f}×, or {started_speedup:.2f}× once started")
            print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
