import zipfile
from pathlib import Path

import fsspec
import pytest
from support.images import read_image_bytes

from dtex.datasets.discovery import filter_samples, find_samples
from dtex.datasets.samples import Sample
from dtex.errors import InputError
from dtex.images.geometry import Box

IMAGE_FILES = ["ash/2.png", "ash/10.JPG", "oak/deep/é 1.tif"]
IGNORED_FILES = [".DS_Store", "notes.txt", "ash/Thumbs.db", "ash/._2.png", "__MACOSX/ash/2.png", ".cache/a.png"]


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_files(names, root="data"):
    for name in names:
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("/"):
            path.mkdir()
        else:
            path.write_text(name)


def find_names_and_labels(source, *, labelled=True, **options):
    return [(sample.name, sample.label) for sample in find_samples(source, labelled=labelled, **options)]


@pytest.mark.parametrize("source", ["data", "data/"])
def test_directory_source(tmp_path, source):
    create_files(IMAGE_FILES + IGNORED_FILES)
    assert find_samples(source, labelled=True) == [
        Sample(f"{tmp_path}/data/{name}", f"data/{name}", name[:3]) for name in IMAGE_FILES
    ]


def test_natural_order():
    names = ["2/a.png", "10/a.png", "a/01.png", "a/1.png", "a/b/1.png", "a b/1.png", "B/x9.png", "B/X10.png"]
    create_files(reversed(names))
    assert [name for name, _ in find_names_and_labels("data")] == [f"data/{name}" for name in names]


def test_symlinks_are_followed_without_cycles():
    create_files(["data/ash/1.png", "elsewhere/2.png", "unrelated/3.png"], root=".")
    links = {"oak": "../elsewhere", "ash/up": "..", "ash/top": "../..", "ash/self": "self", "oak/here": "."}
    for link, target in links.items():
        Path("data", link).symlink_to(target)
    assert (
        find_names_and_labels("data")
        == find_names_and_labels("data/**/*.png")
        == [("data/ash/1.png", "ash"), ("data/oak/2.png", "oak")]
    )


@pytest.mark.parametrize(("link", "target"), [("elm", "ash"), ("oak/copy.png", "../ash/2.png")])
def test_symlink_with_conflicting_label_raises(link, target):
    create_files(IMAGE_FILES)
    Path("data", link).symlink_to(target)
    with pytest.raises(InputError, match="two labels"):
        find_names_and_labels("data")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("data/*/*", [("data/ash/2.png", "ash"), ("data/ash/10.JPG", "ash")]),
        ("data/ash/?.png", [("data/ash/2.png", "ash")]),
        ("*/[a]sh/*.png", [("data/ash/2.png", "ash")]),
        ("data/**/*.tif", [("data/oak/deep/é 1.tif", "deep")]),
        ("data/*/*.db", [("data/ash/Thumbs.db", "ash")]),
        ("data/ash/2.png", [("data/ash/2.png", "ash")]),
    ],
)
def test_globs_and_single_images(source, expected):
    create_files(IMAGE_FILES + IGNORED_FILES)
    assert find_names_and_labels(source) == expected


@pytest.mark.parametrize("source", ["s[1]", "s[1]/*/*.png", "s[1]/a/[b].png"])
def test_existing_path_is_not_expanded_as_glob(source):
    create_files(["s[1]/a/[b].png", "s1/a/b.png"], root=".")
    assert find_names_and_labels(source) == [("s[1]/a/[b].png", "a")]


def test_file_url(tmp_path):
    create_files(["ash/1.png"])
    (sample,) = find_samples(f"file://{tmp_path}/data", labelled=True)
    assert (sample.path, sample.label) == (f"{tmp_path}/data/ash/1.png", "ash")


@pytest.mark.parametrize("url_template", ["memory://{name}/data{suffix}", "zip://data{suffix}::{directory}/all.zip"])
@pytest.mark.parametrize("suffix", ["", "/*/*", "/lists/all.csv"])
def test_url_sources(tmp_path, url_template, suffix):
    files = {f"data/{name}": name.encode() for name in ["ash/2.png", "ash/10.png", "oak/1.png", *IGNORED_FILES]}
    if suffix.endswith(".csv"):
        files["data" + suffix] = b"path,label\n../ash/2.png,ash\n..\\ash\\10.png,ash\n./../oak/1.png,oak\n"
    with zipfile.ZipFile("all.zip", "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
            fsspec.filesystem("memory").pipe_file(f"/{tmp_path.name}/{name}", content)
    source = url_template.format(name=tmp_path.name, suffix=suffix, directory=tmp_path)
    assert [
        (read_image_bytes(sample.path), sample.label, sample.group)
        for sample in find_samples(source, labelled=True, group_pattern=r"(\d+)\.png$")
    ] == [(b"ash/2.png", "ash", "2"), (b"ash/10.png", "ash", "10"), (b"oak/1.png", "oak", "1")]


@pytest.mark.parametrize("source", ["c9_s9", "c9_s9/*.png", "c9_s9/list.csv", "c9_s9/c01_s2.png"])
def test_patterns_ignore_parent_directories(tmp_path, source):
    create_files(["c01_s2.png"], root="c9_s9")
    Path("c9_s9/list.csv").write_text(f"path,label\n{tmp_path}/c9_s9/c01_s2.png,replaced\n")
    (sample,) = find_samples(source, labelled=True, label_pattern=r"c(\d+)_(s)", group_pattern=r"s\d")
    assert (sample.label, sample.group) == ("01", "s2")


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("ash", "finds nothing in 'data/oak"), ("(x)?", "finds nothing"), ("(", "not a regular")],
)
def test_pattern_errors(pattern, message):
    create_files(IMAGE_FILES)
    with pytest.raises(InputError, match=message):
        find_names_and_labels("data", group_pattern=pattern)


