"""The exceptions that dtex raises. Each message is one line that names the cause and the remedy."""

from typing import Any

from dtex.redaction import redact_exception, redact_url


def _create_redacted_link(name: str) -> Any:
    """Override an exception's link to another. `raise` bypasses any setter, so the getter has to redact."""
    descriptor = vars(BaseException)[name]
    return property(lambda error: redact_exception(descriptor.__get__(error)), descriptor.__set__)


class DtexError(Exception):
    """The base class of dtex's exceptions.

    Neither its message nor the exceptions chained to it show the credentials in a URL.
    """

    __cause__ = _create_redacted_link("__cause__")
    __context__ = _create_redacted_link("__context__")

    def __init__(self, *args: object) -> None:
        super().__init__(*(redact_url(value) if isinstance(value, str) else value for value in args))


class InputError(DtexError, ValueError):
    """An invalid argument, setting or file. The command line exits with status 2."""


class UnreadableImageError(InputError):
    """One image cannot be used. A job records the reason and continues."""


class DamagedError(InputError):
    """Stored data is missing, truncated or altered."""


class ClusterError(InputError):
    """The cluster's address or configuration does not allow this job."""


class ArchiveError(DtexError, OSError):
    """An archive or one of its members is damaged, encrypted or in an unsupported format."""


class ExecutionError(DtexError, RuntimeError):
    """A valid job failed because of its workers or its scheduler. The command line exits with status 1."""


class StorageUnavailableError(DtexError, OSError):
    """An object store has stopped responding. That is no file's fault, so the job stops and skips no image."""
