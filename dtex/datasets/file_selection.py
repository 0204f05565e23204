"""Select the images among a directory's files, and report the files that could be images but are skipped."""

import logging
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from dtex.datasets.packed_samples import PackedSamples
from dtex.datasets.samples import Sample
from dtex.errors import StorageUnavailableError
from dtex.images import formats
from dtex.io import paths

# Documents, tables, code and system files. Any other file could be an image in a format that dtex does not know.
_NON_IMAGE_NAME = re.compile(
    r".*\.(?:txt|md|rst|html?|docx?|odt|rtf|log|[ct]sv|tab|lst|list|xls[xm]?|ods|parquet|(?:geo|nd)?jsonl?|xml|ya?ml"
    r"|toml|ini|cfg|names|py|ipynb|sh|bat|m|r|db|lnk|url|aae|md5|sha1|sha256)|readme|licen[cs]e|copying|makefile|icon\r",
    re.IGNORECASE,
)
_MAX_REPORTED_KINDS = 20

_logger = logging.getLogger(__name__)


def select_images(files: Iterable[Sample]) -> tuple[Sequence[Sample], list[Sample]]:
    """Return the files that are images, and those that are skipped although they could be.

    A file is an image by its suffix or, only if it has none, by its first bytes: a file such as ``1.png.bak`` or
    ``1.thm`` usually repeats another.
    """
    images = PackedSamples()
    skipped_files = []
    for file in files:
        name = _get_file_name(file)
        if name.endswith(formats.IMAGE_SUFFIXES) or formats.is_zarr_name(name):
            images.append(file)
        elif formats.is_sidecar_name(name) or _NON_IMAGE_NAME.fullmatch(name):
            continue
        elif not _get_suffix(name) and _has_image_signature(file.path):
            images.append(file)
        else:
            skipped_files.append(file)
    return images, skipped_files


def report_skipped_files(files: Iterable[Sample]) -> None:
    """Log one warning that counts `files` by their suffix, with an example of each."""
    names_by_kind = defaultdict(list)
    for file in files:
        names_by_kind[_describe_kind(_get_file_name(file))].append(file.name)
    if not names_by_kind:
        return
    counts = [f"{len(names):,} {kind}, such as {names[0]!r}" for kind, names in names_by_kind.items()]
    if len(counts) > _MAX_REPORTED_KINDS:
        counts[_MAX_REPORTED_KINDS:] = [f"{len(counts) - _MAX_REPORTED_KINDS:,} other suffixes"]
    _logger.warning(
        "Skipped files that could be images: %s. Convert a format that dtex cannot read, give a glob or a list for "
        "an unusual suffix, or --exclude them.",
        "; ".join(counts),
    )


def _get_file_name(file: Sample) -> str:
    return paths.split_chain(file.path)[0].rpartition("/")[2].lower()


def _get_suffix(name: str) -> str:
    """Return the suffix of a file name. The end of ``scan 12.30.05`` or of ``v1.2 left`` is none."""
    suffix = posixpath.splitext(name)[1]
    return "" if suffix[1:].isdecimal() or " " in suffix else suffix


def _describe_kind(name: str) -> str:
    if not name:
        return "in Zarr format but not named *.zarr"
    for suffix, format_name in formats.UNSUPPORTED_SUFFIXES.items():
        if name.endswith(suffix):
            return f"*{suffix} ({format_name}, which dtex cannot read)"
    suffix = _get_suffix(name)
    return f"*{suffix}" if suffix else "without a suffix"


def _has_image_signature(path: str) -> bool:
    try:
        return formats.has_image_signature(paths.read_prefix(path, formats.SIGNATURE_LENGTH))
    except StorageUnavailableError:
        raise
    except Exception:  # each file system has its own exception types, and the file is reported as skipped
        return False
