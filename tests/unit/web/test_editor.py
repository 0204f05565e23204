"""The editor, the store and the document together. `find_samples` reads the results, as `dtex train` does."""

import csv
import errno
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtex.datasets.discovery import find_samples
from dtex.datasets.samples import Sample
from dtex.errors import InputError
from dtex.images.geometry import Box
from dtex.web.catalogue import Catalogue
from dtex.web.editor import LabelChange, LabelEditor
from dtex.web.label_store import Annotation, LabelStore

IMAGE_COUNT = 40


def create_editor(path, samples=None, encoding=None, fixed_classes=()):
    samples = samples or [Sample(str(path.parent / f"{index}.png"), f"{index}.png") for index in range(IMAGE_COUNT)]
    return LabelEditor(LabelStore(str(path), encoding), Catalogue(samples, []), fixed_classes)


def set_label(editor, sample_id, label, expected_label=None, **fields):
    return editor.set_labels([LabelChange(sample_id, expected_label, Annotation(label, **fields))])


def read_labels(path):
    return {Path(sample.path).name: sample.label for sample in find_samples(str(path), labelled=True)}


def read_classes(path):
    return LabelStore(str(path)).read_labels().classes


@pytest.fixture
def path(tmp_path):
    return tmp_path / "labels.csv"


def test_labels_stay_text(path):
    names = ["=1+1", "<b>", "NA", "007", "1e3", 'say "a", b;', "'quoted", "-1", "@home", "дуб", "null"]
    editor = create_editor(path)
    for index, name in enumerate(names):
        set_label(editor, index, name)
    assert list(read_labels(path).values()) == names
    assert read_classes(path) == tuple(names)
    with path.open(newline="", encoding="utf-8") as file:
        assert not any(cell.startswith(("=", "-", "@")) for row in csv.reader(file) for cell in row)


@given(st.text(max_size=12))
def test_any_name_round_trips_or_is_refused(tmp_path_factory, name):
    path = tmp_path_factory.mktemp("names") / "labels.csv"
    try:
        set_label(create_editor(path), 0, name)
    except InputError:
        assert not path.exists()
    else:
        assert tuple(read_labels(path).values()) == read_classes(path)


@pytest.mark.parametrize("name", ["", " ", "a\nb", "\ud800", "x" * 201, "OAK", "s3://key:secret@host", '{"a": 1}'])
def test_invalid_name_changes_nothing(path, name):
    editor = create_editor(path)
    set_label(editor, 0, "oak")
    with pytest.raises(InputError):
        set_label(editor, 1, name)
    set_label(editor, 2, "oak")
    assert path.read_text() == "path,label\n0.png,oak\n2.png,oak\n"


def test_other_rows_and_columns_survive(path):
    lines = [
        "Boards of May",
        "Note;Path;Label;Price",
        '"two\r\nlines";0.png;oak;=A1*2',
        "",
        ' "as\ntyped"; elsewhere/9.png ;pine;-5',
        "to do;1.png;;007",
    ]
    path.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    editor = create_editor(path)
    set_label(editor, 0, "ash", "oak")
    set_label(editor, 1, "pine")
    set_label(editor, 2, "ash")
    lines[2] = '"two\r\nlines";0.png;ash;=A1*2'
    lines[5] = "to do;1.png;pine;007"
    assert path.read_bytes() == "\r\n".join([*lines, ";2.png;ash;", ""]).encode("utf-8-sig")


def test_columns_are_added_when_needed(path):
    path.write_text("path,note\n0.png,first\n")
    samples = [Sample(str(path.parent / "1.png"), "1.png", group="tree 7", box=Box(2, 3, 40, 50))]
    set_label(create_editor(path, samples), 0, "oak", sampled_from=30)
    old_sample, new_sample = find_samples(str(path), labelled=False)
    assert (old_sample.label, old_sample.box) == (None, None)
    assert (new_sample.label, new_sample.group, new_sample.box) == ("oak", "tree 7", Box(2, 3, 40, 50))
    assert path.read_text().splitlines()[1].startswith("0.png,first,")
    assert list(LabelStore(str(path)).read_labels().annotations.values())[1].sampled_from == 30


def test_box_columns_that_would_clash_are_refused(path):
    content = "path,label,width,height\n0.png,oak,640,480\n"
    path.write_text(content)
    editor = create_editor(path, [Sample(str(path.parent / "1.png"), "1.png", box=Box(2, 3, 40, 50))])
    with pytest.raises(InputError):
        set_label(editor, 0, "oak")
    assert path.read_text() == content


def test_list_of_ids_is_edited_but_not_extended(path):
    (path.parent / "train").mkdir()
    samples = [Sample(str(path.parent / f"train/{index}.png"), f"{index}.png") for index in range(2)]
    for sample in samples:
        Path(sample.path).write_bytes(b"an image")
    path.write_text("image_id,class\n0,oak\n")
    editor = create_editor(path, samples)
    set_label(editor, 0, "ash", "oak")
    with pytest.raises(InputError, match="add a column path_root"):
        set_label(editor, 1, "ash")
    assert path.read_text() == "image_id,class\n0,ash\n"


def test_legacy_encoding_becomes_utf_8(path):
    path.write_bytes("path,label\n0.png,дуб\n".encode("cp1251"))
    set_label(create_editor(path, encoding="cp1251"), 1, "橡木")
    set_label(create_editor(path, encoding="cp1251"), 2, "дуб")
    assert read_labels(path) == {"0.png": "дуб", "1.png": "橡木", "2.png": "дуб"}


