"""A job's temporary tiled copies of the large images that cannot be read by region."""

import contextlib
import os
import tempfile
from collections.abc import Iterator

from dtex.images.source import ImageSource
from dtex.io import paths
from dtex.io.directory import Directory, open_atomic, translate_errors

COPY_CHUNK_SHAPE = (512, 512)
_MAX_PIXELS = 2_000_000_000  # of the copies that exist at once


class TiledCopies:
    """Allocates the locations of copies in a scratch directory, within a limit on their total size.

    Parameters
    ----------
    directory : Directory
        A directory that the workers can access. It is created with the first copy.
    """

    def __init__(self, directory: Directory) -> None:
        self._directory = directory
        self._pixel_counts: dict[str, int] = {}
        self._reservation_count = 0

    def reserve_location(self, pixel_count: int) -> str | None:
        """Return a new location for a copy of this size, or None if it would exceed the limit."""
        if sum(self._pixel_counts.values()) + pixel_count > _MAX_PIXELS:
            return None
        self._reservation_count += 1
        location = (self._directory / f"{self._reservation_count}.tif").url
        self._pixel_counts[location] = pixel_count
        return location

    @contextlib.contextmanager
    def limit_lifetime(self) -> Iterator[None]:
        """Delete the copies that are reserved inside the context when it exits, which makes room for others."""
        earlier_locations = set(self._pixel_counts)
        yield
        for location in self._pixel_counts.keys() - earlier_locations:
            del self._pixel_counts[location]
            Directory(location).remove_ignoring_errors()

    def remove_directory(self) -> None:
        """Delete every copy."""
        if self._reservation_count:
            self._directory.remove_ignoring_errors()


def write_tiled_copy(location: str, source: ImageSource) -> None:
    """Write a tiled TIFF of `source` to a path or URL, without holding the file in memory."""
    with translate_errors("write", location):
        if not paths.is_url(location):
            with open_atomic(location) as file:
                source.write_tiled_copy(file)
            return
        filesystem, path = Directory(location).get_filesystem()
        with tempfile.TemporaryDirectory() as directory:  # TIFF is written with seeks, which an upload does not allow
            local_path = os.path.join(directory, "copy.tif")
            write_tiled_copy(local_path, source)
            filesystem.put_file(local_path, path)
