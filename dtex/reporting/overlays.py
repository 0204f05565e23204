"""The output directory of a segmentation: each map's label image, overlay and polygons, and two tables."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched, chain, count
from typing import IO, Any

import numpy as np
from dask.system import CPU_COUNT
from more_itertools import constrained_batches, peekable

from dtex.datasets.samples import Sample
from dtex.execution.runner import Runner, ignore_progress
from dtex.execution.threads import ThreadRunner
from dtex.io import paths
from dtex.io.directory import Directory
from dtex.io.output_checks import InputFiles, check_outputs, is_earlier_output
from dtex.io.outputs import open_output_buffer, remove_output
from dtex.reporting.drawing import save_png
from dtex.reporting.geojson import GEOJSON_KIND, save_geojson
from dtex.reporting.map_images import (
    AREAS_FILENAME,
    LABEL_IMAGE_KIND,
    LABEL_PYRAMID_KIND,
    OVERLAY_KIND,
    draw_overlay,
    save_label_image,
    save_label_pyramid,
)
from dtex.reporting.tables import define_table_kind, get_box_cells, list_box_columns, open_row_writer, save_table
from dtex.tasks.segmentation.area_maps import AreaMap
from dtex.tasks.segmentation.objects import MapObject, iterate_objects

_LABEL_IMAGE_SUFFIX = ".labels.png"
_LABEL_PYRAMID_SUFFIX = ".labels.tif"
_OVERLAY_SUFFIX = ".overlay.png"
_GEOJSON_SUFFIX = ".geojson"
_OBJECTS_FILENAME = "objects.csv"
_MAX_STEM_BYTES = 200
_MAPS_PER_THREAD = 16
_MAX_BATCH_PIXELS = 200_000_000
_OBJECTS_PER_WRITE = 10_000
_OBJECT_COLUMNS = ("path", *MapObject._fields)
_AREA_COLUMNS = ("path", "label", "share", "pixels", "status", "value", "file", "reason")
_PHYSICAL_COLUMNS = ("area", "unit")
_OBJECT_TABLE_KIND = define_table_kind("a table of objects", _OBJECT_COLUMNS)
_PIXEL_TABLE_KIND = define_table_kind("a table of areas", _AREA_COLUMNS)
_PHYSICAL_TABLE_KIND = define_table_kind("a table of areas", _AREA_COLUMNS, _PHYSICAL_COLUMNS)


def _is_area_table(file: IO[bytes]) -> bool:
    if _PIXEL_TABLE_KIND.matches(file):
        return True
    file.seek(0)
    return _PHYSICAL_TABLE_KIND.matches(file)


_AREA_TABLE_KIND = replace(_PIXEL_TABLE_KIND, matches=_is_area_table)


def _normalise_stem(stem: str) -> str:
    """Return a comparison key, since some file systems ignore case and Unicode normalisation form."""
    return unicodedata.normalize("NFC", stem).casefold()


def _sanitise_stem(stem: str) -> str:
    stem = re.sub(r'[\x00-\x1f\x7f\ud800-\udfff<>:"/\\|?*]', "_", stem)
    return stem.encode()[:_MAX_STEM_BYTES].decode(errors="ignore") or "image"


def _strip_secrets(path: str) -> str:
    """Return the first link of `path`, without the password or the query that a URL may have."""
    link = paths.redact_url(paths.split_chain(path)[0])
    return link.partition("?")[0] if link.startswith(("http://", "https://")) else link


def choose_file_stems(samples: Sequence[Sample]) -> list[str]:
    """Return a unique stem for each sample. A duplicate gains its directory's name, and then a numeric suffix."""
    path_parts = [paths.split_path(_strip_secrets(sample.path)) for sample in samples]
    stems = [_sanitise_stem(os.path.splitext(filename)[0]) for _, filename in path_parts]
    key_counts = Counter(map(_normalise_stem, stems))
    used_keys = {key for key, key_count in key_counts.items() if key_count == 1}
    unique_stems = []
    for (directory, _), stem in zip(path_parts, stems, strict=True):
        unique_stem = stem
        if key_counts[_normalise_stem(stem)] > 1:
            prefixed_stem = _sanitise_stem(f"{paths.split_path(directory)[1]}-{stem}")
            candidates = chain([prefixed_stem], (f"{prefixed_stem}-{suffix}" for suffix in count(2)))
            unique_stem = next(candidate for candidate in candidates if _normalise_stem(candidate) not in used_keys)
            used_keys.add(_normalise_stem(unique_stem))
        unique_stems.append(unique_stem)
    return unique_stems


