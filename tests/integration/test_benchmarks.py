"""Run each benchmark on tiny synthetic input, and check its output."""

import importlib
import json
import re
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.stats import gmean
from support.defects import add_spot, generate_surface
from support.pixel_scenes import draw_strokes, generate_scene

from dtex.cli import cli, main
from dtex.datasets.synthetic import generate_texture, write_collection

# transformers imports `kernels`, whose extension module warns on Python 3.15.
pytestmark = pytest.mark.filterwarnings("ignore:type .* has multiple Py_tp_.* slots:DeprecationWarning")

FAST_OPTIONS = ("--preset", "fast", "--workers", 1)


def run_benchmark(name, *arguments):
    script = Path(__file__).parents[2] / "benchmarks" / name
    process = subprocess.run([sys.executable, script, *map(str, arguments)], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def extract_numbers(pattern, output):
    """Return the numbers at the `#` placeholders in the first match of the regular expression `pattern`."""
    match = re.search(pattern.replace("#", r"(\d+\.?\d*)"), output)
    assert match, output
    return [float(number) for number in match.groups()]


def write_texture(path, class_index, sample_index, size, mode):
    path.parent.mkdir(exist_ok=True)
    pixels = generate_texture(class_index, sample_index, height=size, width=size, variation=0.3)
    Image.fromarray(pixels).convert(mode).save(path)


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """Write synthetic images in the layouts of the public datasets."""
    directory = tmp_path_factory.mktemp("data")
    write_collection(directory / "kth-tips", classes=5, samples=range(8), height=40, width=40, variation=0.3)
    for plate, class_index in {"D15": 6, "D16": 3, "D17": 4}.items():  # D15 is directional
        write_texture(directory / f"brodatz/{plate}.png", class_index, 0, 168, "L")
    for class_index in range(3):
        for sample_index in range(10):
            write_texture(directory / f"vistex/c{class_index}_{sample_index}.png", class_index, sample_index, 40, "RGB")
    return directory


@pytest.fixture(scope="module")
def backbone_directory(tmp_path_factory):
    """Save a small DINOv2 network with random weights."""
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=2, num_attention_heads=2, image_size=28)
    directory = tmp_path_factory.mktemp("backbone")
    transformers.Dinov2Model(config).save_pretrained(directory)
    return directory


@pytest.fixture(scope="module")
def resnet_directory(tmp_path_factory):
    """Save a small ResNet with random weights."""
    timm = pytest.importorskip("timm")
    pytest.importorskip("torch").manual_seed(0)
    directory = tmp_path_factory.mktemp("resnet")
    timm.models.save_for_hf(timm.create_model("test_resnet"), directory, safe_serialization=True)
    return directory


def test_speed_benchmark_compares_kernels_with_peers():
    pytest.importorskip("spams")
    output = run_benchmark("speed.py", "--tiny", "sift", "lasso", "dictionary_learning", "lccrc", "klein", "lmnn")
    for step, peer in [
        ("Dense SIFT", "OpenCV"),
        ("Lasso", "SPAMS"),
        ("Dictionary", "SPAMS"),
        ("Dictionary", "scikit-learn"),
        ("LC-CRC.* exact", "NumPy loop"),
        ("LC-CRC.* cells", "NumPy loop"),
        ("Dense Klein", "NumPy"),
    ]:
        assert re.search(rf"\| {step}[^|]*\| \S+ ms \| {peer}[^|]*\| \S+ ms \| [\d.]+× \|", output), output
    assert "| metric-learn needs --lmnn-python |" in output
    assert extract_numbers("exact .* #% the same labels", output)[0] >= 90, output


def test_speed_benchmark_compares_classification_with_probes(backbone_directory, resnet_directory):
    probe_options = ["--dinov2", backbone_directory, "--resnet18", resnet_directory]
    output = run_benchmark("speed.py", "--tiny", "classify", "predict", *probe_options)
    for preset, directory in product(("default", "fast"), (backbone_directory, resnet_directory)):
        row_pattern = rf"`dtex classify`, {preset}, an image \| \S+ ms \| {directory.name}, b?float\d+ \|"
        assert re.search(row_pattern, output), output
    assert re.search(r"each of 20 arrays \| \S+ ms \| One array in a call \| \S+ ms", output), output


