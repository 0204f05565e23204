import os
from dataclasses import replace
from pathlib import Path

import pytest

from dtex.datasets.list_writer import encode_list
from dtex.datasets.lists import read_list
from dtex.datasets.samples import Sample
from dtex.images.geometry import Box


def test_paths_are_relative_to_list(tmp_path):
    samples = [
        Sample(f"{tmp_path}/photos/a.png", "a.png", "oak"),
        Sample(f"zip://b.png::{tmp_path}/out/all.zip", "b.png"),
        Sample("https://user:secret@example.invalid/c.png", "c.png", "=1"),
    ]
    content = encode_list(f"{tmp_path}/out/list.csv", samples)
    assert content == b"path,label\n../photos/a.png,oak\nzip://b.png::all.zip,\nhttps://example.invalid/c.png,'=1\n"


@pytest.mark.parametrize("location", ["list.csv", "real/deep/list.csv", "link/list.csv"])
def test_list_round_trips_from_another_directory(write_files, tmp_path, monkeypatch, location):
    names = ["photos/a, b.png", "=c.png", "~/d.png", "real/deep/ é.png"]
    write_files(names)
    Path("link").symlink_to("real/deep")
    samples = [Sample(os.path.abspath(name), "") for name in names]
    samples[0] = replace(samples[0], label="-1", group="tree\r1", box=Box(0, 1, 20, 30))
    Path(location).write_bytes(encode_list(location, samples))
    monkeypatch.chdir("photos")
    for source in (tmp_path / location, os.path.realpath(tmp_path / location)):
        rows = read_list(str(source))
        assert [replace(row, path=os.path.realpath(row.path), name="") for row in rows] == samples
