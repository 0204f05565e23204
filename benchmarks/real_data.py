"""Load the public datasets from a directory that has the layout in docs/accuracy.md."""

from collections.abc import Sequence
from typing import NamedTuple

from dtex.array_types import FloatArray
from dtex.config.overrides import build_recipe
from dtex.datasets.samples import Sample
from dtex.errors import UnreadableImageError
from dtex.execution.runner import Runner
from dtex.images.tiling import Tiling
from dtex.pipeline.reading import SampleReader, ScannedSample
from dtex.pipeline.scanning import scan_samples, select_readable, select_unreadable
from dtex.tasks.inputs import Dataset, DiscoveryOptions, collect_samples


class DatasetLayout(NamedTuple):
    """How the files of a dataset become labelled samples."""

    discovery: DiscoveryOptions = DiscoveryOptions()
    tiling: Tiling | None = None


LAYOUTS = {
    "kth-tips": DatasetLayout(),
    "brodatz": DatasetLayout(DiscoveryOptions(label_pattern=r"D\d+", exclude=r"^D14\."), Tiling(3, 3)),
    "uiuc-half": DatasetLayout(),
    "vistex": DatasetLayout(DiscoveryOptions(label_pattern=r"c(\d+)_")),
}


def get_layout(name: str) -> DatasetLayout:
    """Return the layout of the dataset `name`. One that is not in `LAYOUTS` has a subdirectory for each class."""
    return LAYOUTS.get(name, DatasetLayout())


def find_dataset(data_directory: str, name: str) -> Dataset:
    """Return the labelled files of the dataset `name`, without tiling them."""
    return collect_samples(f"{data_directory}/{name}", options=get_layout(name).discovery, labelled=True)


def scan_dataset(runner: Runner, data_directory: str, name: str) -> list[ScannedSample]:
    """Return the scanned samples of the dataset `name`. Omitting an unreadable one would change every split."""
    results = scan_samples(runner, find_dataset(data_directory, name).samples, build_recipe(), get_layout(name).tiling)
    unreadable = select_unreadable(results)
    if unreadable:
        raise UnreadableImageError(f"{unreadable[0]} is unreadable ({unreadable[0].error_message}); replace it.")
    return select_readable(results)


def read_pixels(samples: Sequence[Sample]) -> list[FloatArray]:
    """Return the pixels of each sample, which must be readable."""
    return list(SampleReader().read_pixels(samples))
