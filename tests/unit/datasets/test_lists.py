import csv
import io
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from dtex.datasets import lists
from dtex.datasets.lists import escape_cell, read_list
from dtex.datasets.samples import Sample
from dtex.errors import InputError
from dtex.images.geometry import Box

CANONICAL_LIST = "path,label\nwood/é 1.png,chêne\nb.png,007\n"
CELL_TEXTS = st.text(st.sampled_from("=+-@' \t\r\n\",;aé") | st.characters(codec="utf-8"), min_size=1, max_size=8)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("lists")


def read_content(directory, content):
    (directory / "list.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return list(read_list(str(directory / "list.csv")))


@pytest.mark.parametrize(
    "content",
    [
        CANONICAL_LIST,
        *(CANONICAL_LIST.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        *(CANONICAL_LIST.replace(",", delimiter) for delimiter in (";", "\t", "|", " , ")),
        *(CANONICAL_LIST.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n", "\n,\n", ",,\n")),
        CANONICAL_LIST.rstrip(),
        *(f"{title}\n{CANONICAL_LIST}" for title in ("木材", "★★★", "\x01", '"""')),
        CANONICAL_LIST.replace("/", "\\"),
        CANONICAL_LIST.replace("path,label", " Path ,LABEL"),
        CANONICAL_LIST + "path,label\n",
        'Survey; "north, path\n\n' + CANONICAL_LIST,
        "sep=;\n" + CANONICAL_LIST.replace(",", ";"),
        'note,label,width,height,path\n"a,\nb",chêne,5,5,wood/é 1.png\n,"007",5,5,./b.png\n',
    ],
)
def test_equivalent_list_formats(directory, content):
    rows = [(sample.path, sample.label, sample.box) for sample in read_content(directory, content)]
    assert rows == [(f"{directory}/wood/é 1.png", "chêne", None), (f"{directory}/b.png", "007", None)]


@pytest.mark.parametrize("label", ["007", "NA", "1e3", "null", "=1+1", "'tis", "<b>", "../x", "木材", "Ã©"])
def test_labels_are_preserved(directory, label):
    assert read_content(directory, f"path,label\na.png,{label}\n")[0].label == label


def test_optional_columns(directory):
    content = "path,label,group,x,y,width,height\na.png,oak,7,0,2.0,3.0E+01,４０\n/b.png,,,,,,\nmemory://c.png\n"
    assert read_content(directory, content) == [
        Sample(f"{directory}/a.png", "a.png", "oak", "7", Box(0, 2, 30, 40)),
        Sample("/b.png", "/b.png"),
        Sample("memory://c.png", "memory://c.png"),
    ]


def test_backslash_in_existing_file_name_is_preserved(directory):
    (directory / "a\\b.png").touch()
    assert read_content(directory, "path\na\\b.png\n")[0].path == f"{directory}/a\\b.png"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("Bild,Klasse\n0001,oak\n", "no column named path"),
        ("path,label,Label\n", "more than one column named label"),
        ("Title\npath,label\na.png,oak\n\n,ash\n", "Line 5 .* has no path"),
        ("path,label\na,b.png,oak\n", "Line 2 .* more cells"),
        ('path,label\na.png,"oak\nb.png,ash\n', "Line 2 .* quotes"),
        ("path,x,y,width,height\na.png,0,0,0,5\n", "Line 2 .* width '0'"),
        ("path,x,y,width,height\na.png,1.200,0,5,5\n", "x '1.200'"),
        ("path,x,y,width,height\na.png,1,,5,5\n", "y ''"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "encoding"),
    ],
)
def test_invalid_list_raises(directory, content, message):
    with pytest.raises(InputError, match=message) as error:
        read_content(directory, content)
    assert "list.csv" in str(error.value)


@pytest.mark.parametrize("limit", ["MAX_LIST_BYTES", "MAX_LIST_ROWS"])
def test_size_limits(directory, monkeypatch, limit):
    monkeypatch.setattr(lists, limit, 1)
    with pytest.raises(InputError, match="over the limit of 1"):
        read_content(directory, CANONICAL_LIST)


@given(CELL_TEXTS)
def test_escaped_cell_is_not_formula(text):
    assert not escape_cell(text).lstrip().startswith(("=", "+", "-", "@"))


@given(rows=st.lists(st.tuples(CELL_TEXTS, CELL_TEXTS), max_size=5), delimiter=st.sampled_from(",;\t"))
@example(rows=[("=1+1", "'=1+1"), ("'", " oak "), ("''-", "\r"), ("coding: cp1252", "é")], delimiter=",")
def test_escaped_cells_round_trip(directory, rows, delimiter):
    file = io.StringIO()
    writer = csv.writer(file, delimiter=delimiter)
    writer.writerow(["path", "label", "confidence", "status"])
    writer.writerows([escape_cell(name), escape_cell(label), 0.5, "ok"] for name, label in rows)
    assert [(sample.name, sample.label) for sample in read_content(directory, file.getvalue())] == rows


@given(content=st.binary(max_size=30) | st.text("\"',;\n\r\0 ab\\~/", max_size=30).map(str.encode))
def test_arbitrary_content_returns_samples_or_single_line_error(directory, content):
    samples = []
    message = ""
    try:
        samples = read_content(directory, b"path,label\n" + content)
    except InputError as error:
        message = str(error)
    assert all(sample.name and sample.path.startswith("/") for sample in samples)
    assert "\n" not in message


def test_relative_path_resolves_from_path_root(tmp_path):
    source = tmp_path / "out" / "list.csv"
    source.parent.mkdir()
    source.write_text("path,path_root\na.png,../in\nb.png,\nc.png,/data\n/d.png,../in\ne.png,s3://bucket/in\n")
    samples = read_list(str(source))
    expected = [f"{tmp_path}/in/a.png", f"{tmp_path}/out/b.png", "/data/c.png", "/d.png", "s3://bucket/in/e.png"]
    assert [sample.path for sample in samples] == expected
    assert samples[0].name == "a.png"


@pytest.fixture(params=["directory", "file"])
def linked_list(request, tmp_path):
    """Return given/out/list.csv, which leads to real/out/list.csv through a linked directory or a linked file."""
    (tmp_path / "real/out").mkdir(parents=True)
    (tmp_path / "given").mkdir()
    if request.param == "directory":
        (tmp_path / "given/out").symlink_to("../real/out")
    else:
        (tmp_path / "given/out").mkdir()
        (tmp_path / "given/out/list.csv").symlink_to("../../real/out/list.csv")
    return tmp_path / "given/out/list.csv"


def create_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def read_paths(source):
    return [Path(sample.path) for sample in read_list(str(source))]


OUTPUT_WITH_ROOT = "path,label,path_root\nin/a.png,oak,..\nin/b.png,oak,..\n"
OUTPUT_WITHOUT_ROOT = "path,label,confidence,status,runner_up,reason\n../in/a.png\n../in/b.png\n"
USER_LIST = "path,label\n../in/a.png,oak\n../in/b.png,oak\n"


@pytest.mark.parametrize(
    ("content", "preferred_base"), [(OUTPUT_WITH_ROOT, "real"), (OUTPUT_WITHOUT_ROOT, "real"), (USER_LIST, "given")]
)
@pytest.mark.parametrize(
    ("files", "expected_base"),
    [
        (["real/in/a.png", "real/in/b.png"], "real"),
        (["given/in/a.png", "given/in/b.png"], "given"),
        (["real/in/a.png", "real/in/b.png", "given/in/a.png", "given/in/b.png"], None),
        (["real/in/a.png", "given/in/b.png"], None),
        ([], None),
    ],
)
def test_base_directory_of_linked_list(tmp_path, linked_list, content, preferred_base, files, expected_base):
    linked_list.write_text(content)
    create_files(tmp_path, files)
    base_directory = tmp_path / (expected_base or preferred_base)
    assert read_paths(linked_list) == [base_directory / "in/a.png", base_directory / "in/b.png"]


@pytest.mark.parametrize("content", ["path\nin/a.png\n", "path,path_root\na.png,in\n"])
def test_images_next_to_link_keep_given_path(linked_list, content):
    linked_list.write_text(content)
    create_files(linked_list.parent, ["in/a.png"])
    assert read_paths(linked_list) == [linked_list.parent / "in/a.png"]


def test_unambiguous_rows_do_not_select_base_directory(tmp_path, linked_list):
    linked_list.write_text(f"path\n{tmp_path}/a.png\n../../a.png\n../\0/c.png\n../b.png\n")
    create_files(tmp_path, ["a.png", "real/b.png"])
    assert read_paths(linked_list)[-1] == tmp_path / "real/b.png"