class MapDirectory:
    """The output directory of a segmentation. The constructor checks every output, before the job starts.

    Parameters
    ----------
    location : str
        The directory's path or URL.
    samples : sequence of Sample
        The samples to segment.
    sources : iterable of str, optional
        The lists or directories that the samples were found in.

    Raises
    ------
    InputError
        If an output is not writable, or would replace an input or anything but an earlier output of its kind.
    """

    def __init__(self, location: str, samples: Sequence[Sample], sources: Iterable[str] = ()) -> None:
        self._location = location
        self._samples = samples
        self._stems = choose_file_stems(samples)
        self._sources = list(sources)
        self._inputs = InputFiles([*self._sources, *(sample.path for sample in samples)])
        self._table_location = paths.join_path(location, AREAS_FILENAME)
        self._objects_location = paths.join_path(location, _OBJECTS_FILENAME)
        kinds = {self._table_location: _AREA_TABLE_KIND, self._objects_location: _OBJECT_TABLE_KIND}
        for stem in self._stems:
            kinds[paths.join_path(location, stem + _LABEL_IMAGE_SUFFIX)] = LABEL_IMAGE_KIND
            kinds[paths.join_path(location, stem + _OVERLAY_SUFFIX)] = OVERLAY_KIND
            kinds[paths.join_path(location, stem + _GEOJSON_SUFFIX)] = GEOJSON_KIND
        check_outputs(kinds, self._inputs)

    def save_maps(self, maps: Iterable[AreaMap], runner: Runner) -> Iterator[AreaMap]:
        """Write each map's files, and after the last map the tables of objects and areas.

        Earlier tables are emptied before the first file changes, so that they never describe another run's files.

        Parameters
        ----------
        maps : iterable of AreaMap
            One for each sample, in order.
        runner : Runner
            The job's. This process writes the files, on at most as many threads as the job has.

        Yields
        ------
        AreaMap
            Each map, once its files are written.
        """
        columns = [*_AREA_COLUMNS, *list_box_columns(self._samples)]
        rows: list[dict[str, Any]] = []
        row_samples: list[Sample] = []
        maps = peekable(maps)
        maps.peek(None)  # a job that fails before its first map changes nothing
        for location, header in (self._table_location, columns), (self._objects_location, _OBJECT_COLUMNS):
            if Directory.from_location(location).is_file():
                save_table(location, header, [], [])
        with (
            open_output_buffer(self._objects_location) as file,
            open_row_writer(file, self._objects_location, _OBJECT_COLUMNS, self._samples, self._sources) as write_rows,
        ):
            for sample, (stem, area_map) in zip(self._samples, self._save_in_batches(maps, runner), strict=True):
                for objects in batched(iterate_objects(area_map), _OBJECTS_PER_WRITE, strict=False):
                    write_rows([{"path": area_map.path} | row._asdict() for row in objects], [sample] * len(objects))
                sample_rows = _build_area_rows(sample, stem, area_map)
                rows += sample_rows
                row_samples += [sample] * len(sample_rows)
                yield area_map
        if any(row.get("unit") for row in rows):
            columns += _PHYSICAL_COLUMNS
        save_table(self._table_location, columns, rows, row_samples, self._sources)

    def _save_in_batches(self, maps: Iterable[AreaMap], runner: Runner) -> Iterator[tuple[str, AreaMap]]:
        """Yield each stem and map, once its files are written."""
        thread_count = min(runner.count_threads() or 1, CPU_COUNT)
        local_runner = ThreadRunner(runner.feature_cache, ignore_progress, thread_count)
        for batch in constrained_batches(
            zip(self._stems, maps, strict=True),
            _MAX_BATCH_PIXELS,
            max_count=_MAPS_PER_THREAD * thread_count,
            get_len=lambda pair: pair[1].values.size,
            strict=False,
        ):
            tasks = [local_runner.create_task(partial(self._save_files, *pair)) for pair in batch]
            local_runner.compute_tasks("Writing the maps", tasks)
            yield from batch

    def _save_files(self, stem: str, area_map: AreaMap) -> None:
        """Write the files of `area_map`, and delete the earlier ones that they do not replace."""
        label_image_location = paths.join_path(self._location, stem + _LABEL_IMAGE_SUFFIX)
        pyramid_location = paths.join_path(self._location, stem + _LABEL_PYRAMID_SUFFIX)
        overlay_location = paths.join_path(self._location, stem + _OVERLAY_SUFFIX)
        geojson_location = paths.join_path(self._location, stem + _GEOJSON_SUFFIX)
        if _needs_pyramid(area_map):
            # Which images are large is not known before the job. If this fails, the next run has their blocks cached.
            check_outputs({pyramid_location: LABEL_PYRAMID_KIND}, self._inputs)
            save_label_pyramid(pyramid_location, area_map)
        elif is_earlier_output(pyramid_location, LABEL_PYRAMID_KIND) and pyramid_location not in self._inputs:
            remove_output(pyramid_location)

        if area_map.fault or _needs_pyramid(area_map):
            remove_output(label_image_location)
        else:
            save_label_image(label_image_location, area_map.values)

        if area_map.fault:
            remove_output(overlay_location)
            remove_output(geojson_location)
        else:
            save_png(overlay_location, draw_overlay(area_map))
            save_geojson(geojson_location, area_map)


def _needs_pyramid(area_map: AreaMap) -> bool:
    return not isinstance(area_map.values, np.ndarray)


def _build_area_rows(sample: Sample, stem: str, area_map: AreaMap) -> list[dict[str, Any]]:
    sample_cells = {"path": area_map.path} | get_box_cells(sample.box)
    if area_map.fault:
        return [sample_cells | {"status": "unreadable", "reason": area_map.fault}]
    filename = stem + (_LABEL_PYRAMID_SUFFIX if _needs_pyramid(area_map) else _LABEL_IMAGE_SUFFIX)
    return [sample_cells | area._asdict() | {"file": filename} for area in area_map.areas]
