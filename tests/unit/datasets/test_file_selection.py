import shutil

import pytest

from dtex.datasets.discovery import find_samples
from dtex.io import paths

PNG = b"\x89PNG\r\n\x1a\n"
SOURCES = ["data", "data/*/*", "zip://data::all.zip", "tar://data/*/*::all.tar"]


@pytest.fixture
def find_names(write_files):
    def find_in_files(source, contents, **options):
        write_files(contents={f"data/oak/{name}": content for name, content in contents.items()})
        shutil.make_archive("all", "zip", base_dir="data")
        shutil.make_archive("all", "tar", base_dir="data")
        samples = find_samples(source, labelled=True, **options)
        assert all(paths.is_readable(sample.path) and sample.label == "oak" for sample in samples)
        return [paths.split_path(sample.path)[1] for sample in samples]

    return find_in_files


@pytest.mark.parametrize("source", SOURCES)
def test_images_are_selected_and_other_known_files_are_silent(find_names, caplog, source):
    contents = dict.fromkeys(["a.SVS", "a.svs.ovr", "b", "c 12.30"], PNG)
    contents |= dict.fromkeys(["README", "a.xml", "Thumbs.db", "d.ome.zarr/zarr.json", "d.ome.zarr/0/0.png"], b"{}")
    assert find_names(source, contents) == ["a.SVS", "b", "c 12.30", "d.ome.zarr"]
    assert not caplog.records


@pytest.mark.parametrize("source", SOURCES)
def test_possible_images_are_reported(find_names, caplog, source):
    contents = dict.fromkeys(["a.png", "a.png.bak"], PNG) | dict.fromkeys(["b.dcm", "c.DCM", "d.npy", "e"], b"?")
    assert find_names(source, contents) == ["a.png"]
    (record,) = caplog.records
    for expected in ("1 *.bak", "2 *.dcm (DICOM", "oak/b.dcm", "1 *.npy", "1 without a suffix"):
        assert expected in record.message


def test_group_in_zarr_directory_is_one_image(write_files):
    write_files(["plate.zarr/zarr.json", "plate.zarr/A/1/zarr.json"])
    (sample,) = find_samples("plate.zarr/A/1", labelled=False)
    assert sample.name == "plate.zarr/A/1"
    assert paths.is_readable(sample.path)


def test_excluded_files_are_not_reported(find_names, caplog):
    assert find_names("data", {"a.png": PNG, "a.cr2": b"?"}, exclude="cr2$") == ["a.png"]
    assert not caplog.records


@pytest.mark.parametrize("source", ["data", "data/**/*.png", "zip://data::all.zip"])
def test_zarr_directory_of_another_name_is_reported_once(find_names, caplog, source):
    assert find_names(source, {"a.png": PNG, "scan/.zgroup": b"{}", "scan/0/0.0": PNG}) == ["a.png"]
    assert "1 in Zarr format but not named *.zarr" in caplog.text


@pytest.mark.parametrize("source", ["data/oak/a.zarr", "data/oak/a.zarr/", "data/*/*.zarr"])
def test_zarr_source_is_one_image(find_names, source):
    assert find_names(source, {"a.zarr/.zattrs": b"{}", "a.zarr/0/0.png": PNG}) == ["a.zarr"]
