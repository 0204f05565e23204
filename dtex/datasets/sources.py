"""Enumerate the samples of a source: a directory, an archive, a glob, one image or a list."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from dtex.datasets.file_selection import select_images
from dtex.datasets.list_columns import ListOptions
from dtex.datasets.list_header import has_image_suffix
from dtex.datasets.listing import Listing, list_directory
from dtex.datasets.lists import read_list
from dtex.datasets.packed_samples import PackedSamples
from dtex.datasets.samples import Sample
from dtex.errors import InputError, StorageUnavailableError
from dtex.images.formats import is_in_zarr
from dtex.io import paths
from dtex.io.path_lookup import PathLookup, normalise_text
lazy from dtex.io.output_checks import is_accessible_model_directory

_LIST_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".lst", ".list")
_LIST_MEDIA_TYPES = ("text/csv", "text/tab-separated-values", "application/csv")
_LIST_QUERY = re.compile(r"[=.][ct]sv(?:[&#]|$)", re.IGNORECASE)  # as in ?format=csv or ?file=train.csv
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_OTHER_TABLE_SUFFIXES = (".json", ".jsonl", ".ndjson", ".parquet", ".feather", ".csv.gz", ".tsv.gz")
_TAR_SUFFIXES = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")
_WILDCARD = re.compile(r"[*?\[]")
_LITERAL_SUFFIX = re.compile(r"\.\w+$")
_SOURCE_REMEDY = "give a directory, a glob, an image or a CSV list"


@dataclass(frozen=True)
class SourceContents:
    """The samples of a source, and the directory information that their validation needs.

    Attributes
    ----------
    samples : sequence of Sample
        In the order of a list's rows, and otherwise in natural order.
    root : str
        The absolute path or URL of the directory that patterns are relative to.
    display_root : str or None
        `root` as the user wrote it, if the source is a directory or a glob.
    subdirectories : list of str or None
        The first-level subdirectories, including those without images, if the source is a directory.
    skipped_files : list of Sample
        The files of a directory or glob that could be images, but are not among `samples`.
    is_list : bool
        Whether the source is a list.
    symlinks : set of str
        The absolute paths of the files that are symbolic links.
    """

    samples: Sequence[Sample]
    root: str
    display_root: str | None = None
    subdirectories: list[str] | None = None
    skipped_files: list[Sample] = field(default_factory=list)
    is_list: bool = False
    symlinks: set[str] = field(default_factory=set)


def read_source(source: str, options: ListOptions) -> SourceContents:
    """Enumerate the samples of `source`. `options` apply if it is a list."""
    if not source:
        raise InputError(f"The path of the images is empty; {_SOURCE_REMEDY}.")
    try:
        location = PathLookup().match_path(paths.make_absolute(source))
        is_zarr = is_in_zarr(paths.split_chain(location)[0])
        # An HTTP server need not answer for a directory, so only the image's reader can tell whether it exists.
        entry_type = "file" if is_zarr and paths.is_http_url(location) else paths.get_entry_type(location)
        if entry_type == "directory" and not is_zarr:
            return _read_directory(source, location)
        if entry_type is not None:
            return _read_file(source, location, options)
        if _WILDCARD.search(paths.strip_query(source)):
            return _expand_glob(source)
    except InputError, MemoryError, StorageUnavailableError:
        raise
    except Exception as error:
        # Each remote file system has its own exception types.
        if not isinstance(error, OSError) and not paths.is_url(source):
            raise
        failed_path = getattr(error, "filename", None) or source
        raise InputError(f"Cannot list {failed_path!r}: {paths.describe_error(error)}.") from error
    raise InputError(f"{source!r} does not exist; {_SOURCE_REMEDY}.")


def _read_file(source: str, location: str, options: ListOptions) -> SourceContents:
    directory, file_name = paths.split_path(paths.strip_query(paths.redact_url(location)).rstrip("/"))
    file_name = file_name.lower()
    if file_name.endswith(_WORKBOOK_SUFFIXES):
        raise InputError(f"{source!r} is a workbook; save its sheet as CSV UTF-8 and give that file.")
    if file_name.endswith(_OTHER_TABLE_SUFFIXES):
        raise InputError(f"{source!r} is not a plain CSV list; export or save it as CSV, and give that file.")
    if file_name.endswith((".zip", *_TAR_SUFFIXES)):
        prefix = "zip://::" if file_name.endswith(".zip") else "tar://::"
        return _read_directory(prefix + source, prefix + location)
    if file_name.endswith(_LIST_SUFFIXES) or _is_served_as_list(location):
        return SourceContents(read_list(source, options), directory, is_list=True)
    _, directory_name = paths.split_path(directory)
    return SourceContents([Sample(location, source, normalise_text(directory_name) or None)], directory)


def _is_served_as_list(location: str) -> bool:
    """Return whether `location` is an HTTP URL whose query or media type, and not its suffix, marks it as a list."""
    if not paths.is_http_url(location) or has_image_suffix(location):
        return False
    if _LIST_QUERY.search(location):
        return True
    filesystem, path = paths.get_filesystem(location)
    with paths.redact_errors(location):
        return filesystem.info(path).get("mimetype") in _LIST_MEDIA_TYPES


def _read_directory(source: str, root: str) -> SourceContents:
    listing = list_directory(root)
    files = _create_samples(source, root, listing, get_label=lambda directory: directory.partition("/")[0])
    samples, skipped_files = select_images(files)
    skipped_files += _list_unnamed_zarr_directories(source, root, listing)
    subdirectories = list(dict.fromkeys(directory.partition("/")[0] for directory in listing.files if directory))
    return SourceContents(samples, root, source, subdirectories, skipped_files, symlinks=listing.symlinks)


def _expand_glob(source: str) -> SourceContents:
    display_root, pattern = _split_glob(source)
    root = PathLookup().match_path(paths.make_absolute(display_root))
    if paths.get_entry_type(root) != "directory":
        raise InputError(f"The directory {display_root!r} does not exist; check the start of {source!r}.")
    listing = list_directory(root, max_depth=None if "**" in pattern else pattern.count("/") + 1)
    regex = re.compile(glob.translate(normalise_text(pattern), recursive=True, seps="/"))
    listing.files = {
        directory: [name for name in file_names if regex.match(normalise_text(directory + name))]
        for directory, file_names in listing.files.items()
    }
    _, root_name = paths.split_path(paths.redact_url(root))
    files = _create_samples(
        display_root, root, listing, get_label=lambda directory: directory[:-1].rpartition("/")[2] or root_name
    )
    # A literal suffix in the glob takes precedence over the list of image suffixes.
    samples, skipped_files = (PackedSamples(files), []) if _LITERAL_SUFFIX.search(pattern) else select_images(files)
    if not samples and not skipped_files:
        raise InputError(f"No images match {source!r}; a glob must match files, as in 'photos/*/*.png'.")
    skipped_files += _list_unnamed_zarr_directories(display_root, root, listing)
    return SourceContents(samples, root, display_root, skipped_files=skipped_files, symlinks=listing.symlinks)


def _split_glob(source: str) -> tuple[str, str]:
    """Split a glob into its literal root and its pattern. An existing directory like ``scans [old]`` is literal."""
    head, chain = paths.split_chain(source.replace(os.sep, "/"))
    *directories, file_pattern = head.split("/")
    root = ""
    while directories:
        candidate_root = f"{root}{directories[0]}/"
        if _WILDCARD.search(directories[0]) and not paths.get_entry_type(paths.make_absolute(candidate_root + chain)):
            break
        root = candidate_root
        del directories[0]
    if root.strip("/") and not root.endswith("//"):
        root = root.removesuffix("/")
    return root + chain, "/".join([*filter(None, directories), file_pattern])


def _list_unnamed_zarr_directories(display_root: str, root: str, listing: Listing) -> list[Sample]:
    """Return the Zarr directories that could be images although they are not named ``*.zarr``. A model is none."""
    return [
        Sample(paths.join_path(root, directory), paths.join_path(display_root, directory))
        for directory in listing.zarr_directories
        if not is_accessible_model_directory(paths.join_path(root, directory))
    ]


def _create_samples(
    display_root: str, root: str, listing: Listing, *, get_label: Callable[[str], str]
) -> Iterator[Sample]:
    """Yield a sample for each file in the listing of `root`. `get_label` takes the key of its directory."""
    for directory, file_names in listing.files.items():
        path_prefix, path_chain = paths.split_chain(paths.join_path(root, directory))
        name_prefix, name_chain = paths.split_chain(paths.join_path(display_root, directory))
        label = normalise_text(get_label(directory)) or None
        for file_name in file_names:
            yield Sample(path_prefix + file_name + path_chain, name_prefix + file_name + name_chain, label)
