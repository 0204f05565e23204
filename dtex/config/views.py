"""The validated settings of each kind of view. Field names are the keys of ``--set`` and of stored manifests."""

import operator
import os
from functools import reduce
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

MAX_ATOMS = 8192
MAX_VECTORS_PER_IMAGE = 10_000


def _parse_list(value: Any) -> Any:
    """Accept ``1,2,3`` as typed after ``--set``, and a single value."""
    if isinstance(value, str):
        return [item.strip() for item in value.strip("[]() ").split(",") if item.strip()]
    return value if isinstance(value, list | tuple) else [value]


type ValueList[T] = Annotated[tuple[T, ...], BeforeValidator(_parse_list), Field(min_length=1, max_length=32)]
type Level = Annotated[int, Field(ge=1, le=32)]
type FilterSet = Literal["isotropic", "oriented", "colour"]
type Scale = Annotated[float, Field(ge=1 / 64, le=4)]


class Settings(BaseModel):
    """Immutable settings that refuse unknown keys and non-finite numbers."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class MatchSettings(Settings):
    """How a view's features are projected and compared. None of these changes the extracted features."""

    weight: float = Field(1.0, gt=0, le=1000)
    map: Literal["none", "whiten", "lmnn"] = "whiten"
    dimensions: int = Field(96, ge=2, le=4096)
    shrinkage: float = Field(1.0, gt=0)
    scorer: Literal["lc-crc", "vote"] = "lc-crc"
    neighbours: Annotated[int, Field(ge=1, le=2000)] | Literal["auto"] = 40
    ridge: float = Field(0.05, ge=1e-5)
    residual: Literal["mean", "min"] = "mean"
    ridge_fraction: float = Field(0.0, ge=0, lt=1)
    novelty_weight: float = Field(0.0, ge=0, le=1000)

    @property
    def measures_distance(self) -> bool:
        """Whether the view's distances count towards novelty. Only whitening preserves them."""
        return self.novelty_weight > 0 and self.map == "whiten"


class ViewSettings(MatchSettings):
    """The scales and regions at which a view extracts features. Each direct subclass is a kind of view."""

    #: The view's `FeatureExtractor` subclass, as ``module:name``. It is imported on first use.
    extractor_class: ClassVar[str]
    #: The settings that may name a local directory, which a job file gives relative to itself.
    directory_settings: ClassVar[tuple[str, ...]] = ()

    scales: ValueList[Scale] = (1.0,)
    follow_size: bool = True
    extent: int = Field(512, ge=192, le=20_000)
    levels: ValueList[Level] = (1, 2)
    query_levels: ValueList[Level] | Literal["all"] = (1,)
    overlaps: ValueList[Annotated[float, Field(ge=0, lt=1)]] = (0.5,)

    def dump_extraction_settings(self) -> dict[str, Any]:
        """Return the settings that determine the unprojected features."""
        return self.model_dump(exclude={*MatchSettings.model_fields, "query_levels"})

    def get_levels(self, *, queries: bool) -> tuple[int, ...]:
        """Return the pooling levels of an image to classify if `queries`, and otherwise of a training image."""
        query_levels = [level for level in self.levels if self.query_levels == "all" or level in self.query_levels]
        return tuple(sorted(set(query_levels if queries and query_levels else self.levels)))

    def count_regions(self, *, queries: bool) -> int:
        """Return the number of pooling regions at each scale."""
        return sum(1 if level == 1 else level**2 * len(self.overlaps) for level in self.get_levels(queries=queries))

    def count_vectors(self, *, queries: bool) -> int:
        """Return about how many feature vectors one image gives."""
        return self.count_regions(queries=queries) * len(self.scales)

    @model_validator(mode="after")
    def _check_vector_count(self) -> Self:
        vector_count = self.count_vectors(queries=False)
        if vector_count > MAX_VECTORS_PER_IMAGE:
            raise ValueError(
                f"{vector_count:,} feature vectors for each image are over the limit of {MAX_VECTORS_PER_IMAGE:,}; "
                "use fewer levels, overlaps or scales"
            )
        return self


