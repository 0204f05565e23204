"""Measure CPU time, and print comparisons as rows of a Markdown table."""

import time
from collections.abc import Callable


def measure_cpu_time[T](workload: Callable[[], T], repeat_count: int = 3) -> tuple[float, T]:
    """Return the minimum CPU time of `repeat_count` calls in seconds, and the last call's result."""
    durations = []
    for _ in range(repeat_count):
        start_time = time.process_time()
        result = workload()
        durations.append(time.process_time() - start_time)
    return min(durations), result


def print_row(step: str, dtex_seconds: float, peer_name: str, peer_seconds: float, note: str = "") -> None:
    """Print one comparison as a row of a Markdown table."""
    print(
        f"| {step} | {dtex_seconds * 1e3:.4g} ms | {peer_name} | {peer_seconds * 1e3:.4g} ms "
        f"| {peer_seconds / dtex_seconds:.1f}× | {note} |",
        flush=True,
    )
