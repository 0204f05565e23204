"""Write samples as a list that can be read from any working directory."""

import csv
import io
import os
from collections.abc import Sequence
from functools import cache

from dtex.datasets.lists import escape_cell
from dtex.datasets.samples import Sample
from dtex.images.geometry import Box
from dtex.io import paths
from dtex.io.outputs import is_stream


def encode_list(location: str, samples: Sequence[Sample]) -> bytes:
    """Return a CSV list that `read_list` reads back from `location` with the same files, labels, groups and boxes.

    Parameters
    ----------
    location : str
        Where the list will be saved. Local paths are relative to it, unless it is a stream or a URL.
    samples : sequence of Sample
        Samples of files. A missing label gives an empty cell.

    Returns
    -------
    bytes
        UTF-8, with the columns path and label, and then group and those of a box if any sample needs them.
    """
    has_groups = any(sample.group for sample in samples)
    has_boxes = any(sample.box for sample in samples)
    header = ["path", "label"]
    if has_groups:
        header.append("group")
    if has_boxes:
        header.extend(Box._fields)

    text = io.StringIO()
    writer = csv.DictWriter(text, header, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    for sample, path in zip(samples, format_list_paths(location, samples), strict=True):
        cells = {"path": path, "label": sample.label or "", "group": sample.group or ""}
        box_cells = sample.box._asdict() if sample.box else {}
        writer.writerow({name: escape_cell(cell) for name, cell in cells.items()} | box_cells)
    return text.getvalue().encode(errors="surrogateescape")


def format_list_paths(location: str, samples: Sequence[Sample]) -> list[str]:
    """Return the unescaped ``path`` cell of each sample in the list `location`, without a URL's credentials."""
    location = paths.make_absolute(location)
    is_relocatable = not paths.is_url(location) and not is_stream(location)
    list_directory = os.path.dirname(location)
    real_directory = os.path.dirname(os.path.realpath(location))

    @cache
    def format_directory(directory: str) -> str:
        """Return a relative path if it is valid both through `location` and through the list's real path."""
        if not is_relocatable or os.path.splitdrive(directory)[0] != os.path.splitdrive(list_directory)[0]:
            return directory
        relative_path = os.path.relpath(directory, list_directory)
        real_target = os.path.realpath(os.path.normpath(os.path.join(real_directory, relative_path)))
        if real_target != os.path.realpath(directory) or relative_path.startswith("~"):
            return directory
        return "" if relative_path == os.curdir else relative_path.replace(os.sep, "/")

    cells = []
    for sample in samples:
        prefix, local_path = paths.split_local_path(sample.path)
        directory, name = os.path.split(local_path)
        cells.append(prefix + paths.join_path(format_directory(directory), name) if local_path else prefix)
    return [paths.redact_url(cell) for cell in cells]
