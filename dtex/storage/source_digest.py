"""Digests of dtex's source files, which distinguish builds that have the same version number."""

import hashlib
from functools import cache
from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parents[1]


@cache
def compute_source_digest(relative_paths: tuple[str, ...] = (".",)) -> str:
    """Hash source files of the package, once per process.

    Parameters
    ----------
    relative_paths : tuple of str, optional
        Modules and directories, relative to the package directory. The default is every source file.

    Returns
    -------
    str
        12 hexadecimal digits, independent of the installation directory and of line endings.

    Raises
    ------
    FileNotFoundError
        If a path does not exist, so that a renamed module cannot drop out of a digest unnoticed.
    """
    files: list[Path] = []
    for relative_path in relative_paths:
        path = _PACKAGE_DIRECTORY / relative_path
        files += sorted(path.rglob("*.py"), key=Path.as_posix) if path.is_dir() else [path]
    source = "".join(file.read_text("utf-8") for file in files)
    return hashlib.sha256(source.encode()).hexdigest()[:12]
