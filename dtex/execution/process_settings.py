"""Settings of native libraries that apply to the entire process."""

import contextlib
import ctypes
import platform
import threading
from collections.abc import Iterator
from functools import cache

import cv2
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, because only a loaded library can be limited)
from threadpoolctl import LibController, OpenBLASController, get_cached_controller

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


@cache
def configure_process() -> None:
    """Tune the memory allocator and silence OpenCV's log, for the lifetime of the process.

    Only the command line and worker processes call this, because a library must not change its host process.
    """
    # OpenCV's warnings repeat the reason that dtex reports for an unreadable image, without the file's name.
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    # glibc would map new pages for each image's arrays, especially under Dask's nanny. These are the thresholds that
    # it reaches dynamically after freeing one large block: see mallopt(3).
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 64 << 20)


def _has_thread_local_limit(library: LibController) -> bool:
    """Return whether threadpoolctl sets the thread count of `library` for the calling thread alone."""
    if library.user_api == "openmp":
        return library.prefix != "vcomp"  # Visual C++'s runtime has one count for the process
    if library.internal_api == "openblas":
        return library.threading_layer == "openmp"
    return library.internal_api == "mkl"


def _set_process_thread_count(library: LibController, thread_count: int) -> None:
    """Set a process-wide count from any thread.

    threadpoolctl lets only the first thread that sets OpenBLAS's count set it again, and ignores the others.
    """
    OpenBLASController.clear_controlling_thread(force=True)
    library.set_num_threads(thread_count)
    OpenBLASController.clear_controlling_thread(force=True)


class _ProcessThreadLimit:
    """A reference-counted limit on the thread counts that all threads share. They are restored at zero references."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reference_count = 0
        self._limited_paths: set[str] = set()
        self._restore_callbacks = contextlib.ExitStack()

    def add_reference(self, libraries: list[LibController]) -> None:
        """Limit OpenCV and `libraries`, including any that were loaded after an earlier call."""
        with self._lock:
            self._reference_count += 1
            if self._reference_count == 1:
                self._restore_callbacks.callback(cv2.setNumThreads, cv2.getNumThreads())
                cv2.setNumThreads(1)
            for library in libraries:
                if library.filepath not in self._limited_paths:
                    self._limited_paths.add(library.filepath)
                    self._restore_callbacks.callback(_set_process_thread_count, library, library.num_threads)
                _set_process_thread_count(library, 1)

    def remove_reference(self) -> None:
        """Undo one `add_reference`."""
        with self._lock:
            self._reference_count -= 1
            if self._reference_count == 0:
                self._limited_paths.clear()
                self._restore_callbacks.close()


_PROCESS_THREAD_LIMIT = _ProcessThreadLimit()


@contextlib.contextmanager
def limit_library_threads() -> Iterator[None]:
    """Limit BLAS, OpenMP and OpenCV to one thread for the duration of the context.

    Dask is then the only source of parallelism, and BLAS's rounding does not depend on the core count.
    Contexts may be nested, and may overlap in several threads. A process-wide thread count is restored when the
    last context exits. A thread-local one, such as OpenMP's, is limited and restored in the calling thread.
    """
    libraries = get_cached_controller().lib_controllers
    with contextlib.ExitStack() as stack:
        _PROCESS_THREAD_LIMIT.add_reference([library for library in libraries if not _has_thread_local_limit(library)])
        stack.callback(_PROCESS_THREAD_LIMIT.remove_reference)
        for library in filter(_has_thread_local_limit, libraries):
            stack.callback(library.set_num_threads, library.num_threads)
            library.set_num_threads(1)
        yield
