"""A model's table of training samples, and their thumbnails."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dtex.array_types import NamedArrays
from dtex.images.geometry import Box
from dtex.model.manifest import Shard
from dtex.model.reader import Model
from dtex.redaction import redact_url


class SampleStatistics(NamedTuple):
    """One sample's image statistics, from which `add` and `remove` recompute the training statistics."""

    is_grey: bool
    is_blank: bool
    brightness: float
    height: int
    width: int


class Record(NamedTuple):
    """One training sample. The order of the fields is part of the stored format."""

    name: str
    label: str
    group: str
    digest: str  # of the file's content
    box: Sequence[int] | None
    location: str | None = None  # the absolute path or redacted URL; None for an array, and in format 1
    statistics: SampleStatistics | None = None  # None in format 1
    is_inferred: bool = False  # whether self-training chose the label
    channels: Sequence[int] | None = None  # the bands that were read
    pixel_size: Sequence[float] | None = None  # the width and height of the image's pixels, in metres

    @property
    def key(self) -> tuple[str, Box | None]:
        """The digest and the box, which identify the sample's content."""
        return self.digest, Box(*self.box) if self.box else None


def format_inferred_group_id(digest: str, box: Sequence[int] | None) -> str:
    """Return the group of an inferred sample. A query of the same content excludes it, so it never matches itself."""
    return f"inferred {digest} at {tuple(box or ())}"


def pack_records(records: Sequence[Record], thumbnails: Sequence[bytes]) -> NamedArrays:
    """Encode the records and thumbnails of one shard as the arrays of a part.

    Parameters
    ----------
    records : sequence of Record
        One record for each sample.
    thumbnails : sequence of bytes
        One JPEG file for each sample.

    Returns
    -------
    dict of str to ndarray
        The byte arrays ``records`` and ``thumbnails``, and the offsets ``thumbnail_ends`` of shape (n_samples,).
    """
    return {
        "records": np.frombuffer(json.dumps(records).encode(), np.uint8),
        "thumbnails": np.frombuffer(b"".join(thumbnails), np.uint8),
        "thumbnail_ends": np.cumsum([len(thumbnail) for thumbnail in thumbnails], dtype=np.int64),
    }


def _parse_record(fields: list[Any]) -> Record:
    record = Record(*fields)
    statistics = SampleStatistics(*record.statistics) if record.statistics else None
    return record._replace(name=redact_url(record.name), statistics=statistics)  # format 1 did not redact URLs


def read_records(model: Model, shard: Shard) -> list[Record]:
    """Read the record of each sample in `shard`."""
    content = model.read(shard.images, "records")["records"].tobytes()
    return [_parse_record(fields) for fields in json.loads(content)]


def read_thumbnails(model: Model, shard: Shard) -> list[bytes]:
    """Read the thumbnails of one shard.

    Parameters
    ----------
    model : Model
        The model.
    shard : Shard
        A shard of `model`.

    Returns
    -------
    list of bytes
        One JPEG file for each sample.
    """
    arrays = model.read(shard.images, "thumbnails", "thumbnail_ends")
    return [thumbnail.tobytes() for thumbnail in np.split(arrays["thumbnails"], arrays["thumbnail_ends"][:-1])]