def test_every_spelling_of_one_file_is_relabelled(path):
    (path.parent / "link.png").symlink_to("0.png")
    path.write_text("path,label\n0.png,oak\n./link.png,oak\n")
    set_label(create_editor(path), 0, "ash", "oak")
    assert path.read_text() == "path,label\n0.png,ash\n./link.png,ash\n"


def test_clearing_deletes_only_rows_added_by_this_session(path):
    path.write_text("path,label,note\n0.png,oak,\n")
    editor = create_editor(path)
    set_label(editor, 1, "oak")
    set_label(editor, 2, "oak")
    path.write_text(path.read_text().replace("2.png,oak,", "2.png,oak,cracked"))
    for sample_id in range(3):
        set_label(editor, sample_id, None, "oak")
    assert path.read_text() == "path,label,note\n0.png,,\n2.png,,cracked\n"


def test_skips_and_empty_classes_persist_outside_list(path):
    editor = create_editor(path)
    editor.add_class("pine")
    set_label(editor, 0, "oak")
    set_label(editor, 1, None, is_skipped=True)
    labels = LabelStore(str(path)).read_labels()
    assert labels.classes == ("pine", "oak")
    assert list(labels.annotations.values()) == [Annotation("oak"), Annotation(is_skipped=True)]
    assert path.read_text() == "path,label\n0.png,oak\n"


def test_file_name_that_is_not_unicode_can_only_be_skipped(path):
    editor = create_editor(path, [Sample(str(path.parent / "caf\udce9.png"), "caf\udce9.png")])
    with pytest.raises(InputError, match="rename the class or the file"):
        set_label(editor, 0, "oak")
    set_label(editor, 0, None, is_skipped=True)
    assert list(LabelStore(str(path)).read_labels().annotations.values()) == [Annotation(is_skipped=True)]


def test_edits_by_other_programs_replace_stored_classes(path):
    editor = create_editor(path)
    set_label(editor, 0, "oak")
    path.write_text("path,label\n0.png,Oak\n")
    with pytest.raises(InputError, match="differ only in case"):
        set_label(editor, 1, "oak")
    path.unlink()
    assert read_classes(path) == ()


def test_rename_merge_undo_and_redo(path):
    path.write_text("path,label\nelsewhere/a.png,oak\n0.png,ash\n1.png,oak\n")
    original_content = path.read_text()
    editor = create_editor(path)
    rename = editor.rename_class("oak", "Oak", allows_merge=False)
    assert read_classes(path) == ("Oak", "ash")
    with pytest.raises(InputError, match="exists already"):
        editor.rename_class("Oak", "ash", allows_merge=False)
    merge = editor.rename_class("Oak", "ash", allows_merge=True)
    assert read_labels(path) == dict.fromkeys(["a.png", "0.png", "1.png"], "ash")
    editor.undo_edit(merge.edit_id)
    undo = editor.undo_edit(rename.edit_id)
    assert (path.read_text(), read_classes(path)) == (original_content, ("oak", "ash"))
    editor.undo_edit(undo.edit_id)
    assert read_labels(path) == {"a.png": "Oak", "0.png": "ash", "1.png": "Oak"}


def test_classes_in_use_cannot_be_removed(path):
    editor = create_editor(path, fixed_classes=["pine"])
    set_label(editor, 0, "oak")
    with pytest.raises(InputError, match="has images"):
        editor.delete_class("oak")
    with pytest.raises(InputError, match="belongs to --model"):
        editor.rename_class("pine", "fir", allows_merge=False)


def test_stale_edit_and_stale_undo_keep_newer_label(path):
    first_editor = create_editor(path)
    second_editor = create_editor(path)
    edit = set_label(first_editor, 0, "oak")
    assert set_label(second_editor, 0, "ash").conflict_count == 1
    assert read_labels(path) == {"0.png": "oak"}
    set_label(second_editor, 0, "ash", "oak")
    assert first_editor.undo_edit(edit.edit_id).conflict_count == 1
    assert read_labels(path) == {"0.png": "ash"}


def test_concurrent_stores_lose_no_label(path):
    editors = [create_editor(path) for _ in range(4)]
    with ThreadPoolExecutor(8) as executor:
        list(executor.map(lambda index: set_label(editors[index % 4], index, f"c{index % 3}"), range(IMAGE_COUNT)))
    assert read_labels(path) == {f"{index}.png": f"c{index % 3}" for index in range(IMAGE_COUNT)}


def test_failed_flush_confirms_nothing(path, monkeypatch):
    editor = create_editor(path)
    set_label(editor, 0, "oak")

    def fail_to_flush(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail_to_flush)
        with pytest.raises(OSError, match="No space"):
            set_label(editor, 1, "oak")
    set_label(editor, 2, "oak")
    assert read_labels(path) == {"0.png": "oak", "2.png": "oak"}


@pytest.mark.parametrize("content", ['path,label\n"0.png,oak\n', "path,label\n0.png,oak\n0.png,ash\n", "a diary\n"])
def test_invalid_list_is_never_overwritten(path, content):
    editor = create_editor(path)
    set_label(editor, 0, "oak")
    path.write_text(content)
    with pytest.raises(InputError):
        set_label(editor, 1, "oak")
    assert path.read_text() == content
