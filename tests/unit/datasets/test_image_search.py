import os
import shutil

import pytest
from support.images import read_image_bytes

from dtex.datasets.discovery import find_samples
from dtex.errors import InputError

IDS = "id,label\n1,oak\n2,ash\n"
LABEL_STUDIO = '"annotation_id","annotator","choice","id","image"\n1,"1","oak",1,"{}"\n2,"1","ash",2,"{}"\n'
UPLOADS = LABEL_STUDIO.format("/data/upload/3/0a1b2c3d-1.png", "/data/upload/3/9f8e7d6c-2.png")
LOCAL_FILES = LABEL_STUDIO.format("/data/local-files/?d=all/my%20set/1.png", "/data/local-files/?d=all/my%20set/2.png")


@pytest.mark.parametrize("is_archived", [False, True])
@pytest.mark.parametrize(
    ("list_name", "content", "expected", "other_files"),
    [
        ("labels.csv", IDS, ["images/1.png", "images/2.tif"], ["images/1.xml"]),
        ("labels.csv", IDS, ["part 1/1.png", "part 2/2.png"], []),
        ("labels.csv", IDS, ["train/1.png", "train/2.png"], ["test/1.png"]),
        ("labels.csv", IDS, ["oak/1.png", "ash/2.png"], ["ash/1.png", "oak/2.png"]),
        ("test.csv", IDS, ["test_images/1.png", "test_images/2.png"], ["train/1.png", "train/2.png"]),
        ("train.csv", IDS, ["train/images/1.png", "train/images/2.png"], ["train/masks/1.png", "train/masks/2.png"]),
        ("labels.csv", "id,label\n1.0,oak\n2.0,ash\n", ["images/1.png", "images/2.png"], []),
        ("meta/train.txt", "oak/1 0\nash/1 1\n", ["images/oak/1.png", "images/ash/1.png"], []),
        ("export.csv", UPLOADS, ["photos/1.png", "photos/2.png"], []),
        ("export.csv", UPLOADS, ["upload/3/0a1b2c3d-1.png", "upload/3/9f8e7d6c-2.png"], ["1.png"]),
        ("export.csv", LOCAL_FILES, ["my set/1.png", "my set/2.png"], ["other/1.png"]),
    ],
)
def test_images_are_found_near_list(write_files, caplog, list_name, content, expected, other_files, is_archived):
    files = {name: name for name in expected + other_files} | {list_name: content}
    write_files(contents={f"data/{name}": text for name, text in files.items()})
    source = f"data/{list_name}"
    if is_archived:
        shutil.make_archive("all", "zip", base_dir="data")
        source = f"zip://{source}::all.zip"
    assert [read_image_bytes(sample.path).decode() for sample in find_samples(source, labelled=True)] == expected
    assert "were found in" in caplog.text


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["day/1.png", "day/2.png", "night/1.png", "night/2.png"], "'day/1.png' or 'night/1.png'.*path_root"),
        (["1.png", "1.jpg", "2.png"], "'1.jpg' or '1.png'"),
        (["images/1.png", "images/1.jpg", "images/2.png"], "'images/1.jpg' or 'images/1.png'"),
    ],
)
def test_ambiguous_image_raises(write_files, names, message):
    write_files(names, {"labels.csv": IDS})
    with pytest.raises(InputError, match=message):
        find_samples("labels.csv", labelled=True)


def test_path_root_settles_ambiguity(write_files):
    write_files(["day/1.png", "night/1.png"], {"labels.csv": "id,label,path_root\n1,oak,night\n"})
    assert find_samples("labels.csv", labelled=True)[0].path == os.path.abspath("night/1.png")


@pytest.mark.parametrize("names", [["1.png", "old/2.png", "old/3.png"], ["old/1.png"]])
def test_missing_image_is_not_replaced_by_another_of_its_name(write_files, names):
    write_files(names, {"list.csv": "path\n1.png\n2.png\n3.png\n"})
    samples = find_samples("list.csv", labelled=False)
    assert [os.path.relpath(sample.path) for sample in samples] == ["1.png", "2.png", "3.png"]
