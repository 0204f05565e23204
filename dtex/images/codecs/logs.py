"""Keep the decoders from printing. dtex reports each failure itself, with the file's name."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

lazy import cv2

_LOGGERS = (logging.getLogger("tifffile"), logging.getLogger("imagecodecs"))

_captured_records: ContextVar[list[logging.LogRecord] | None] = ContextVar("decoder_log", default=None)
_opencv_lock = threading.Lock()
_opencv_levels: list[int] = []  # the level that each open context found, so the first is the host program's


@contextmanager
def capture_log() -> Iterator[list[logging.LogRecord]]:
    """Collect the records that tifffile and imagecodecs log in this thread, instead of emitting them."""
    for logger in _LOGGERS:
        logger.addFilter(_filter_log_record)
    records: list[logging.LogRecord] = []
    with _captured_records.set(records):
        yield records


@contextmanager
def silence_opencv() -> Iterator[None]:
    """Disable OpenCV's process-wide log until the last of the overlapping contexts exits."""
    with _opencv_lock:
        _opencv_levels.append(cv2.utils.logging.getLogLevel())
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    try:
        yield
    finally:
        with _opencv_lock:
            cv2.utils.logging.setLogLevel(_opencv_levels.pop())


def _filter_log_record(record: logging.LogRecord) -> bool:
    """Capture `record` inside `capture_log`, and let it pass anywhere else."""
    records = _captured_records.get()
    if records is None:
        return True
    records.append(record)
    return False
