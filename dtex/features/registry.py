"""Creating the feature extractor that a view's settings name."""

from functools import lru_cache
from pkgutil import resolve_name

from dtex.array_types import NamedArrays
from dtex.config.recipe import Recipe
from dtex.config.views import ViewSettings
from dtex.features.extractor import FeatureExtractor


def create_extractor(settings: ViewSettings, seed: int = 0, learned: NamedArrays | None = None) -> FeatureExtractor:
    """Create a view's feature extractor.

    Parameters
    ----------
    settings : ViewSettings
        The view's settings, whose class names the extractor.
    seed : int
        The seed of the extractor's random choices.
    learned : dict of str to ndarray, optional
        The result of the extractor's fit graph. Its attributes can be read without it.

    Returns
    -------
    FeatureExtractor

    Raises
    ------
    InputError
        If the extractor needs a library that is not installed.
    """
    return resolve_name(settings.extractor_class)(settings, seed, learned or {})


@lru_cache(256)
def get_unfitted_extractor(settings: ViewSettings) -> FeatureExtractor:
    """Return a shared extractor that has no fitted arrays, for reading its attributes."""
    return create_extractor(settings)


def create_extractors(recipe: Recipe) -> dict[str, FeatureExtractor]:
    """Create an unfitted extractor for each view of `recipe`, by name."""
    return {name: create_extractor(settings, recipe.seed) for name, settings in recipe.views.items()}
