"""The recipe of a pixel classifier. Field names are the keys of ``--set`` and of stored manifests."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from dtex.config.overrides import apply_overrides
from dtex.config.recipe import BaseRecipe
from dtex.config.views import BackboneSettings
from dtex.errors import InputError

MAX_SMOOTHING = 32


def _parse_integer(value: Any) -> Any:
    return int(value) if isinstance(value, str) and value.isdecimal() else value


type Context = Annotated[Literal[2, 4, 8, 16, 32], BeforeValidator(_parse_integer)]
type Smoothing = Annotated[float, Field(ge=0, le=MAX_SMOOTHING)]


class PixelRecipe(BaseRecipe):
    """Everything that determines a pixel classifier, apart from its training images. Validation chooses each "auto"."""

    context: Context | Literal["auto"] = "auto"
    smoothing: Smoothing | Literal["auto"] = "auto"
    oriented: bool | Literal["auto"] = "auto"
    backbone: str | None = None
    unfamiliar: float = Field(0.05, ge=0, lt=1)

    @field_validator("backbone", mode="before")
    @classmethod
    def _make_directory_absolute(cls, name: Any) -> Any:
        return name and BackboneSettings(backbone=name).backbone


PIXEL_PRESETS = frozendict(
    default=PixelRecipe(preset="default"),
    fast=PixelRecipe(preset="fast"),
    pretrained=PixelRecipe(preset="pretrained", backbone=BackboneSettings().backbone),
)


def build_pixel_recipe(
    preset: str = "default", settings: Mapping[str, Any] | None = None, seed: int | None = None
) -> PixelRecipe:
    """Build a validated recipe from a key of `PIXEL_PRESETS` and overrides, as `build_recipe` does."""
    if not isinstance(preset, str) or preset not in PIXEL_PRESETS:
        raise InputError(f"With annotations, preset must be one of {', '.join(PIXEL_PRESETS)}; got preset={preset!r}.")
    return apply_overrides(PIXEL_PRESETS[preset], settings, seed)