def test_list_keeps_order_duplicates_and_missing_files():
    Path("list.tsv").write_text("path\tlabel\nb.png\toak\na.png\tash\n./b.png\toak\n")
    assert find_names_and_labels("list.tsv", labelled=False) == [("b.png", "oak"), ("a.png", "ash"), ("./b.png", "oak")]
    assert find_names_and_labels("list.tsv") == [("b.png", "oak"), ("a.png", "ash")]


def test_boxes_of_one_image_are_separate_samples():
    Path("list.csv").write_text("path,label,x,y,width,height\na.png,oak,0,0,9,9\na.png,ash,9,0,9,9\n")
    assert [sample.box for sample in find_samples("list.csv", labelled=True)] == [
        Box(0, 0, 9, 9),
        Box(9, 0, 9, 9),
    ]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["ash/1.png", "oak/"], "'data/oak' has no images"),
        (["ash/1.png", "oak/notes.txt"], "'data/oak' has no images"),
        (["ash/1.png", "2.png"], "'data/2.png' is not in a class directory"),
        (["1.png", "2.png"], "--label-pattern"),
        (["train/ash/1.png", "test/ash/2.png"], "only test/ and train/.*'data/train'"),
        (["Train/ash/1.png", "val/ash/2.png"], "'data/Train'"),
        (["red oak/1.png", "Red  Oak/2.png"], "differ only in"),
    ],
)
def test_invalid_layout_raises_only_if_labelled(names, message):
    create_files(names)
    with pytest.raises(InputError, match=message):
        find_names_and_labels("data")
    assert len(find_names_and_labels("data", labelled=False)) == sum(name.endswith(".png") for name in names)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a.png,\nb.png,", "No row of 'list.csv' has a label"),
        ("a.png,oak\na.png,ash", "'a.png' has two labels, 'oak' and 'ash'"),
        ("a.png,oak,1\na.png,oak,2", "two groups"),
        ("a.png,oak\nb.png,Oak", "'oak' and 'Oak' differ only"),
        ("a.png,oak\nb.png,oak\0", "differ only"),
        ("a.png,red oak\nb.png,red\xa0oak", "differ only"),
    ],
)
def test_invalid_list_labels_raise_only_if_labelled(rows, message):
    Path("list.csv").write_text(f"path,label,group\n{rows}\n")
    with pytest.raises(InputError, match=message):
        find_names_and_labels("list.csv")
    assert len(find_names_and_labels("list.csv", labelled=False)) == 2


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "empty"),
        ("missing", "'missing' does not exist"),
        ("missing/*.png", "'missing' does not exist"),
        ("memory://missing", "does not exist"),
        ("unknown-protocol://data", "Protocol not known"),
        ("data", "no images in 'data'"),
        ("data/*", "No images match"),
        ("data/book.xlsx", "save its sheet as CSV"),
    ],
)
def test_source_without_images_raises(source, message, labelled):
    create_files(["book.xlsx", "ash/"])
    with pytest.raises(InputError, match=message):
        find_names_and_labels(source, labelled=labelled)


def test_filter_samples_applies_patterns_to_names():
    box = Box(0, 0, 9, 9)
    samples = [
        Sample("/elm/a.png", "oak\\s1.png", "replaced", box=box),
        Sample("/elm/b.png", "mask.png"),
        Sample("/mask/c.png", "ash/s2.png", group="replaced"),
    ]
    assert filter_samples(samples, label_pattern="^(.+)/", group_pattern=r"s\d", exclude="mask") == [
        Sample("/elm/a.png", "oak\\s1.png", "oak", "s1", box),
        None,
        Sample("/mask/c.png", "ash/s2.png", "ash", "s2"),
    ]
    assert filter_samples(samples) == samples


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label_pattern": "oak"}, "label pattern 'oak' finds nothing in 'a.png'"),
        ({"exclude": "("}, "exclude pattern .* not a regular expression"),
        ({"group_pattern": 3}, "group pattern .* got 3"),
    ],
)
def test_filter_samples_pattern_errors(options, message):
    with pytest.raises(InputError, match=message):
        filter_samples([Sample("/a.png", "a.png")], **options)
