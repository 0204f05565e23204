import shutil
import unicodedata

import pytest
from support.images import read_image_bytes

from dtex.datasets.discovery import find_samples
from dtex.datasets.labels import adopt_labels
from dtex.datasets.samples import Sample
from dtex.tasks.inputs import collect_samples

COMPOSED = "ch\xeane"
DECOMPOSED = "che\u0302ne"
NAMES = ["forêt/chêne/é 1.png", "forêt/나무/が.png"]


@pytest.mark.parametrize(("file_form", "typed_form"), [("NFC", "NFD"), ("NFD", "NFC")])
@pytest.mark.parametrize("template", ["data/{}", "zip://data/{}::all.zip", "tar://data/{}::all.tar"])
@pytest.mark.parametrize("source", ["forêt", "forêt/*/[éが]*.png", "forêt/liste é.csv"])
def test_names_match_in_either_form(write_files, file_form, typed_form, template, source):
    rows = unicodedata.normalize(typed_form, "path,label\nchêne/é 1.png,chêne\n나무/が,나무\n")
    files = {name: name for name in NAMES} | {"forêt/liste é.csv": rows}
    write_files(contents={unicodedata.normalize(file_form, f"data/{name}"): text for name, text in files.items()})
    shutil.make_archive("all", "zip", base_dir="data")
    shutil.make_archive("all", "tar", base_dir="data")
    source = template.format(unicodedata.normalize(typed_form, source))
    samples = find_samples(source, labelled=True, group_pattern=unicodedata.normalize(typed_form, "é|が"))
    assert [(read_image_bytes(sample.path).decode(), sample.label, sample.group) for sample in samples] == [
        (NAMES[0], "chêne", "é"),
        (NAMES[1], "나무", "が"),
    ]


def test_archive_name_matches_in_either_form(write_files):
    write_files(["data/oak/1.png"])
    shutil.make_archive(DECOMPOSED, "zip", "data")
    (sample,) = find_samples(f"zip://oak::{COMPOSED}.zip", labelled=False)
    assert read_image_bytes(sample.path) == b"data/oak/1.png"


def test_exact_name_takes_precedence(write_files):
    names = [f"{COMPOSED}.png", f"{DECOMPOSED}.png"]
    write_files(names, {"list.txt": "\n".join(names)})
    assert [read_image_bytes(sample.path).decode() for sample in find_samples("list.txt", labelled=False)] == names


def test_both_forms_are_one_label_and_group(write_files):
    rows = f"path,label,group\na.png,{COMPOSED},{DECOMPOSED}\nb.png,{DECOMPOSED},{COMPOSED}\n"
    write_files([f"data/{COMPOSED}/a.png", f"data/{DECOMPOSED}/b.png"], {"list.csv": rows})
    assert {(sample.label, sample.group) for sample in find_samples("list.csv", labelled=True)} == {(COMPOSED,) * 2}
    assert [sample.label for sample in find_samples("data", labelled=True)] == [COMPOSED] * 2


def test_python_labels_keep_their_first_spelling(write_files):
    write_files([f"{DECOMPOSED}.png"])
    labels = [DECOMPOSED, COMPOSED]
    samples = collect_samples([f"{COMPOSED}.png", "b.png"], labels, labels, labelled=True).samples
    assert [(sample.label, sample.group) for sample in samples] == [(DECOMPOSED, COMPOSED)] * 2
    assert read_image_bytes(samples[0].path).decode() == f"{DECOMPOSED}.png"


def test_labels_adopt_known_spelling():
    samples = [Sample("/a.png", "a.png", label) for label in (COMPOSED, "ash", None)]
    assert [sample.label for sample in adopt_labels(samples, [DECOMPOSED, "oak"])] == [DECOMPOSED, "ash", None]
    assert adopt_labels(samples, [DECOMPOSED, COMPOSED]) == samples
