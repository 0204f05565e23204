"""The recipe of a model. Field names are the keys of ``--set`` and of stored manifests."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_serializer

from dtex.config.channels import Channels, parse_channels
from dtex.config.pixel_size import PixelSize, parse_pixel_size
from dtex.config.views import AnyViewSettings, Settings, ViewName
from dtex.redaction import redact_url

type ChannelsSetting = Annotated[Channels, BeforeValidator(parse_channels)]
type PixelSizeSetting = Annotated[PixelSize, BeforeValidator(parse_pixel_size)]


class BaseRecipe(Settings):
    """The settings that every kind of model has."""

    preset: str
    seed: int = Field(0, ge=0, lt=2**32)
    # Training takes these from its images unless they are set. They are stored only where they apply.
    channels: ChannelsSetting | None = Field(None, exclude_if=lambda value: value is None)
    pixel_size: PixelSizeSetting | None = Field(None, exclude_if=lambda value: value is None)


class Recipe(BaseRecipe):
    """Everything that determines an image classifier, apart from its training images."""

    views: dict[ViewName, AnyViewSettings] = Field(min_length=1, max_length=16)
    dictionary: str | None = Field(None, repr=False)
    index: Literal["auto", "exact", "cells", "nndescent"] = "auto"
    recall: float = Field(0.98, gt=0, le=1)
    shards: Annotated[int, Field(ge=1, le=10_000)] | Literal["auto"] = "auto"
    unfamiliar: float = Field(0.05, ge=0, lt=1)

    @field_serializer("dictionary", when_used="unless-none")
    def _redact_dictionary(self, location: str) -> str:
        """Only training reads the location, so a stored recipe does not need its credentials."""
        return redact_url(location)
