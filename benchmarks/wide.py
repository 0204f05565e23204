"""Time every command and its Python method through each interface, on input sizes that no setting was tuned for."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
from click.core import ParameterSource
from PIL import Image
from scale import start_cluster

from dtex.cli import cli
from dtex.cli import main as run_dtex
from dtex.datasets.synthetic import generate_texture

INTERFACES = ("command", "job", "python", "cluster", "processes", "serial")
_QUICK_SHRINK_FACTOR = 5
_TEXTURE_SIZE = 512
# A child process inherits its parent's peak memory, so a minimal parent launches and measures it.
_LAUNCHER_SCRIPT = """
import resource, subprocess, sys, time
start_time = time.monotonic()
process = subprocess.run(sys.argv[1:], capture_output=True, text=True)
if process.returncode:
    sys.exit(process.stderr)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.monotonic() - start_time, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""
_PYTHON_PREAMBLE = "lazy from dtex import AnomalyDetector, TextureClassifier, TextureSegmenter\n"


class Scenario(NamedTuple):
    """One job, as the arguments of a command and as a Python statement. It writes only to `out`, or `out.*`."""

    title: str
    command: str
    statement: str


class Measurement(NamedTuple):
    """The resources of one process and the children that it waits for."""

    seconds: float
    cpu_seconds: float
    peak_mebibytes: float


def list_scenarios(preset: str) -> list[Scenario]:
    """Return the jobs. Their other words name inputs, which `Inputs` generates."""
    option = f"--preset {preset}"
    new = f"TextureClassifier({preset!r})"
    loaded = "TextureClassifier.load('model')"
    copied = "TextureClassifier.load('out')"
    return [
        Scenario("train", f"train labelled out {option}", f"{new}.fit('labelled').save('out')"),
        Scenario("classify one image", "classify model one.jpg -o out.csv", f"{loaded}.classify('one.jpg')"),
        Scenario("classify", "classify model photos -o out.csv", f"{loaded}.classify('photos')"),
        Scenario(
            "evaluate",
            f"evaluate labelled --train-per-class 2 --trials 2 -o out {option}",
            f"{new}.evaluate('labelled', train_per_class=2, trials=2, output='out')",
        ),
        Scenario(
            "suggest", f"suggest photos -n 5 -o out.csv {option}", f"{new}.suggest('photos', 5, output='out.csv')"
        ),
        Scenario("embed", "embed photos --model model -o out.zarr", f"{loaded}.transform('photos')"),
        Scenario("audit", f"audit labelled -o out.csv {option}", f"{new}.audit('labelled')"),
        Scenario("explain", "explain model one.jpg -o out.png", f"{loaded}.explain('one.jpg', 'out.png')"),
        Scenario("add", "add out additions", f"{copied}.add('additions').save('out')"),
        Scenario("remove", "remove out --label 0", f"{copied}.remove('0').save('out')"),
        Scenario("map by windows", "map model scene.jpg -o out", f"{loaded}.map('scene.jpg', 'out')"),
        Scenario(
            "train pixels",
            "train annotated out --annotations strokes",
            "TextureSegmenter().fit('annotated', 'strokes').save('out')",
        ),
        Scenario(
            "map pixels", "map pixel-model scenes -o out", "TextureSegmenter.load('pixel-model').map('scenes', 'out')"
        ),
        Scenario("train anomalies", "train good out --preset anomaly", "AnomalyDetector().fit('good').save('out')"),
        Scenario(
            "detect",
            "detect anomaly-model parts -o out",
            "AnomalyDetector.load('anomaly-model').detect('parts', 'out')",
        ),
        Scenario("size: train on 2 classes", f"train two-classes out {option}", f"{new}.fit('two-classes')"),
        Scenario("size: train on many classes", f"train many-classes out {option}", f"{new}.fit('many-classes')"),
        Scenario("size: classify small images", "classify model icons -o out.csv", f"{loaded}.classify('icons')"),
        Scenario("size: classify a scan", "classify model scan.jpg -o out.csv", f"{loaded}.classify('scan.jpg')"),
        Scenario(
            "size: map a scan's pixels",
            "map pixel-model scan.jpg -o out",
            "TextureSegmenter.load('pixel-model').map('scan.jpg', 'out')",
        ),
    ]


