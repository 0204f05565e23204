"""Find the file that a path denotes when their names differ in Unicode form."""

import os
import unicodedata

from dtex.errors import StorageUnavailableError
from dtex.io import paths


def normalise_text(text: str) -> str:
    """Return `text` in Unicode's composed form, NFC. macOS often decomposes names, and keyboards do not."""
    return unicodedata.normalize("NFC", text)


class PathLookup:
    """Match paths to existing entries, listing each directory at most once."""

    def __init__(self) -> None:
        self._listings: dict[str, dict[str, list[str]]] = {}

    def match_path(self, location: str) -> str:
        """Return the existing path that is canonically equivalent to the absolute `location`, or else `location`."""
        if location.isascii():
            return location
        prefix, archive_path = paths.split_local_path(location)
        if prefix and archive_path:
            location = prefix + self.match_path(archive_path)
        head, _ = paths.split_chain(location)
        if head.isascii() or os.path.lexists(location):
            return location
        parent, name = paths.split_path(location)
        if parent == location or paths.is_http_url(location):
            return location
        parent = self.match_path(parent)
        spellings = self.list_names(parent).get(normalise_text(name), [name])
        return paths.join_path(parent, name if name in spellings else spellings[0])

    def list_names(self, directory: str) -> dict[str, list[str]]:
        """Return the names in `directory`, keyed by their NFC form. It has none if it cannot be listed."""
        if directory not in self._listings:
            names: dict[str, list[str]] = {}
            for name in sorted(_list_names(directory)):
                names.setdefault(normalise_text(name), []).append(name)
            self._listings[directory] = names
        return self._listings[directory]


def _list_names(directory: str) -> list[str]:
    if paths.is_http_url(directory):
        return []
    try:
        if not paths.is_url(directory):
            return os.listdir(directory)
        filesystem, path = paths.get_filesystem(directory)
        return [entry.rstrip("/").rpartition("/")[2] for entry in filesystem.ls(path, detail=False)]
    except StorageUnavailableError:
        raise
    except Exception:  # each file system has its own exception types, and reading the file reports the cause
        return []