def test_wide_benchmark_times_every_interface():
    output = run_benchmark("wide.py", "fast", "--quick", "--match", "^remove$")
    assert "| Job | command | job | python | cluster |" in output
    assert min(extract_numbers(r"remove \| # s \| # s \| # s \| # s \| # s \| # MiB", output)) > 0


def test_wide_benchmark_has_valid_arguments_for_every_command_that_reads_images(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    commands = [scenario.command.split() for scenario in importlib.import_module("wide").list_scenarios("fast")]
    for name, *arguments in commands:
        cli.commands[name].make_context(name, arguments)
    assert cli.commands.keys() - {name for name, *_ in commands} == {"cache", "demo", "info", "review", "run"}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_scale_benchmark_monitors_training_on_cluster(tmp_path):
    run_benchmark("scale.py", "draw", tmp_path / "images", "--classes", 2, "--samples", 3)
    assert len(list(tmp_path.glob("images/*/*.png"))) == 6
    output = run_benchmark("scale.py", "watch", "train", tmp_path / "images", tmp_path / "model", "--preset", "fast")
    metrics = json.loads(output)
    assert metrics["exit status"] == 0
    assert metrics["workers restarted"] == 0
    assert metrics["peak MiB"].keys() == {"scheduler", "worker 1", "worker 2", "client"}
    assert min(metrics["peak MiB"].values()) > 0


def test_search_benchmark_reports_recall_of_each_index(data_directory, tmp_path):
    pytest.importorskip("faiss")
    images = str(data_directory / "kth-tips")
    model_path = str(tmp_path / "model")
    assert main(["train", images, model_path, "--preset", "fast", "--set", "index=cells", "--set", "shards=2"]) == 0
    output = run_benchmark("search.py", model_path, images, "--most", 10)
    assert "in 2 shards" in output
    assert extract_numbers("dtex exact: .* recall #, accuracy #%", output) == [1, 100]
    recall, accuracy = extract_numbers("dtex cells: .* recall #, accuracy #%", output)
    assert recall >= 0.9, output
    assert accuracy == 100, output
    assert len(re.findall(r"faiss .* µs, recall (?:0\.9|1\.0)", output)) == 4, output


def test_robustness_benchmark_reports_accuracy_under_each_change(data_directory):
    output = run_benchmark(
        "robustness.py", data_directory, *FAST_OPTIONS, "--trials", 1, "--plate", "D15", "--crop-size", 24
    )
    assert min(extract_numbers(r"imbalanced and balanced \[ *# +# *\]", output)) >= 90
    for title in "rotated by 90°", "Brodatz 3, rotated", "VisTex 8, colour cast":
        assert extract_numbers(f"{title} #", output)[0] >= 80, output


def test_trust_benchmark_reports_novelty_update_and_audit_metrics(data_directory):
    output = run_benchmark("trust.py", data_directory, "kth-tips", *FAST_OPTIONS, "--trials", 1)
    for metric in "AUROC", "unknown flagged", "accuracy with joint training", "accuracy after adding", "audit recall":
        assert 0.9 <= extract_numbers(f"{metric} #;", output)[0] <= 1, output
    for metric in "; known flagged", "calibration error":
        assert extract_numbers(f"{metric} #;", output)[0] <= 0.25, output


def test_unrelated_benchmark_reports_flagged_fractions(data_directory):
    output = run_benchmark("unrelated.py", data_directory, "kth-tips", "vistex", *FAST_OPTIONS, "--trials", 1)
    assert re.fullmatch(r"known [01]\.\d{3}; vistex [01]\.\d{3}\n", output)


def test_views_benchmark_reports_accuracy_of_each_view(data_directory):
    output = run_benchmark("views.py", data_directory, "vistex", "--preset", "fast")
    assert extract_numbers("all views: #%", output) == [100]
    weights = []
    for view in "sift", "steered", "klein", "oriented", "chroma", "tails", "tone", "colour":
        weight, _, accuracy_alone, accuracy_without = extract_numbers(
            f"{view}: weight #, # ms, alone #%, without it #%", output
        )
        assert accuracy_alone > 50, output
        assert accuracy_without == 100, output
        weights.append(weight)
    assert sum(weights) == pytest.approx(1, abs=0.04)


def test_maps_benchmark_reports_mosaics_stripes_and_strips(tmp_path):
    for class_index in range(25):
        write_texture(tmp_path / f"{class_index:02}.png", class_index, 0, 256, "L")
    output = run_benchmark(
        "maps.py", tmp_path, *FAST_OPTIONS, "--mosaics", 1, "--stripes", 1, "--strip-size", 128, 6400
    )
    correct_percent, unfamiliar_percent = extract_numbers("Mosaics: #% of pixels correct .* #% unfamiliar", output)
    assert correct_percent >= 60, output
    assert correct_percent + unfamiliar_percent <= 100.1
    for width in 0.5, 0.75, 1, 2:
        correct_percent, acceptable_percent, detected_percent = extract_numbers(
            f"Stripes of {width} windows: known #% correct, #% correct or unfamiliar; unknown #% unfamiliar", output
        )
        assert correct_percent <= acceptable_percent <= 100, output
        assert detected_percent <= 100, output
    assert extract_numbers("Stripes of 2 windows: known #% correct", output)[0] >= 50, output
    marked_count, false_positive_percent = extract_numbers("# of 20 marked, with #%", output)
    assert marked_count >= 10, output
    assert false_positive_percent <= 50, output


def test_applied_benchmark_compares_presets_with_probes(backbone_directory, resnet_directory, tmp_path):
    images = tmp_path / "images"
    write_collection(images, classes=8, samples=range(4), height=24, width=24, variation=3)
    options = ["--trials", 2, "--seed", 7, "--set", "views=tone", "--workers", 1]
    probe_options = ["--dinov2", backbone_directory, "--resnet18", resnet_directory, "--cache", tmp_path / "cache"]
    output = run_benchmark("applied.py", f"{images}:1,2", "-mfast", "-mdinov2", "-mresnet18", *options, *probe_options)
    rows = np.array([extract_numbers(rf"\| images \| {size} \| # \(#\) \| # \| # \|", output) for size in (1, 2)])
    errors = 100 - rows[:, [0, 2, 3]]
    assert errors[:, 1:].max() <= 75, output  # guessing makes 87.5%
    ratios = extract_numbers(r"Errors over dinov2's \| geometric mean \| # \| # \| # \|", output)
    assert ratios == pytest.approx(gmean(errors / errors[:, [1]]), abs=0.002)
    assert len(list(tmp_path.glob("cache/*.npz"))) == 2

    arguments = ["evaluate", images, "--train-per-class", "1,2", "--preset", "fast", "-o", tmp_path / "out", *options]
    assert main(list(map(str, arguments))) == 0
    runs = json.loads((tmp_path / "out/results.json").read_text())["runs"]
    assert rows[:, 0] == pytest.approx([100 * run["mean"] for run in runs], abs=0.006)


def test_pretrained_benchmark_times_both_methods(backbone_directory):
    options = ["--side", 24, "--backbone", backbone_directory, "--precision", "float32"]
    output = run_benchmark("pretrained.py", *options)
    assert re.search(r"24×24 images on \w+ in torch.float32", output), output
    assert extract_numbers("dtex takes # ms to the baseline's # ms: # times as long", output)[2] > 0


def test_segmentation_benchmark_scores_against_the_ground_truth(tmp_path):
    image, mask = generate_scene(0)
    for name, pixels in {"images": image, "strokes": draw_strokes(mask), "ground_truth": mask}.items():
        (tmp_path / name).mkdir()
        Image.fromarray(pixels).save(tmp_path / name / "scene.png")
    [iou] = extract_numbers(r"default +#", run_benchmark("segmentation.py", tmp_path, "--methods", "default"))
    assert 90 < iou < 100


def test_anomaly_benchmark_scores_against_the_masks(tmp_path):
    image, mask = add_spot(generate_surface(2), 40, 40)
    files = {"train/good/0": generate_surface(0), "test/good/0": generate_surface(1), "test/spot/0": image}
    for name, pixels in (files | {"ground_truth/spot/0_mask": mask}).items():
        (tmp_path / name).parent.mkdir(parents=True)
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    output = run_benchmark("anomalies.py", tmp_path, "--methods", "dtex", "--repeats", 1)
    auroc, aupro = extract_numbers("AUROC #, AUPRO #", output)
    assert 90 < aupro <= auroc == 100
