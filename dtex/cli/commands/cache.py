"""The ``cache`` command."""

from collections import Counter

import click

from dtex.cli import options
from dtex.cli.console import format_count, print_result
lazy from dtex.storage.feature_cache import FeatureCache


@click.command("cache")
@click.option("--clear", is_flag=True, help="Delete the cached features. Models do not need them.")
@options.store_option
def run_command(clear: bool, store: str | None) -> None:
    """Show or clear the feature cache."""
    feature_cache = FeatureCache.from_location(store)
    sizes = feature_cache.measure_sizes()
    if not clear:
        print_result(f"{feature_cache.directory}: {_describe_entries(sizes)}")
        return
    feature_cache.clear_entries()
    retained_sizes = Counter({path: size for path, size in feature_cache.measure_sizes().items() if path in sizes})
    print_result(f"{feature_cache.directory}: {_describe_entries(sizes - retained_sizes)} deleted")
    if retained_sizes:
        print_result(f"Kept {_describe_entries(retained_sizes)}, which running jobs or fitted estimators may be using.")


def _describe_entries(sizes: Counter[str]) -> str:
    return f"{format_count(len(sizes), 'entry', 'entries')}, {sizes.total() / 1e6:,.1f} MB"
