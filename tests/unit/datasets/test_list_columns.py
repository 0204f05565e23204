import os

import pandas as pd
import pytest

from dtex.datasets.discovery import find_samples
from dtex.errors import InputError
from dtex.tasks.inputs import DiscoveryOptions, collect_samples

EXPECTED_ROWS = [("a 1.png", "oak"), ("b.2.jpg", "ash")]


@pytest.fixture
def read_rows(write_files):
    def read(content, *, labelled=True, **options):
        write_files(["a 1.png", "b.2.jpg", "b.2.xml"], {"list.csv": content})
        samples = find_samples("list.csv", labelled=labelled, **options)
        return [(os.path.relpath(sample.path), sample.label) for sample in samples]

    return read


@pytest.mark.parametrize(
    "content",
    [
        *(
            f"{header}\na 1.png,oak\nb.2.jpg,ash\n"
            for header in ("filename,class", "file_name,Category", "Image,choice", "ImageId,ClassName", ",label")
        ),
        "file.name,class.name\na 1,oak\nb.2,ash\n",
        "Tiles of 1.png\npath,label\na 1.png,oak\nb.2.jpg,ash\n",
        "id,label\na 1,oak\nb.2,ash\n",
        "image_name,sex,target\na 1,f,oak\nb.2,m,ash\n",
        ",filepath,labels\n0,a 1.png,oak\n1,b.2.jpg,ash\n",
        "Unnamed: 0,id,image,class,split\n0,7,a 1.png,oak,train\n1,8,b.2.jpg,ash,train\n",
        "Images\n\nimage;mask;class\na 1;m1.png;oak\nb.2;m2.png;ash\n",
        "file,filename,class,category\na 1.png,a 1.png,oak,oak\nb.2.jpg,b.2.jpg,ash,ash\n",
        "filename, ash, oak\na 1.png, 0, 1\nb.2.jpg, 1, 0\n",
        "id,fold,oak,ash,elm\na 1,0,1.0,0.0,0.0\nb.2,1,0.0,1.0,0.0\n",
        "path,label_ash,label_oak\na 1.png,False,True\nb.2.jpg,True,False\n",
        "path,ash,oak,age\na 1.png,,1,12\nb.2.jpg,1,,1\n",
        *(f"a 1.png{delimiter}oak\nb.2.jpg{delimiter}ash\n" for delimiter in (",", ";", "\t", " ", "   ")),
        "sep=,\na 1.png,oak\nb.2.jpg,ash\n",
        "path,oak,ash\na 1.png,1.00e+00,0.00e+00\nb.2.jpg,0.00e+00,1.00e+00\n",
        "oak,a 1.png\nash,b.2.jpg\n",
        "0,a 1.png,oak\n1,b.2.jpg,ash\n",
        "a 1,oak\nb.2,ash\n",
        "Survey 3/2024\n\na 1.png,oak,\nb.2.jpg,ash,\n",
    ],
)
def test_common_layouts_are_read_without_message(read_rows, caplog, content):
    assert read_rows(content) == EXPECTED_ROWS
    assert not caplog.records


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("Bild;Klasse\na 1.png;oak\nb.2.jpg;ash\n", "using 'Klasse'"),
        (",0,1\n0,a 1.png,oak\n1,b.2.jpg,ash\n", "using '1'"),
        ("path,label,class\na 1.png,oak,1\nb.2.jpg,ash,2\n", "'label', 'class'; using 'label'"),
        ("path,image,label\na 1.png,x.png,oak\nb.2.jpg,y.png,ash\n", "'path', 'image'; using 'path'"),
        ("path,label\na 1.png,oak\nc.png,\nb.2.jpg,ash\nd.png\n", "Left out 2 of the 4 rows"),
        ("filename, Unlabeled, ash, oak\na 1.png, 0, 0, 1\nb.2.jpg, 0, 1, 0\nc.png, 1, 0, 0\n", "Left out 1 of"),
    ],
)
def test_choice_is_logged(read_rows, caplog, content, expected_message):
    assert read_rows(content) == EXPECTED_ROWS
    assert expected_message in caplog.text


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        ("file,image,class\nx.png,a 1.png,oak\ny.png,b.2.jpg,ash\n", "'file', 'image'", {"path_column": "IMAGE"}),
        ("file,class,species\na 1.png,1,oak\nb.2.jpg,2,ash\n", "'class', 'species'", {"label_column": "species"}),
        ("path,wood,site\na 1.png,oak,1\nb.2.jpg,ash,2\n", "'wood', 'site'", {"label_column": "wood"}),
        ("TRAIN,a 1.png,oak\nTEST,b.2.jpg,ash\n", "'1', '3'", {"label_column": "3"}),
        ("a 1.png,0,1,oak\nb.2.jpg,1,0,ash\n", "'2', '3', '4'", {"label_column": "4"}),
        ("Nr,class\na 1,oak\nb.2,ash\n", "no column named path", {"path_column": "Nr"}),
        ("oak,a 1\nash,b.2\n", "'oak', names no image", {"path_column": "2"}),
    ],
)
def test_ambiguous_columns_name_the_option_that_settles_them(read_rows, content, message, options):
    (option,) = options
    with pytest.raises(InputError, match=f"{message}.*--{option.replace('_', '-')}"):
        read_rows(content)
    assert read_rows(content, **options) == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path,oak,ash\na 1.png,1,1\n", "Line 2 .* a 1 in 2 of the one-hot columns"),
        ("path,oak,ash\na 1.png,0,0\n", "Line 2 .* a 1 in 0 of the one-hot columns"),
        ('image,choice\na 1.png,"{""choices"": [""oak"", ""ash""]}"\n', "several choices"),
        ("file,class,species\na 1.png,1,oak\n", "--label-column"),
        ("path,split\na 1.png,train\n", "No row .* has a label"),
        ("a 1.png,TRAIN\n", "No row .* has a label"),
        ("a 1.png\n", "No row .* has a label"),
    ],
)
def test_invalid_labels_raise_only_if_required(read_rows, content, message):
    with pytest.raises(InputError, match=message):
        read_rows(content)
    assert read_rows(content, labelled=False) == [("a 1.png", None)]
    assert read_rows(content, label_pattern=r"\d") == [("a 1.png", "1")]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a,b.png\nc.png\n", [("a,b.png", None), ("c.png", None)]),
        ("x.dat,image\nc.png,id\n", [("x.dat", "image"), ("c.png", "id")]),
        ("Bild\nc.png\n", [("c.png", None)]),
        ("b.2 0\nb.2 1\n", [("b.2.jpg", "0"), ("b.2.jpg", "1")]),
        ("path,target,background\nc.png,1,0\n", [("c.png", "target")]),
    ],
)
def test_rows_and_headers_are_distinguished(read_rows, content, expected):
    assert read_rows(content, labelled=False) == expected


def test_headerless_boxes_are_not_ignored(read_rows):
    with pytest.raises(InputError, match="start it with a header"):
        read_rows("a 1.png,0,0,20,20,oak\n", labelled=False)


def test_unknown_chosen_column_raises(read_rows):
    with pytest.raises(InputError, match="no column 'wood' for --label-column; choose one of 'path', 'label'"):
        read_rows("path,label\na 1.png,oak\n", label_column="wood")


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"filename": ["a 1.png", "b.2.jpg"], "class": ["oak", "ash"]}, {}),
        ({"id": ["a 1", "b.2"], "oak": [True, False], "ash": [False, True]}, {}),
        ({"path": ["a 1.png", "b.2.jpg"], "label": [1, 2], "wood": ["oak", "ash"]}, {"label_column": "wood"}),
    ],
)
def test_data_frame_has_the_same_columns(write_files, columns, options):
    write_files(["a 1.png", "b.2.jpg"])
    dataset = collect_samples(pd.DataFrame(columns), options=DiscoveryOptions(**options), labelled=True)
    assert [(os.path.relpath(sample.path), sample.label) for sample in dataset.samples] == EXPECTED_ROWS
