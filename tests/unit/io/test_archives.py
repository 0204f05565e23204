import io
import os
import random
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import pytest

from dtex.datasets.discovery import find_samples
from dtex.errors import ArchiveError, InputError
from dtex.io import archives, paths

ARCHIVE_NAMES = ["stored.zip", "deflated.zip", "plain.tar", "compressed.tar.gz"]
MEMBERS = {f"oak/{index}.png": random.Random(index).randbytes(index * 500) for index in range(40)}


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_archive(name, members):
    """Write an archive, and return the URL template of its members."""
    if name.endswith(".zip"):
        with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED if "deflated" in name else zipfile.ZIP_STORED) as archive:
            for member, content in members.items():
                archive.writestr(member, content)
        return f"zip://{{}}::{name}"
    with tarfile.open(name, "w:gz" if name.endswith(".gz") else "w") as archive:
        for member, content in members.items():
            header = tarfile.TarInfo(f"./{member}")
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return f"tar://{{}}::{name}"


def read_file(location):
    return paths.read_file(location, limit=1_000_000)


@pytest.mark.parametrize("name", ARCHIVE_NAMES)
def test_threads_share_one_index(name):
    template = write_archive(name, MEMBERS)
    urls = [template.format(member) for member in MEMBERS] * 5
    with ThreadPoolExecutor(8) as executor:
        filesystems = list(executor.map(lambda url: paths.get_filesystem(url)[0], urls))
        assert list(executor.map(read_file, urls)) == list(MEMBERS.values()) * 5
    assert len(set(map(id, filesystems))) == 1


@pytest.mark.parametrize("name", ARCHIVE_NAMES)
def test_ranges_equal_slices(name, monkeypatch):
    monkeypatch.setattr(archives, "_MAX_STREAMED_BYTES", 5000)
    filesystem, path = paths.get_filesystem(write_archive(name, MEMBERS).format("oak/39.png"))
    content = MEMBERS[path]
    generator = random.Random(0)
    with filesystem.open(path) as file:
        for _ in range(50):
            start, end = sorted(generator.choices(range(len(content) + 100), k=2))
            file.seek(start)
            assert file.read(end - start) == filesystem.cat_file(path, start, end) == content[start:end]


@pytest.mark.parametrize("name", ARCHIVE_NAMES)
def test_replaced_archive_is_indexed_again(name):
    url = write_archive(name, {"a.png": b"old"}).format("a.png")
    assert read_file(url) == b"old"
    write_archive(f"new-{name}", {"a.png": b"new"})
    os.replace(f"new-{name}", name)
    assert read_file(url) == b"new"
    write_archive(name, {"b.png": b"", "a.png": b"rewritten"})
    assert read_file(url) == b"rewritten"
    os.remove(name)
    with pytest.raises(FileNotFoundError):
        read_file(url)


def test_replaced_remote_archive_is_indexed_again(tmp_path):
    for content in (b"old", b"newer"):
        write_archive("inner.zip", {"a.png": content})
        write_archive("outer.zip", {"inner.zip": Path("inner.zip").read_bytes()})
        fsspec.filesystem("memory").put_file("outer.zip", f"{tmp_path}/outer.zip")
        assert read_file(f"zip://a.png::zip://inner.zip::memory://{tmp_path}/outer.zip") == content


@pytest.mark.parametrize("name", ARCHIVE_NAMES)
def test_archive_is_a_source_whose_samples_are_absolute(name, monkeypatch):
    template = write_archive(name, {"oak/1.png": b"1", "__MACOSX/oak/._1.png": b""})
    (sample,) = find_samples(name, labelled=True)
    assert [sample] == find_samples(template.format(""), labelled=True)
    monkeypatch.chdir("/")
    assert (sample.name, sample.label, read_file(sample.path)) == (template.format("oak/1.png"), "oak", b"1")


def test_zip_names_of_macos_and_powershell():
    write_archive("names.zip", {"cheXXne/1.png": b"1", "ash\\2.png": b"2"})
    Path("names.zip").write_bytes(Path("names.zip").read_bytes().replace(b"XX", "\u0302".encode()))
    samples = find_samples("names.zip", labelled=True)
    assert [(sample.label, read_file(sample.path)) for sample in samples] == [("ash", b"2"), ("ch\xeane", b"1")]


def test_tar_links_are_followed():
    Path("a.png").write_bytes(b"image")
    Path("b.png").symlink_to("a.png")
    Path("c.png").symlink_to("missing.png")
    with tarfile.open("links.tar", "w") as archive:
        for name in ("a.png", "b.png", "c.png"):
            archive.add(name)
    assert read_file("tar://b.png::links.tar") == b"image"


def test_damaged_archive_raises_without_retry(monkeypatch):
    monkeypatch.setattr(paths.time, "sleep", pytest.fail)
    url = write_archive("damaged.zip", {"a.png": b"image"}).format("a.png")
    content = Path("damaged.zip").read_bytes()
    Path("damaged.zip").write_bytes(content.replace(b"image", b"imago"))
    with pytest.raises(ArchiveError, match="CRC"):
        read_file(url)
    Path("damaged.zip").write_bytes(content[:40])
    with pytest.raises(InputError, match=r"damaged\.zip.*archive is damaged"):
        find_samples("damaged.zip", labelled=False)