class Inputs:
    """Generates JPEG files and models in the working directory, on demand. `scale` multiplies the amount of work."""

    def __init__(self, preset: str, scale: float) -> None:
        self._generator = np.random.default_rng(0)
        self._textures: dict[int, np.ndarray] = {}

        def scale_count(count: int, minimum: int = 1) -> int:
            return max(minimum, round(count * scale))

        scan_shape = (round(2000 * scale**0.5), round(3000 * scale**0.5))
        self._writers: dict[str, Callable[[str], object]] = {
            "one.jpg": lambda name: Image.fromarray(self._crop_texture(0, (190, 230))).save(name),
            "labelled": lambda name: self._write_classes(name, range(6), scale_count(20, 3), (190, 230)),
            "additions": lambda name: self._write_classes(name, range(5, 7), scale_count(10), (190, 230)),
            "photos": lambda name: self._write_classes(name, range(6), scale_count(150), (190, 230)),
            "good": lambda name: self._write_classes(name, range(1), scale_count(30, 6), (300, 400)),
            "parts": lambda name: self._write_classes(name, range(1), scale_count(300), (300, 400)),
            "two-classes": lambda name: self._write_classes(name, range(2), scale_count(500), (64, 64)),
            "many-classes": lambda name: self._write_classes(name, range(scale_count(250, 2)), 1, (64, 64)),
            "icons": lambda name: self._write_classes(name, range(6), scale_count(800), (64, 64)),
            "scene.jpg": lambda name: self._write_scene(Path(name), (scale_count(1500, 400), 900)),
            "scan.jpg": lambda name: self._write_scene(Path(name), scan_shape),
            "scenes": lambda name: self._write_scenes(name, scale_count(40)),
            "annotated": lambda name: self._write_scenes(name, scale_count(3)),
            "strokes": lambda name: self._write_strokes(name, scale_count(3)),
            "model": lambda name: self._train_model(name, f"train labelled out --preset {preset}"),
            "pixel-model": lambda name: self._train_model(name, "train annotated out --annotations strokes"),
            "anomaly-model": lambda name: self._train_model(name, "train good out --preset anomaly"),
        }

    def prepare_command(self, command: str) -> list[str]:
        """Generate the inputs that `command` names, reset the outputs, and return its arguments."""
        arguments = command.split()
        is_update = arguments[0] in ("add", "remove")
        for name in [*arguments, "model"] if is_update else arguments:
            if name in self._writers and not os.path.exists(name):
                self._writers[name](name)
        for path in Path().glob("out*"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        if is_update:
            shutil.copytree("model", "out")
        return arguments

    def _train_model(self, name: str, command: str) -> None:
        with tempfile.TemporaryDirectory() as cache_directory:
            if run_dtex([*self.prepare_command(command), "--store", cache_directory]):
                raise click.ClickException(f"`dtex {command}` failed.")
        os.rename("out", name)

    def _crop_texture(self, class_index: int, shape: tuple[int, int]) -> np.ndarray:
        """Return a random part of a class's texture, mirrored beyond its edges, with noise that makes it unique."""
        if class_index not in self._textures:
            self._textures[class_index] = generate_texture(class_index, 0, height=_TEXTURE_SIZE, width=_TEXTURE_SIZE)
        positions = (np.arange(length) + self._generator.integers(_TEXTURE_SIZE) for length in shape)
        rows, columns = (abs(axis % (2 * _TEXTURE_SIZE - 2) - _TEXTURE_SIZE + 1) for axis in positions)
        return self._textures[class_index][rows][:, columns] ^ self._generator.integers(4, size=(*shape, 1), dtype="u1")

    def _write_classes(self, directory: str, classes: range, image_count: int, shape: tuple[int, int]) -> None:
        for class_index in classes:
            Path(directory, str(class_index)).mkdir(parents=True)
            for index in range(image_count):
                Image.fromarray(self._crop_texture(class_index, shape)).save(f"{directory}/{class_index}/{index}.jpg")

    def _write_scene(self, path: Path, shape: tuple[int, int]) -> None:
        """Write three textures side by side."""
        parts = [self._crop_texture(class_index, (shape[0], shape[1] // 3)) for class_index in range(3)]
        Image.fromarray(np.hstack(parts)).save(path)

    def _write_scenes(self, directory: str, scene_count: int) -> None:
        os.mkdir(directory)
        for index in range(scene_count):
            self._write_scene(Path(directory, f"{index}.jpg"), (500, 750))

    def _write_strokes(self, directory: str, scene_count: int) -> None:
        """Write masks for `_write_scenes`, with three strokes in each texture."""
        os.mkdir(directory)
        mask = np.zeros((5, 100, 3, 250), np.uint8)
        mask[::2, 45:55, :, 30:220] = np.array([[1], [2], [3]])
        for index in range(scene_count):
            Image.fromarray(mask.reshape(500, 750)).save(f"{directory}/{index}.png")


def measure_python(arguments: Sequence[str]) -> Measurement:
    """Run the interpreter with an empty feature cache. Only compiled kernels persist between runs."""
    command = [sys.executable, "-S", "-c", _LAUNCHER_SCRIPT, sys.executable, *arguments]
    with tempfile.TemporaryDirectory() as cache_directory:
        output = subprocess.check_output(command, env=os.environ | {"DTEX_STORE": cache_directory})
    return Measurement(*map(float, output.split()))


def write_job_file(arguments: Sequence[str]) -> str:
    """Write the job file that is equivalent to a command's arguments, and return its name."""
    name, *rest = arguments
    context = cli.commands[name].make_context(name, rest)
    values = {"command": name} | {
        key: value
        for key, value in context.params.items()
        if value not in (None, ()) and context.get_parameter_source(key) is ParameterSource.COMMANDLINE
    }
    Path("job.toml").write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in values.items()))
    return "job.toml"


def measure_scenario(inputs: Inputs, scenario: Scenario, interface: str, address: str = "") -> Measurement:
    """Run a scenario through one of `INTERFACES`. `address` is that of the scheduler for "cluster"."""
    arguments = inputs.prepare_command(scenario.command)
    if interface == "python":
        return measure_python(["-c", _PYTHON_PREAMBLE + scenario.statement])
    if interface == "job":
        return measure_python(["-m", "dtex", "run", write_job_file(arguments)])
    options = {
        "command": [],
        "cluster": ["--scheduler", address],
        "processes": ["--scheduler", "processes"],
        "serial": ["--workers", "1"],
    }
    return measure_python(["-m", "dtex", *arguments, *options[interface]])


@click.command(help=__doc__)
@click.argument("preset", default="default")
@click.option("--quick", is_flag=True, help="Use a fifth of the input, and leave out the rows for extreme sizes.")
@click.option("--scale", default=1.0, help="Multiply the amount of input.")
@click.option("--match", "pattern", default="", help="Run only the rows whose titles match this regular expression.")
@click.option("--interface", "interfaces", type=click.Choice(INTERFACES), multiple=True, default=INTERFACES[:4])
@click.option("--directory", type=Path, help="Keep the inputs here, for later runs with the same preset and scale.")
def main(
    preset: str, quick: bool, scale: float, pattern: str, interfaces: tuple[str, ...], directory: Path | None
) -> None:
    """Print a Markdown table of wall times, with the first interface's use of cores and memory."""
    scenarios = [
        scenario
        for scenario in list_scenarios(preset)
        if re.search(pattern, scenario.title) and not (quick and scenario.title.startswith("size"))
    ]
    inputs = Inputs(preset, scale / _QUICK_SHRINK_FACTOR if quick else scale)
    with contextlib.ExitStack() as stack:
        directory = directory or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        directory.mkdir(exist_ok=True)
        stack.enter_context(contextlib.chdir(directory))
        for scenario in scenarios:  # training the models also compiles most kernels
            inputs.prepare_command(scenario.command)
        address = ""
        if "cluster" in interfaces:
            client, _ = stack.enter_context(start_cluster(os.process_cpu_count(), "2GB"))
            address = client.scheduler.address
        print(f"| Job | {' | '.join(interfaces)} | CPU time | Peak memory |\n{'|---' * (len(interfaces) + 3)}|")
        for scenario in scenarios:
            results = [measure_scenario(inputs, scenario, interface, address) for interface in interfaces]
            times = " | ".join(f"{result.seconds:.2f} s" for result in results)
            usage = f"{results[0].cpu_seconds:.2f} s | {results[0].peak_mebibytes:.0f} MiB"
            print(f"| {scenario.title} | {times} | {usage} |", flush=True)


if __name__ == "__main__":
    main()
