"""Remove passwords, tokens and signatures from the URLs in a text."""

import logging
import re
import traceback
from urllib.parse import quote, unquote

# What follows these schemes is a path, a container or a repository, so an "@" there ends no credentials.
_PATH_SCHEMES = frozenset(
    {"file", "local", "memory", "zip", "tar", "libarchive", "dir", "reference", "git", "github", "hf", "oci"}
    | {"abfs", "abfss", "az", "wasb", "wasbs"}
)
# A user name without a password is a login here, and an access token in other schemes.
_LOGIN_SCHEMES = frozenset({"sftp", "ssh", "smb", "hdfs", "webhdfs"})

# The text from one scheme to the next, or to the end of the line: a URL as typed can contain spaces and quotes.
_SCHEME = r"(?<![A-Za-z0-9+])[A-Za-z][A-Za-z0-9+]*://"
_URL = re.compile(rf"({_SCHEME})((?:[?&#;][\w.%-]+=[^\s&]*?://|(?!{_SCHEME}).)*)")
_USER = r"[^\s:/?#\[]*"
_PORT = r"""\d+(?:/|\?[\w.-]+=|['"),.:;]*(?:\s|$))"""
_QUALIFIED_HOST = r"""(?:[\w-]+(?:\.[\w-]+)+|localhost|\[[\w:.]+\]|[\w-]+(?=:\d))(?::\d+)?(?![^\s/?#]*@)"""
_USERINFO = re.compile(
    # An unescaped password can contain "@" and "/", so prefer the "@" that a qualified host name follows.
    rf"{_USER}:(?!{_PORT}|:).*?@(?={_QUALIFIED_HOST})(?!\dx\.)"
    rf"|{_USER}:(?!{_PORT}|:).*?@(?![^\s/?#]*@)"
    r"|[^\s/?#]*@"
)
# A query or fragment ends at white space, at the next link of a chained URL, or at a closing quote.
_PARAMETERS = re.compile(r"""([?#])([^\s?#=]*=(?:(?!::|['"][),.:;>\]}]*(?:\s|$)|[,.:;](?:\s))[^\s#])*)""")
_SEPARATOR = re.compile(r"&(?:amp;)?|;(?=[\w.-]+=)")
_SECRET_NAME = re.compile(
    r"token|secret|passw|passphrase|passcode|credential|signature|hmac|jwt|bearer|accesskey|accessid|sessid"
    r"|auth(?!or(?!i[sz]))|^x-(?:amz|goog|oss)-|^(?:policy|key-pair-id|code|hdnts|hdnea)$"
    r"|(?:^|[-_.])(?:sig|sign|sas|pass|pwd?|session[-_]?id|ticket)$"
    r"|^(?!(?:image|img|object|file|photo|asset|item)[-_]?key$).*key(?:[-_]?id)?$",
    re.IGNORECASE,
)
# The other fields of a signed URL. They change whenever it is signed again, and identify no image.
_SIGNING_FIELDS = frozenset(
    {"expires", "sv", "ss", "srt", "sp", "se", "st", "spr", "sr", "si", "sip", "sdd", "ses"}
    | {"skoid", "sktid", "skt", "ske", "sks", "skv", "saoid", "suoid", "scid"}
)
_SIGNATURE_NAMES = frozenset({"sig", "signature"})
_WORD = re.compile(r"[^\W_]+")


def redact_url(text: str) -> str:
    """Remove the userinfo and the secret query parameters of every plain or chained URL in a text.

    Other parameters stay, so that ``?id=7`` still identifies an image. The function is idempotent.

    Parameters
    ----------
    text : str
        A URL, or any text that may contain URLs.

    Returns
    -------
    str
        `text` without the credentials.
    """
    return _URL.sub(_redact_match, text) if "://" in text else text


def redact_relative_url(reference: str) -> str:
    """Remove the secret query parameters of a relative URL.

    Parameters
    ----------
    reference : str
        A URL without a scheme and host.

    Returns
    -------
    str
        `reference` without the credentials.
    """
    return _PARAMETERS.sub(_redact_parameters, reference)


def mask_url_secrets(url: str, text: str) -> str:
    """Redact `text`, and mask the parts of `url`'s secrets that it quotes outside a URL, as URL parsers do."""
    public_url = redact_url(url)
    secret_words = set(_WORD.findall(f"{url} {unquote(url)}".lower()))
    secret_words -= set(_WORD.findall(f"{public_url} {unquote(public_url)}".lower()))
    return _WORD.sub(lambda match: "***" if match[0].lower() in secret_words else match[0], redact_url(text))


def redact_exception(error: BaseException | None) -> BaseException | None:
    """Return an exception whose traceback shows no credentials.

    Parameters
    ----------
    error : BaseException or None
        The exception to check, including those chained to it.

    Returns
    -------
    BaseException or None
        `error` if its messages contain no secret, and otherwise a substitute with the redacted messages.
    """
    if error is None:
        return None
    messages = "".join(traceback.format_exception(error, limit=0)).strip()
    redacted = redact_url(messages)
    return error if redacted == messages else Exception(redacted)


def redact_log_record(record: logging.LogRecord) -> bool:
    """Remove the secrets from `record`, and reduce its exception to a type name. As a filter, keep every record."""
    record.msg = redact_url(record.getMessage())
    record.args = ()
    if record.exc_info:  # a URL parser's exception can quote a password outside any URL
        record.msg += f" ({type(record.exc_info[1]).__name__})"
        record.exc_info = None
    return True


def _redact_match(match: re.Match[str]) -> str:
    prefix, remainder = match.groups()
    scheme = prefix.removesuffix("://").lower()
    userinfo = None if scheme in _PATH_SCHEMES else _USERINFO.match(remainder)
    if userinfo and (scheme not in _LOGIN_SCHEMES or ":" in userinfo[0]):
        remainder = remainder[userinfo.end() :]
    return prefix + _PARAMETERS.sub(_redact_parameters, remainder)


def _redact_parameters(match: re.Match[str]) -> str:
    delimiter, query = match.groups()
    parameters = _SEPARATOR.split(query)
    names = [unquote(parameter.partition("=")[0]).lower() for parameter in parameters]
    signing_fields = frozenset() if _SIGNATURE_NAMES.isdisjoint(names) else _SIGNING_FIELDS
    public_parameters = [
        _redact_nested_url(parameter)
        for name, parameter in zip(names, parameters, strict=True)
        if name not in signing_fields and not _SECRET_NAME.search(name)
    ]
    if public_parameters == parameters:
        return match[0]
    return delimiter + "&".join(public_parameters) if public_parameters else ""


def _redact_nested_url(parameter: str) -> str:
    """Redact a URL that is the value of a parameter, as image proxies take it."""
    name, _, value = parameter.partition("=")
    decoded = unquote(value)
    redacted = redact_url(decoded)
    return parameter if redacted == decoded else f"{name}={quote(redacted, safe='')}"
