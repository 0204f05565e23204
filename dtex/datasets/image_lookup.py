"""Find the file of an image that is named without its suffix, or in another Unicode form."""

from collections import defaultdict

from dtex.datasets.list_header import has_image_suffix
from dtex.errors import InputError
from dtex.io import paths
from dtex.io.path_lookup import PathLookup, normalise_text


class ImageLookup(PathLookup):
    """Match paths to image files, listing each directory at most once."""

    def __init__(self) -> None:
        super().__init__()
        self._names_by_stem: dict[str, dict[str, list[str]]] = {}

    def match_image(self, location: str) -> str:
        """Return the image that the absolute path or URL `location` denotes, or `location` if there is none.

        Raises
        ------
        InputError
            If `location` lacks a suffix and several images have its stem.
        """
        location = self.match_path(location)
        if has_image_suffix(location):
            return location
        directory, stem = paths.split_path(location)
        names_by_stem = self._index_stems(directory)
        # pandas writes integer ids as floats once their column has had a missing value.
        names = names_by_stem.get(normalise_text(stem)) or names_by_stem.get(stem.removesuffix(".0"))
        if not names or (normalise_text(stem) in self.list_names(directory) and paths.is_readable(location)):
            return location
        if len(names) > 1:
            raise InputError(f"The id {stem!r} could be {names[0]!r} or {names[1]!r}; write it with its suffix.")
        return paths.join_path(directory, names[0])

    def _index_stems(self, directory: str) -> dict[str, list[str]]:
        if directory not in self._names_by_stem:
            names_by_stem: dict[str, list[str]] = defaultdict(list)
            for normalised_name, names in self.list_names(directory).items():
                if has_image_suffix(normalised_name):
                    names_by_stem[normalised_name.rpartition(".")[0]] += names
            self._names_by_stem[directory] = names_by_stem
        return self._names_by_stem[directory]
