"""Decode the bytes of a list or job file."""

import logging
import re
from typing import NamedTuple

lazy import chardet

from dtex.errors import InputError
from dtex.io.paths import redact_url

_UNICODE_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# What spreadsheets write. Each further candidate would make the detection of short lists less accurate.
_LEGACY_ENCODINGS = (
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp874", "cp866", "koi8-r"),
    *("cp932", "euc-jp", "gb18030", "big5", "cp949"),
)
# In a short list, the Latin code pages score almost equally, and this one is by far the commonest.
_PRIOR_WEIGHTS = frozendict(cp1252=1.5)
_NON_ASCII_WORD = re.compile(r"\w{0,10}[^\x00-\x7f]\w{0,10}")

_logger = logging.getLogger(__name__)


class DecodedText(NamedTuple):
    """A file's text, without a byte order mark, and the Python codec that decoded it."""

    text: str
    encoding: str


def decode_text(content: bytes, source: str) -> str:
    """Return the text of the file `source`, as `decode_content` decodes it."""
    return decode_content(content, source).text


def decode_content(
    content: bytes, source: str, *, encoding: str | None = None, remedy: str = "save it as UTF-8"
) -> DecodedText:
    """Decode the content of a text file.

    Parameters
    ----------
    content : bytes
        The content of the file.
    source : str
        The location of the file, for messages.
    encoding : str, optional
        The codec. By default it is detected, and a logged warning names it unless it is Unicode.
    remedy : str, optional
        The advice that ends an error message or warning.

    Returns
    -------
    DecodedText

    Raises
    ------
    InputError
        If `content` is invalid in `encoding` or, by default, is not text.
    """
    codec = encoding or _detect_encoding(content)
    if codec is None:
        raise InputError(f"{source!r} is not text in a known encoding; {remedy}.")
    try:
        text = content.decode(codec).removeprefix("\ufeff")
    except UnicodeError as error:
        raise InputError(f"{source!r} is not in the encoding {codec!r} ({error}); {remedy}.") from None
    if encoding is None and codec not in _UNICODE_ENCODINGS and (example := _NON_ASCII_WORD.search(text)):
        message = "%r is not Unicode and was read as %s, which gives text such as %r; if that is wrong, %s."
        _logger.warning(message, redact_url(source), codec, example[0], remedy)
    return DecodedText(text, "utf-8" if codec == "ascii" else codec)


def check_encoding(encoding: str) -> None:
    """Raise InputError unless `encoding` is the name of a text codec."""
    try:
        "".encode(encoding)
    except LookupError, ValueError:
        raise InputError(f"--encoding {encoding!r} is unknown; use a name such as utf-8, cp1251 or cp932.") from None


def _detect_encoding(content: bytes) -> str | None:
    """Return the most probable codec, or None if `content` is not text."""
    candidates = chardet.detect_all(
        content,
        ignore_threshold=True,
        max_bytes=len(content) + 1,
        compat_names=False,
        include_encodings=_UNICODE_ENCODINGS + _LEGACY_ENCODINGS,
    )
    best = max(candidates, key=lambda result: result["confidence"] * _PRIOR_WEIGHTS.get(result["encoding"] or "", 1))
    return best["encoding"]
