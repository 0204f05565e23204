import contextlib
import errno
import ntpath
import os
import stat
from pathlib import Path

import pytest

from dtex.errors import InputError
from dtex.io.directory import Directory
from dtex.io.output_checks import OutputKind, check_output, check_output_directory
from dtex.io.outputs import write_output, write_outputs
from dtex.model.writer import copy_model

KIND = OutputKind("a test table", (".csv",), lambda file: file.read() == b"earlier")


def test_partially_written_output_leaves_old_file(tmp_path):
    resource = pytest.importorskip("resource")
    write_output(str(tmp_path / "labels.csv"), b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match="File too large"), contextlib.ExitStack() as stack:  # noqa: PT012
        stack.callback(resource.setrlimit, resource.RLIMIT_FSIZE, limits)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
        write_output(str(tmp_path / "labels.csv"), bytes(100))
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("labels.csv", b"old")]


def test_failure_to_stage_one_file_changes_no_output(tmp_path, monkeypatch):
    paths = [tmp_path / name for name in ("first", "second", "stale")]
    for path in paths:
        path.write_bytes(b"old")

    def fail_second_fsync(descriptor):
        if os.fstat(descriptor).st_size == len(b"second"):
            raise OSError(errno.ENOSPC, "No space left")

    monkeypatch.setattr(os, "fsync", fail_second_fsync)
    with pytest.raises(OSError, match=r"^Cannot write '[^']*second' \(No space left\); free"):
        write_outputs({str(paths[0]): b"first", str(paths[1]): b"second"}, [str(paths[2])])
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == dict.fromkeys(paths, b"old")


def test_output_is_flushed_before_it_replaces_old_file(tmp_path, monkeypatch):
    path = tmp_path / "labels.csv"
    path.write_bytes(b"old")
    flushed = []
    monkeypatch.setattr(
        os, "fsync", lambda descriptor: flushed.append((os.fstat(descriptor).st_ino, path.read_bytes()))
    )
    write_output(str(path), b"new")
    assert flushed == [(path.stat().st_ino, b"old"), (tmp_path.stat().st_ino, b"new")]


def test_replaced_file_keeps_mode_and_symlink(tmp_path):
    (tmp_path / "labels.csv").touch()
    (tmp_path / "labels.csv").chmod(0o640)
    (tmp_path / "link.csv").symlink_to("labels.csv")
    write_output(str(tmp_path / "link.csv"), b"new")
    assert (tmp_path / "labels.csv").read_bytes() == b"new"
    assert stat.S_IMODE((tmp_path / "labels.csv").stat().st_mode) == 0o640


@pytest.mark.skipif(not os.path.exists("/dev/fd"), reason="needs /dev/fd")
def test_descriptor_is_appended_to_and_must_be_writable(tmp_path):
    path = tmp_path / "log"
    path.write_bytes(b"before ")
    with path.open("ab") as file:
        (tmp_path / "link").symlink_to(f"/dev/fd/{file.fileno()}")
        check_output(str(tmp_path / "link"), KIND)
        write_output(str(tmp_path / "link"), b"after")
    assert path.read_bytes() == b"before after"
    with path.open("rb") as file, pytest.raises(InputError, match="not open for writing"):
        check_output(f"/dev/fd/{file.fileno()}", KIND)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_full_device_error_names_output():
    check_output("/dev/full", KIND)
    with pytest.raises(OSError, match=r"Cannot write '/dev/full' \(No space left on device\); free some space"):
        write_output("/dev/full", b"labels")


@pytest.mark.parametrize("protocol", ["", "memory://"])
def test_only_empty_file_or_earlier_output_is_replaceable(tmp_path, protocol):
    location = f"{protocol}{tmp_path}/labels.csv"
    for content in (b"", b"earlier"):
        write_output(location, content)
        check_output(location, KIND)
    with pytest.raises(InputError, match="also an input"):
        check_output(location, KIND, [location])
    write_output(location, b"user data")
    with pytest.raises(InputError, match="exists and is not a test table"):
        check_output(location, KIND)


@pytest.mark.parametrize("name", ["a.json", "a.XLSX", "a.png", "a.feather", "a.tsv", "a.csv.gz", "a.html"])
def test_suffix_of_another_format_is_rejected(tmp_path, name):
    check_output(str(tmp_path / "tmp.Xy12AbCd9z"), KIND)
    with pytest.raises(InputError, match=r"end its name in \.csv"):
        check_output(str(tmp_path / name), KIND)


@pytest.mark.parametrize("protocol", ["", "memory://"])
def test_output_inside_model_is_rejected(model, tmp_path, protocol):
    directory = copy_model(model, f"{protocol}{tmp_path}/copy").directory
    sizes = directory.measure_sizes()
    with pytest.raises(InputError, match="inside the model"):
        check_output(f"{directory}/new/labels.csv", KIND)
    assert directory.measure_sizes() == sizes


def test_symlink_into_model_is_rejected(model, tmp_path):
    (tmp_path / "labels.csv").symlink_to(f"{model.directory}/manifests/00000009.json")
    with pytest.raises(InputError, match="inside the model"):
        check_output(str(tmp_path / "labels.csv"), KIND)


def test_symlink_to_input_is_rejected(tmp_path):
    (tmp_path / "list.csv").touch()
    (tmp_path / "link.csv").symlink_to("list.csv")
    with pytest.raises(InputError, match="also an input"):
        check_output(str(tmp_path / "link.csv"), KIND, [str(tmp_path / "list.csv")])


def test_unknown_protocol_raises_input_error():
    with pytest.raises(InputError, match="Cannot open 'unknown://"):
        check_output("unknown://bucket/labels.csv", KIND)


def test_missing_windows_drive_is_rejected(monkeypatch):
    with pytest.raises(InputError, match=r"The drive 'Q:\\\\'"), monkeypatch.context() as patch:  # noqa: PT012
        patch.setattr(os, "path", ntpath)
        check_output_directory(r"Q:\results\run")


def test_sizes_are_relative_when_listing_has_other_separators(tmp_path, monkeypatch):
    """On Windows, fsspec lists a directory that is spelled with backslashes under forward slashes."""
    Path(tmp_path, "cache/key").mkdir(parents=True)
    Path(tmp_path, "cache/key/chunk").write_bytes(b"123")
    monkeypatch.setattr("fsspec.implementations.local.make_path_posix", lambda path: str(path).replace("\\", "/"))
    assert Directory(f"{tmp_path}\\cache").measure_sizes() == {"key/chunk": 3}