class SiftSettings(ViewSettings):
    """Dense SIFT, pooled as sparse codes or as second moments."""

    extractor_class = "dtex.features.sift.extractor:SiftExtractor"

    kind: Literal["sift"] = "sift"
    steered: bool = False
    bin_size: int = Field(4, ge=2, le=32)
    step: int = Field(2, ge=1, le=256)
    descriptors: int = Field(400, ge=1, le=100_000)
    floor: float = Field(0.01, gt=0, le=1)
    weighted: bool = False
    components: int = Field(48, ge=0, le=128)
    pooling: Literal["sum", "max", "moments"] = "sum"
    atoms: int = Field(512, ge=1, le=MAX_ATOMS)
    alpha: float = Field(0.25, ge=1e-3, lt=1)
    rounds: int = Field(12, ge=0, le=1000)
    minibatch: int = Field(4000, ge=16, le=100_000)


class KleinSettings(ViewSettings):
    """The Klein-bottle descriptor."""

    extractor_class = "dtex.features.klein.extractor:KleinExtractor"

    kind: Literal["klein"] = "klein"
    span: int = Field(1, ge=1, le=32)
    sizes: ValueList[Annotated[int, Field(ge=3, le=128)]] = (3, 4, 5)
    cutoff: int = Field(5, ge=1, le=24)
    dense: bool = True
    invariant: bool = True
    contrast: float = Field(0.1, ge=0)
    black: float = Field(15.0, gt=0)
    threshold: float = Field(0.01, gt=0)
    drawn: int = Field(5000, ge=1, le=1_000_000)
    kept: int = Field(1000, ge=1, le=1_000_000)

    @model_validator(mode="after")
    def _check_sampled_levels(self) -> Self:
        if not self.dense and self.levels != (1,):
            raise ValueError(
                f"dense=false pools sampled patches over the full image, but levels={self.levels}; "
                "set levels=1 or dense=true"
            )
        return self


class ColourSettings(ViewSettings):
    """Soft histograms of tone and hue."""

    extractor_class = "dtex.features.colour:ColourExtractor"

    kind: Literal["colour"] = "colour"
    span: int = Field(3, ge=1, le=32)
    tones: int = Field(16, ge=1, le=32)
    hues: int = Field(1, ge=1, le=16)


class CovarianceSettings(ViewSettings):
    """The covariance of a filter bank's responses."""

    extractor_class = "dtex.features.filter_bank.extractors:CovarianceExtractor"

    kind: Literal["covariance"] = "covariance"
    filters: FilterSet = "isotropic"
    scales: ValueList[Scale] = (1.0, 0.5)
    dimensions: int = Field(192, ge=2, le=4096)
    shrinkage: float = Field(0.1, gt=0)


class TailSettings(ViewSettings):
    """The power means of a filter bank's responses."""

    extractor_class = "dtex.features.filter_bank.extractors:TailExtractor"

    kind: Literal["tails"] = "tails"
    filters: FilterSet = "isotropic"
    scales: ValueList[Scale] = (1.0, 0.25)
    span: int = Field(2, ge=1, le=32)


class BackboneSettings(ViewSettings):
    """The patch tokens of a frozen pretrained network."""

    extractor_class = "dtex.features.backbone.extractor:BackboneExtractor"
    directory_settings = ("backbone",)

    kind: Literal["backbone"] = "backbone"
    backbone: str = Field("facebook/dinov2-small", min_length=1)
    depths: ValueList[Annotated[float, Field(gt=0, le=1)]] = (0.67,)
    class_token: bool = False
    tokens: int = Field(0, ge=0, le=100_000)
    precision: Literal["auto", "float32", "bfloat16", "int8"] = "auto"
    scales: ValueList[Scale] = (1.8, 1.12, 0.7)
    extent: int = Field(280, ge=192, le=20_000)
    weight: float = Field(10.0, gt=0, le=1000)
    dimensions: int = Field(192, ge=2, le=4096)

    @field_validator("backbone", mode="before")
    @classmethod
    def _make_directory_absolute(cls, name: Any) -> Any:
        """Workers and later jobs must find a local backbone from any working directory."""
        if not name or not isinstance(name, str | os.PathLike):
            return name
        path = os.path.expanduser(name)
        return os.path.abspath(path) if os.path.isdir(path) or path.startswith(".") else path


if TYPE_CHECKING:
    type AnyViewSettings = ViewSettings
else:
    type AnyViewSettings = Annotated[reduce(operator.or_, ViewSettings.__subclasses__()), Field(discriminator="kind")]
type ViewName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,31}$")]
