"""Time the review page in headless Chromium: the first images, confirming a label, and retraining.

    python benchmarks/review.py DIRECTORY [OPTIONS OF dtex review]

DIRECTORY has a subdirectory for each class. If it does not exist, 25,000 synthetic images of 64×64 are written there.
The first two figures come from a server with an empty feature cache, which extracts features throughout. The third
comes from a server with the usual cache, once every image is analysed.
"""

import argparse
import json
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import numpy as np
import psutil

from dtex.datasets.synthetic import write_collection

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.review import open_browser, start_server, wait_until

KEY_PRESS_COUNT = 40
LABEL_COUNT = 200
MAX_EXTRACTION_SECONDS = 3600

# Resolves to the milliseconds from a key press until the current image shows its stored label.
MEASURE_CONFIRMATION = """key => new Promise((resolve) => {
  const card = document.querySelector(".card[tabindex='0']");
  const startTime = performance.now();
  new MutationObserver(() => card.querySelector(".given") && resolve(performance.now() - startTime))
    .observe(card, { childList: true });
  card.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
})"""


def call_api(page_url, path, body=None):
    """Send a GET request, or a POST request if there is a `body`, and return the parsed response."""
    content = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(f"{page_url}api/{path}", content, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request) as response:
        return json.load(response)


def get_cpu_time(process):
    """Return the seconds of processor time that a running process has used."""
    times = psutil.Process(process.pid).cpu_times()
    return times.user + times.system


def measure_interaction(arguments, scratch):
    """Print the time from starting the command to seeing images, and from pressing a key to seeing its label."""
    with open_browser() as browser:
        page = browser.new_page()
        page.set_default_timeout(300_000)
        start_time = time.monotonic()
        with start_server(*arguments, "-o", scratch / "first.csv", "--store", scratch / "cache") as (process, url):
            page.goto(url)
            images = page.locator(".card img")
            wait_until(lambda: images.evaluate_all("images => images.length && images.every(i => i.naturalWidth)"))
            duration = time.monotonic() - start_time
            print(f"First {images.count()} suggestions shown: {duration:.1f} s ({get_cpu_time(process):.1f} s of CPU)")
            for name in ("first", "second"):
                call_api(page.url, "classes", {"name": name})
            page.get_by_role("button", name="Label as second").wait_for()
            durations = []
            for index in range(KEY_PRESS_COUNT):
                page.locator(".card[tabindex='0']:not(:has(.given))").wait_for()
                durations.append(page.evaluate(MEASURE_CONFIRMATION, "12"[index % 2]))
                time.sleep(0.2)
    median, percentile_95, maximum = np.percentile(durations, [50, 95, 100])
    print(f"Label confirmed: median {median:.0f} ms, 95th percentile {percentile_95:.0f} ms, maximum {maximum:.0f} ms")


def get_idle_state(page_url):
    """Return the state if every image is analysed and no training is pending, and otherwise None."""
    state = call_api(page_url, "state")
    if state["error"]:
        sys.exit(state["error"])
    time.sleep(0.2)
    return state if state["is_complete"] and not state["is_training"] else None


def measure_retraining(arguments, scratch):
    """Print the time from giving labels to having a prediction for every other image."""
    start_time = time.monotonic()
    with start_server(*arguments, "-o", scratch / "second.csv") as (process, url):
        with urllib.request.urlopen(url) as response:
            page_url = response.url
        state = wait_until(lambda: get_idle_state(page_url), MAX_EXTRACTION_SECONDS)
        start_cpu_time = get_cpu_time(process)
        duration = time.monotonic() - start_time
        print(f"All {state['image_count']:,} images analysed: {duration:.0f} s ({start_cpu_time:.0f} s of CPU)")
        ids = np.random.default_rng(0).permutation(state["image_count"])[:LABEL_COUNT]
        images = call_api(page_url, f"images?ids={','.join(map(str, ids))}")["images"]
        changes = [{"id": image["id"], "label": Path(image["name"]).parent.name} for image in images]

        start_cpu_time = get_cpu_time(process)
        start_time = time.monotonic()
        call_api(page_url, "labels", {"changes": changes})
        state = wait_until(lambda: get_idle_state(page_url))
        print(
            f"Retrained on {len(changes)} labels, and predicted {state['predicted_count']:,} images: "
            f"{time.monotonic() - start_time:.1f} s ({get_cpu_time(process) - start_cpu_time:.1f} s of CPU)"
        )
        start_time = time.monotonic()
        start_cpu_time = get_cpu_time(process)
        call_api(page_url, "views/suggested")
        duration = time.monotonic() - start_time
        print(f"Next suggestions: {duration:.1f} s ({get_cpu_time(process) - start_cpu_time:.1f} s of CPU)")
        print(f"Resident memory: {psutil.Process(process.pid).memory_info().rss / 2**20:,.0f} MiB")


def main():
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--only", choices=["interaction", "retraining"])
    options, review_options = parser.parse_known_args()
    if not options.directory.exists():
        write_collection(options.directory, classes=10, samples=range(2500), height=64, width=64)
    with tempfile.TemporaryDirectory() as scratch:
        if options.only != "retraining":
            measure_interaction([options.directory, *review_options], Path(scratch))
        if options.only != "interaction":
            measure_retraining([options.directory, *review_options], Path(scratch))


if __name__ == "__main__":
    main()
