"""Start `dtex review` and a browser, and wait for their background work."""

import contextlib
import shutil
import subprocess
import sys
import time

from playwright.sync_api import sync_playwright

VIEWS = "klein,colour"  # the cheapest that separate the synthetic classes
QUICK_OPTIONS = ["--preset", "fast", "--set", f"views={VIEWS}", "--workers", "1"]


def wait_until(get_value, timeout=300):
    """Return the first true result of `get_value`."""
    deadline = time.monotonic() + timeout
    while not (value := get_value()):
        assert time.monotonic() < deadline, f"The condition was false for {timeout} s."
        time.sleep(0.1)
    return value


@contextlib.contextmanager
def start_server(*arguments):
    """Yield the process of `dtex review` and the URL that it prints, and then kill it."""
    command = [sys.executable, "-m", "dtex", "review", *map(str, arguments), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


@contextlib.contextmanager
def open_browser():
    """Yield a context of the system's headless Chromium."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        yield browser.new_context(viewport={"width": 900, "height": 560})
        browser.close()
