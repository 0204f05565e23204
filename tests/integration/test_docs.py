"""The manual's examples run, its links resolve, and it documents every command, flag, setting and method."""

import re
import shlex
from pathlib import Path

import pytest

import dtex
from dtex.cli import cli, main
from dtex.cli.anomaly_models import tabulate_thresholds
from dtex.config.anomaly import AnomalyRecipe
from dtex.config.pixel_recipe import PixelRecipe
from dtex.config.presets import PRESETS
from dtex.config.recipe import Recipe
from dtex.model.anomaly_manifest import AnomalyManifest
from dtex.model.manifest import Manifest
from dtex.model.pixel_manifest import PixelManifest

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
MANUAL_PAGES = [page for page in PAGES if page.name not in ("CHANGELOG.md", "CONTRIBUTING.md", "api.md")]


def read_page(relative_path):
    return (ROOT / relative_path).read_text("utf-8")


def extract_code_blocks(relative_path, language):
    return re.findall(rf"^```{language}\n(.*?)^```", read_page(relative_path), re.MULTILINE | re.DOTALL)


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.fixture(scope="module")
def manual_text():
    return "".join(page.read_text("utf-8") for page in MANUAL_PAGES)


@pytest.fixture(scope="module")
def _demo_working_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("manual"))
        assert main(["demo", "--preset", "fast"]) == 0
        yield


@pytest.mark.usefixtures("_demo_working_directory")
def test_command_examples_succeed():
    Path("photos").symlink_to("dtex-demo/train")
    Path("new-photos").symlink_to("dtex-demo/test/wood")
    blocks = extract_code_blocks("README.md", "sh") + extract_code_blocks("docs/commands.md", "sh")
    lines = [line for line in "".join(blocks).splitlines() if line.startswith("dtex ")]
    calls = [shlex.split(line, comments=True)[1:] for line in lines]
    assert {call[0] for call in calls} >= {"train", "classify", "evaluate", "add"}
    for call in calls:
        assert main(call) == 0, call


@pytest.mark.usefixtures("_demo_working_directory")
def test_job_file_example_writes_sweep():
    [job] = extract_code_blocks("docs/commands.md", "toml")
    Path("job.toml").write_text(job)
    assert main(["run", "job.toml"]) == 0
    assert len(list(Path("sweep").glob("*/results.json"))) == 2


@pytest.mark.usefixtures("_demo_working_directory")
def test_python_examples_succeed():
    namespace = {}
    exec("".join(extract_code_blocks("docs/python.md", "python")), namespace)
    assert namespace["scores"].mean() > 0.7
    assert len(namespace["result"].results["classes"]) == 9


@pytest.mark.usefixtures("_demo_working_directory")
def test_labelling_example_infers_labels():
    namespace = {}
    exec("".join(extract_code_blocks("docs/labelling.md", "python")), namespace)
    assert namespace["model"].model_.manifest.inferred_count > 0
    assert {row.path for row in namespace["next_rows"]}.isdisjoint(namespace["paths"])


@pytest.mark.usefixtures("_demo_working_directory")
def test_segmentation_example_labels_both_halves():
    namespace = {}
    exec("".join(extract_code_blocks("docs/segmentation.md", "python")), namespace)
    labels = namespace["labels"]
    assert (labels[:, :40] == 1).all()
    assert (labels[:, -40:] == 2).all()


@pytest.mark.usefixtures("_demo_working_directory")
def test_anomaly_example_finds_the_defect():
    namespace = {}
    exec("".join(extract_code_blocks("docs/anomalies.md", "python")), namespace)
    defect = namespace["detection"].defects[0]
    assert defect.x < 46 < defect.x + defect.width


def test_anomaly_keys_and_thresholds_are_documented():
    page = read_page("docs/anomalies.md")
    assert [key for key in AnomalyRecipe.model_fields if f"`{key}`" not in page] == ["preset"]
    assert [key for key in AnomalyManifest.model_fields if f"`{key}`" not in read_page("docs/format.md")] == []
    assert " | ".join(threshold for _, threshold in tabulate_thresholds()[1:]) in page


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    broken_links = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text("utf-8")):
        relative_path, _, anchor = link.partition("#")
        target = page.parent / (relative_path or page.name)
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(link)
    assert broken_links == []


def test_mentioned_source_paths_exist():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    paths = re.findall(r"(?<![\w/-])(?:dtex|tests|benchmarks|deploy|jobs)/[\w/*.-]*[\w/]", text)
    assert paths
    assert [path for path in paths if not any(ROOT.glob(path))] == []


def test_commands_are_documented(manual_text):
    assert [name for name in cli.commands if f"dtex {name}" not in manual_text] == []


def test_flags_are_documented(manual_text):
    commands = [cli, *cli.commands.values()]
    options = [parameter for command in commands for parameter in command.params]
    flags = {*option.opts for option in options if option.param_type_name == "option"}
    documented_flags = set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", manual_text))
    assert "--scheduler" in flags
    assert flags - documented_flags == set()


def test_settings_are_documented():
    text = read_page("docs/settings.md") + read_page("docs/pretrained.md")
    views = [*preset.values() for preset in PRESETS.values()]
    keys = {*type(view).model_fields for view in views} | {*Recipe.model_fields, *PRESETS}
    assert [key for key in keys - {"kind", "preset"} if f"`{key}`" not in text] == []


def test_pixel_classifier_keys_are_documented():
    assert [key for key in PixelRecipe.model_fields if f"`{key}`" not in read_page("docs/segmentation.md")] == [
        "preset"
    ]
    assert [key for key in PixelManifest.model_fields if f"`{key}`" not in read_page("docs/format.md")] == []


def test_public_names_are_documented(manual_text):
    methods = [name for name in vars(dtex.TextureClassifier) if not name.startswith(("_", "set_"))]
    assert [name for name in dtex.__all__ if f"dtex.{name}" not in manual_text] == []
    assert [name for name in methods if f"`{name}(" not in read_page("docs/python.md")] == []


def test_manifest_keys_are_documented():
    keys = [field.alias or name for name, field in Manifest.model_fields.items()]
    assert [key for key in keys if f"`{key}`" not in read_page("docs/format.md")] == []
