"""The output directory of a detection: two tables, and each image's overlay and score map."""

from collections.abc import Iterable, Iterator, Sequence
from math import prod
from typing import Any

import numpy as np
lazy import tifffile

from dtex.datasets.samples import Sample
from dtex.io import paths
from dtex.io.directory import Directory
from dtex.io.output_checks import InputFiles, check_outputs, is_earlier_output
from dtex.io.outputs import open_output_buffer, remove_output, write_output, write_outputs
from dtex.reporting.heat_maps import HEAT_MAP_KIND
from dtex.reporting.overlays import choose_file_stems
from dtex.reporting.tables import define_table_kind, encode_table, get_box_cells, list_box_columns
from dtex.reporting.tiff_pyramids import define_tiff_kind, write_tiff_pyramid
from dtex.tasks.anomaly.decisions import Defect, Detection
from dtex.tasks.anomaly.score_maps import ScoreMap

_IMAGE_COLUMNS = ("path", "score", "status", "defect_count", "reason")
_DEFECT_COLUMNS = ("path", *Defect._fields)
_IMAGE_TABLE_KIND = define_table_kind("a table of detections", _IMAGE_COLUMNS)
_DEFECT_TABLE_KIND = define_table_kind("a table of defects", _DEFECT_COLUMNS)
_SCORE_MAP_DESCRIPTION = "a detection's score map"
_SCORE_MAP_KIND = define_tiff_kind(_SCORE_MAP_DESCRIPTION)
_OVERLAY_SUFFIX = ".overlay.png"
_SCORE_MAP_SUFFIX = ".score.tif"
_MAX_PLAIN_TIFF_PIXELS = 25_000_000


class DetectionDirectory:
    """The output directory of a detection. The constructor checks every output, before the job starts.

    Parameters
    ----------
    location : str
        The directory's path or URL.
    samples : sequence of Sample
        The samples to examine.
    sources : iterable of str
        The lists or directories that the samples were found in.
    has_score_maps : bool
        Whether to write each image's scores.

    Raises
    ------
    InputError
        If an output is not writable, or would replace an input or anything but an earlier output of its kind.
    """

    def __init__(
        self, location: str, samples: Sequence[Sample], sources: Iterable[str], *, has_score_maps: bool
    ) -> None:
        self._samples = samples
        self._sources = list(sources)
        self._has_score_maps = has_score_maps
        self._inputs = InputFiles([*self._sources, *(sample.path for sample in samples)])
        self._image_table_location = paths.join_path(location, "images.csv")
        self._defect_table_location = paths.join_path(location, "defects.csv")
        stems = choose_file_stems(samples)
        self._overlay_locations = [paths.join_path(location, stem + _OVERLAY_SUFFIX) for stem in stems]
        self._score_map_locations = [paths.join_path(location, stem + _SCORE_MAP_SUFFIX) for stem in stems]
        kinds = {self._image_table_location: _IMAGE_TABLE_KIND, self._defect_table_location: _DEFECT_TABLE_KIND}
        kinds |= dict.fromkeys(self._overlay_locations, HEAT_MAP_KIND)
        if has_score_maps:
            kinds |= dict.fromkeys(self._score_map_locations, _SCORE_MAP_KIND)
        check_outputs(kinds, self._inputs)

    def save_detections(self, detections: Iterable[Detection]) -> Iterator[Detection]:
        """Write each detection's images, and after the last one the tables.

        Earlier tables are emptied before the first image changes, so that they never describe another run's files.

        Parameters
        ----------
        detections : iterable of Detection
            One for each sample, in order, with its overlay.

        Yields
        ------
        Detection
            Each detection, once its images are written.
        """
        summaries: list[Detection] = []
        for index, detection in enumerate(detections):
            if index == 0 and Directory.from_location(self._image_table_location).is_file():
                self._save_tables([], [])
            self._save_images(detection, self._overlay_locations[index], self._score_map_locations[index])
            summaries.append(detection._replace(score_map=None, overlay=b""))
            yield detection
        self._save_tables(self._samples, summaries)

    def _save_images(self, detection: Detection, overlay_location: str, score_map_location: str) -> None:
        """Write the images of `detection`, and delete the earlier ones that they do not replace."""
        if detection.overlay:
            write_output(overlay_location, detection.overlay)
        else:
            remove_output(overlay_location)
        if self._has_score_maps and detection.score_map:
            _save_score_map(score_map_location, detection.score_map)
        elif is_earlier_output(score_map_location, _SCORE_MAP_KIND) and score_map_location not in self._inputs:
            remove_output(score_map_location)

    def _save_tables(self, samples: Sequence[Sample], detections: Sequence[Detection]) -> None:
        defect_rows = []
        defect_samples = []
        for sample, detection in zip(samples, detections, strict=True):
            defect_rows += [{"path": detection.path} | defect._asdict() for defect in detection.defects]
            defect_samples += [sample] * len(detection.defects)
        tables = {
            self._image_table_location: (
                [*_IMAGE_COLUMNS, *list_box_columns(samples)],
                map(_build_image_row, detections),
                samples,
            ),
            self._defect_table_location: (_DEFECT_COLUMNS, defect_rows, defect_samples),
        }
        write_outputs({name: encode_table(name, *table, self._sources) for name, table in tables.items()})


def _build_image_row(detection: Detection) -> dict[str, Any]:
    defect_count = None if detection.score is None else len(detection.defects)
    return detection._asdict() | {"defect_count": defect_count} | get_box_cells(detection.box)


def _save_score_map(location: str, score_map: ScoreMap) -> None:
    with open_output_buffer(location) as file:
        if prod(score_map.shape) > _MAX_PLAIN_TIFF_PIXELS:
            write_tiff_pyramid(file, score_map, _SCORE_MAP_DESCRIPTION)
        else:
            options: dict[str, Any] = {"description": _SCORE_MAP_DESCRIPTION, "software": "dtex", "metadata": None}
            tifffile.imwrite(tifffile.FileHandle(file, name=_SCORE_MAP_DESCRIPTION), np.asarray(score_map), **options)
