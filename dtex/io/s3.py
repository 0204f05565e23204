"""An S3 file system that waits for its server during an outage. Importing this module imports s3fs."""

import asyncio
import logging
import random
import time
from http import HTTPStatus
from typing import Any

import s3fs
from botocore.exceptions import ConnectionError as S3ConnectionError
from botocore.exceptions import HTTPClientError, IncompleteReadError, SSLError
from botocore.handlers import add_expect_header

from dtex.errors import StorageUnavailableError
from dtex.redaction import redact_url

#: For how long a request is retried, once the server is known to exist.
OUTAGE_TIMEOUT_SECONDS = 120.0
#: The same before then, because the address may be wrong, and after an outage, so that cleanup does not wait again.
CONNECT_TIMEOUT_SECONDS = 5.0
_BASE_DELAY_SECONDS = 0.1
_MAX_DELAY_SECONDS = 3.0
_TRANSIENT_STATUSES = (
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.TOO_MANY_REQUESTS,
    HTTPStatus.INTERNAL_SERVER_ERROR,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
)
_TRANSIENT_ERROR_CODES = ("RequestTimeout", "ConditionalRequestConflict")

logger = logging.getLogger(__name__)


def _describe_transient_failure(response: Any, exception: Exception | None) -> str | None:
    """Return why an attempt failed if another may succeed, and otherwise None."""
    if exception is not None:
        is_transient = isinstance(exception, S3ConnectionError | HTTPClientError)
        return type(exception).__name__ if is_transient and not isinstance(exception, SSLError) else None
    http_response, content = response
    error_code = content.get("Error", {}).get("Code")
    if http_response.status_code in _TRANSIENT_STATUSES or error_code in _TRANSIENT_ERROR_CODES:
        return f"HTTP status {http_response.status_code}"
    return None


class RetryPolicy:
    """Retries each request until a deadline. It replaces botocore's attempt count, which s3fs's would multiply.

    Attributes
    ----------
    is_server_expected : bool
        Whether `OUTAGE_TIMEOUT_SECONDS` applies.
    """

    is_server_expected = False

    def compute_delay(self, location: str, failure: str, failure_times: list[float]) -> float:
        """Append to a request's `failure_times`, and return the seconds until its next attempt.

        Raises
        ------
        StorageUnavailableError
            If the request has failed for longer than the timeout.
        """
        failure_times.append(time.monotonic())
        elapsed_seconds = failure_times[-1] - failure_times[0]
        timeout = OUTAGE_TIMEOUT_SECONDS if self.is_server_expected else CONNECT_TIMEOUT_SECONDS
        if elapsed_seconds > timeout:
            self.is_server_expected = False
            raise StorageUnavailableError(
                f"Requests for {location!r} have failed for {elapsed_seconds:.0f} s ({failure}); check the S3 server "
                "and AWS_ENDPOINT_URL, and run again to resume from the finished batches."
            )
        if len(failure_times) == 1:
            logger.info("Retrying a request for %s for up to %g s (%s)", redact_url(location), timeout, failure)
        max_delay = min(_BASE_DELAY_SECONDS * 2 ** len(failure_times), _MAX_DELAY_SECONDS)
        return max_delay * random.uniform(0.5, 1)  # jitter spreads the workers' load on a restarted server

    def handle_attempt(
        self, request_dict: dict[str, Any], response: Any, caught_exception: Exception | None, **_: Any
    ) -> float | None:
        """Answer botocore's `needs-retry` event with the seconds until the next attempt, or None for no retry."""
        failure = _describe_transient_failure(response, caught_exception)
        if failure is None:
            self.is_server_expected |= response is not None
            return None
        failure_times = request_dict["context"].setdefault("dtex_failure_times", [])
        return self.compute_delay(request_dict["url"].partition("?")[0], failure, failure_times)


RETRY_POLICY = RetryPolicy()


class RetryingS3FileSystem(s3fs.S3FileSystem):
    """Applies `RETRY_POLICY` to every request, so that a listing or an upload in parts repeats only the failed one."""

    async def set_session(self, *args: Any, **kwargs: Any) -> Any:
        """Return the botocore client, which s3fs creates on demand."""
        client = await super().set_session(*args, **kwargs)
        events = client.meta.events
        events.unregister("needs-retry.s3", unique_id="retry-config-s3")
        events.register("needs-retry.s3", RETRY_POLICY.handle_attempt, unique_id="dtex-retry")
        events.unregister("before-call.s3", add_expect_header)  # "100-continue" adds a round trip to each write
        return client

    async def _cat_file(self, path: str, *args: Any, **kwargs: Any) -> bytes:
        """Also retry a response whose body ends early, which botocore counts as a success."""
        failure_times: list[float] = []
        while True:
            try:
                return await super()._cat_file(path, *args, **kwargs)
            except (*s3fs.core.S3_RETRYABLE_ERRORS, IncompleteReadError) as error:
                delay = RETRY_POLICY.compute_delay(self.unstrip_protocol(path), type(error).__name__, failure_times)
            await asyncio.sleep(delay)
