"""List and read the files at the location of the annotations."""

import contextlib
import glob
import posixpath
from collections.abc import Callable, Iterator
from typing import NamedTuple

from dtex.datasets.annotations.regions import Drawing
from dtex.datasets.discovery import find_samples
from dtex.datasets.listing import list_directory
from dtex.errors import InputError
from dtex.images.formats import is_zarr_name
from dtex.io import paths
from dtex.io.directory import translate_errors
from dtex.io.path_lookup import PathLookup
from dtex.io.text import decode_content

YAML_SUFFIXES = (".yaml", ".yml")

_MAX_TEXT_BYTES = 1_000_000_000


class AnnotationFile(NamedTuple):
    """A file at the location of the annotations.

    Attributes
    ----------
    path : str
        An absolute path or a URL, with its credentials.
    name : str
        The path as the user wrote it, without credentials.
    directories : tuple of str
        The names of the directories between the location and the file.
    encoding : str or None
        The codec of its text, if the user gave one.
    is_location : bool
        Whether the user gave this file, and not a directory.
    """

    path: str
    name: str
    directories: tuple[str, ...] = ()
    encoding: str | None = None
    is_location: bool = False

    @property
    def file_name(self) -> str:
        """The last component of the path."""
        return split_components(self.path)[-1]

    @property
    def suffix(self) -> str:
        """The file name's suffix in lower case, with its dot."""
        return posixpath.splitext(self.file_name)[1].lower()

    def read_text(self) -> str:
        """Return the decoded content, or raise InputError."""
        with translate_errors("read", self.name):
            try:
                content = paths.read_file(self.path, limit=_MAX_TEXT_BYTES)
            except OSError as error:
                raise InputError(f"Cannot read {self.name!r}: {paths.describe_error(error)}.") from error
        remedy = "save it as UTF-8, or give --encoding"
        return decode_content(content, self.name, encoding=self.encoding, remedy=remedy).text if content else ""


class Record(NamedTuple):
    """The annotation of one image, before it is matched to a sample.

    Attributes
    ----------
    file : AnnotationFile
    format_name : str
    read_drawing : callable or None
        Converts its regions. A mask has none, because its values are named together with the other masks.
    image_name : str or None
        The image's path as the file gives it.
    is_named_after_image : bool
        Whether the file is for one image, whose stem it has.
    """

    file: AnnotationFile
    format_name: str = "mask"
    read_drawing: Callable[[], Drawing] | None = None
    image_name: str | None = None
    is_named_after_image: bool = True

    @property
    def source(self) -> str:
        """The quoted name, for messages."""
        if self.is_named_after_image:
            return repr(self.file.name)
        return f"{paths.redact_url(self.image_name or '')!r} in {self.file.name!r}"


def list_annotation_files(location: str, encoding: str | None) -> list[AnnotationFile]:
    """Return the files of a directory, an archive or a glob in natural order, or the one file at `location`."""
    name = paths.redact_url(location)
    path = PathLookup().match_path(paths.make_absolute(location))
    with translate_errors("read", location):
        entry_type = paths.get_entry_type(path) if location else None
        if entry_type == "directory" and not is_zarr_name(path):
            return _list_directory_files(path, name, encoding)
        if entry_type is not None:
            file = AnnotationFile(path, name, encoding=encoding, is_location=True)
            if file.suffix == ".zip":
                return _list_directory_files(f"zip://::{path}", f"zip://::{name}", encoding)
            if file.suffix in YAML_SUFFIXES:  # YOLO's data.yaml stands for its data set
                return _list_directory_files(paths.split_path(path)[0], paths.split_path(name)[0], encoding)
            return [file]
    if not glob.has_magic(location):
        raise InputError(f"The annotations {name!r} do not exist; give a file or a directory.")
    return [AnnotationFile(file.path, file.name, encoding=encoding) for file in find_samples(location, labelled=False)]


def _list_directory_files(root: str, display_root: str, encoding: str | None) -> list[AnnotationFile]:
    return [
        AnnotationFile(
            paths.join_path(root, directory + file_name),
            paths.join_path(display_root, directory + file_name),
            tuple(directory.split("/")[:-1]),
            encoding,
        )
        for directory, file_names in list_directory(root).files.items()
        for file_name in file_names
    ]


def list_sibling_files(file: AnnotationFile, names: tuple[str, ...], level_count: int) -> Iterator[AnnotationFile]:
    """Yield the files with one of `names`, in any case, in the directory of `file` and then above it."""
    directory = file.path
    for _ in range(level_count):
        directory, _ = paths.split_path(directory)
        existing_names = {name.lower(): name for name in PathLookup().list_names(directory)}
        for name in names:
            if name in existing_names:
                path = paths.join_path(directory, existing_names[name])
                yield AnnotationFile(path, paths.redact_url(path), encoding=file.encoding)


def split_components(path: str) -> list[str]:
    """Return the components of a path or URL of any system, without a query. An archive counts as a directory."""
    head, chain = paths.split_chain(paths.strip_query(path))
    components = [name for name in head.rpartition("://")[2].replace("\\", "/").split("/") if name]
    return split_components(chain.removeprefix("::")) + components if chain else components


@contextlib.contextmanager
def convert_format_errors(source: str, format_name: str) -> Iterator[None]:
    """Raise InputError if the block, which interprets a parsed file, meets a missing key or an invalid value."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        if type(error) is InputError:
            raise
        reason = f"{error} is missing" if isinstance(error, KeyError) else paths.describe_error(error)
        raise InputError(f"{source} is not valid {format_name} ({reason}); correct it, or export it again.") from error
