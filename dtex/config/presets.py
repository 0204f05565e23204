"""Define the presets: the named sets of views that recipes start from."""

from typing import Any

from dtex.config.views import (
    AnyViewSettings,
    BackboneSettings,
    ColourSettings,
    CovarianceSettings,
    KleinSettings,
    SiftSettings,
    TailSettings,
)


def _make_half_octave_scales(max_exponent: int, scale_count: int) -> tuple[float, ...]:
    """Return scales that decrease by a factor of sqrt(2), starting from ``sqrt(2) ** max_exponent``."""
    return tuple(round(2 ** ((max_exponent - index) / 2), 4) for index in range(scale_count))


def _update_views(views: dict[str, AnyViewSettings], **changes: Any) -> dict[str, AnyViewSettings]:
    return {name: view.model_copy(update=changes) for name, view in views.items()}


_SIFT_SETTINGS: dict[str, Any] = {"bin_size": 3, "weighted": True, "floor": 0.08}
_STEERED_SETTINGS: dict[str, Any] = _SIFT_SETTINGS | {"steered": True, "pooling": "moments", "weight": 2.5}
_KLEIN_SETTINGS: dict[str, Any] = {"sizes": (3, 4), "cutoff": 6, "shrinkage": 0.03, "weight": 0.4}
_TONE_VIEW = ColourSettings(scales=(0.5, 0.25), shrinkage=0.1, weight=0.3, novelty_weight=1)
_COLOUR_VIEW = _TONE_VIEW.model_copy(update={"tones": 3, "hues": 9, "weight": 1.3})

_DEFAULT_VIEWS: dict[str, AnyViewSettings] = {
    "sift": SiftSettings(**_SIFT_SETTINGS, scales=_make_half_octave_scales(2, 5), descriptors=290, weight=0.8),
    "steered": SiftSettings(**_STEERED_SETTINGS, scales=_make_half_octave_scales(2, 5), descriptors=680),
    "klein": KleinSettings(**_KLEIN_SETTINGS, scales=_make_half_octave_scales(-1, 4), span=3),
    "covariance": CovarianceSettings(weight=1.2),
    "oriented": CovarianceSettings(filters="oriented", weight=1.3),
    "chroma": CovarianceSettings(filters="colour", weight=3.5),
    "tails": TailSettings(novelty_weight=2),
    "tone": _TONE_VIEW,
    "colour": _COLOUR_VIEW,
}
_BACKBONE_VIEW = BackboneSettings(
    scales=(1.8,),
    extent=512,
    tokens=256,
    depths=(0.33, 0.5, 0.67, 0.83, 1),
    class_token=True,
    precision="int8",
    shrinkage=2,
    weight=4.5,
)
_FAST_SIFT_SETTINGS: dict[str, Any] = {"scales": (1.6, 1, 0.625), "dimensions": 64}
_FAST_COVARIANCE_SETTINGS: dict[str, Any] = {"scales": (0.5, 0.25), "dimensions": 96}
_FAST_VIEWS: dict[str, AnyViewSettings] = {
    "sift": SiftSettings(
        **_SIFT_SETTINGS, **_FAST_SIFT_SETTINGS, pooling="moments", descriptors=70, components=24, weight=0.7
    ),
    "steered": SiftSettings(**_STEERED_SETTINGS, **_FAST_SIFT_SETTINGS, descriptors=140, components=32),
    "klein": KleinSettings(**_KLEIN_SETTINGS, scales=_make_half_octave_scales(-3, 1)),
    "oriented": CovarianceSettings(**_FAST_COVARIANCE_SETTINGS, filters="oriented", weight=1.8),
    "chroma": CovarianceSettings(**_FAST_COVARIANCE_SETTINGS, filters="colour", weight=3.5),
    "tails": TailSettings(scales=(0.5, 0.25), dimensions=64, novelty_weight=2),
    "tone": _TONE_VIEW.model_copy(update={"scales": (0.25,)}),
    "colour": _COLOUR_VIEW.model_copy(update={"scales": (0.25,)}),
}
_FIXED_SCALE_SETTINGS: dict[str, Any] = {"follow_size": False, "extent": 2600, "query_levels": "all"}

PRESETS: frozendict[str, dict[str, AnyViewSettings]] = frozendict(
    {
        "default": _update_views(_DEFAULT_VIEWS, ridge_fraction=0.5),
        "pretrained": _update_views(_DEFAULT_VIEWS | {"backbone": _BACKBONE_VIEW}, ridge_fraction=0.5),
        "fast": _update_views(_FAST_VIEWS, ridge_fraction=0.5, neighbours=24),
        "lc-crc": {
            "sift": SiftSettings(
                **_FIXED_SCALE_SETTINGS,
                scales=(1.6, 1, 0.625, 0.39),
                levels=(6, 7, 8),
                overlaps=(0.6,),
                bin_size=4,
                step=2,
                descriptors=1300,
                components=0,
                pooling="max",
                atoms=1500,
                alpha=0.05,
                rounds=20,
                minibatch=8000,
                map="none",
                neighbours="auto",
                ridge=0.001,
                residual="min",
            )
        },
        "klein": {
            "klein": KleinSettings(
                **_FIXED_SCALE_SETTINGS,
                levels=(1,),
                dense=False,
                invariant=False,
                contrast=0,
                black=1,
                map="lmnn",
                scorer="vote",
                neighbours=3,
            )
        },
    }
)
