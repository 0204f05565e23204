"""The schema of the manifest, which lists the parts of a model. docs/format.md describes it."""

from collections.abc import Sequence
from math import prod
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from dtex.config.recipe import BaseRecipe, Recipe
from dtex.config.views import Settings, ViewName
from dtex.images.value_range import DEFAULT_NORMALISATION, Normalisation

FORMAT_VERSION = 2
PART_NAME_PATTERN = r"^[0-9]{10}-[0-9a-f]{12}-[a-z0-9_-]{1,64}$"  # timestamp, random identifier, suffix

type Count = Annotated[int, Field(ge=0, lt=2**31)]


class StoredSettings(Settings):
    """A section of the manifest. A field's alias is its key in the stored format."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


class Part(StoredSettings):
    """A reference to an immutable group of arrays, with the digest of each array."""

    name: str = Field(pattern=PART_NAME_PATTERN)
    digests: dict[Annotated[str, Field(pattern=r"^[a-z_]{1,32}$")], str]


class ViewShard(StoredSettings):
    """The feature vectors of one view for the samples of one shard."""

    part: Part
    vector_count: Count = Field(alias="rows")  # the number of feature vectors


class Shard(StoredSettings):
    """A contiguous range of training samples, and their feature vectors in each view."""

    size: Count  # the number of samples
    images: Part  # the records and thumbnails
    view_shards: dict[ViewName, ViewShard] = Field(alias="ponds")


class FittedView(StoredSettings):
    """The fitted parameters and the search settings of one view."""

    learned: Part  # the extractor's arrays, fitted without labels
    projection: Part = Field(alias="map")
    shared: Part  # the index arrays that all shards share
    dimensions: int = Field(ge=1, le=2**16, alias="dimensions")  # of a projected feature vector
    neighbours: int = Field(ge=1, le=2000, alias="neighbours")  # the number retrieved for each query
    index: Literal["exact", "cells", "nndescent"]
    width: int = Field(0, ge=0, le=100_000)  # of an approximate search
    recall: float = 1.0  # measured at `width`
    weight: float = Field(ge=0)  # in the fusion of class scores


class Calibration(StoredSettings):
    """The parameters that convert fused class scores to a confidence and a status."""

    temperature: float = Field(1.0, gt=0)
    held_out_count: Count = Field(0, alias="held_out")  # the number of held-out images
    # Percentiles 0 to 100 of the held-out images' in-distribution scores.
    in_distribution_percentiles: tuple[float, ...] = Field((), alias="familiarity")
    label_scores: tuple[float, ...] = ()  # the same percentiles of their scores for their true labels
    held_out_regions: Count = 0  # the number of regions that replace images if no class has a second group
    median_log_distance: float | None = None  # from a held-out image to the training images, if a view measures it
    undiscounted_percentiles: tuple[float, ...] = ()  # of the in-distribution scores before that distance reduces them


class Tile(StoredSettings):
    """The tile size with which a sample much larger than the training samples is classified."""

    height: int = Field(ge=1)
    width: int = Field(ge=1)
    max_untiled_area: int = Field(ge=1)

    @classmethod
    def from_shapes(cls, shapes: Sequence[Sequence[int]]) -> Self:
        """Derive the tile from the (height, width) of each training sample."""
        sorted_shapes = sorted(shapes, key=prod)
        height, width = sorted_shapes[len(sorted_shapes) // 2]
        # The 90th percentile, so that a few full images among tiles do not disable tiling.
        large_area = prod(sorted_shapes[len(sorted_shapes) * 9 // 10])
        return cls(height=height, width=width, max_untiled_area=2 * large_area - 1)


class TrainingStatistics(StoredSettings):
    """Summary statistics of the training images."""

    has_grey: bool = Field(alias="grey")
    has_blank: bool = Field(alias="blank")
    min_brightness: float = Field(alias="darkest")  # the minimum brightness
    median_size: Count = Field(alias="side")  # the median size, in pixels


class BaseManifest(StoredSettings):
    """What every kind of model records. A subclass other than `Manifest` names its kind in a field `task`."""

    #: For the message that refuses a model of this kind: what it is, and what can use it.
    description: ClassVar[str]
    remedy: ClassVar[str]

    format: Literal[1, 2] = 2  # the version that it was read from
    written_by: str
    recipe: BaseRecipe
    normalisation: Normalisation = DEFAULT_NORMALISATION

    def list_parts(self) -> list[Part]:
        """Return every part that the manifest refers to, in a fixed order."""
        return [value for _, value in self if isinstance(value, Part)]


class Manifest(BaseManifest):
    """The settings, fitted scalars and part references of an image classifier."""

    description = "an image classifier"
    remedy = "use it with `dtex classify`, `dtex map` or TextureClassifier"

    recipe: Recipe
    classes: dict[str, Count] = Field(min_length=1)  # the number of samples in each class
    label_type: Literal["str", "int", "float", "bool"] = "str"  # the labels' Python type
    training_statistics: TrainingStatistics = Field(alias="seen")
    views: dict[ViewName, FittedView] = Field(min_length=1)
    shards: tuple[Shard, ...] = Field(min_length=1)
    # The indices of classes that differ mainly by a rotation.
    rotation_pairs: tuple[tuple[Count, Count], ...] = Field((), alias="twins")
    calibration: Calibration = Calibration()
    tile: Tile | None = None
    region_shards: tuple[Shard, ...] = ()  # disjoint regions of the training images, which only calibration searches
    ridge_classifier: Part | None = None
    inferred_count: Count = Field(0, exclude_if=lambda count: not count)  # the samples that self-training labelled

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if not self.views.keys() <= self.recipe.views.keys():
            raise ValueError(f"views={list(self.views)} must be a subset of recipe.views={list(self.recipe.views)}")
        if not any(view.weight > 0 for view in self.views.values()):
            raise ValueError(f"one of views={list(self.views)} must have a positive weight")
        for shard in self.shards + self.region_shards:
            if shard.view_shards.keys() != self.views.keys():
                raise ValueError(f"each shard must have views={list(self.views)}; got {list(shard.view_shards)}")
        for pair in self.rotation_pairs:
            if max(pair) >= len(self.classes):
                raise ValueError(f"rotation_pairs must contain indices below {len(self.classes)}; got {pair}")
        for name in self.views:
            if self.count_vectors(name) >= 2**31:
                raise ValueError(f"view {name!r} must have under 2³¹ feature vectors; got {self.count_vectors(name)}")
        return self

    @property
    def active_views(self) -> list[str]:
        """The names of the views that classification computes, for its class scores or for novelty."""
        return [name for name, view in self.views.items() if view.weight or self.recipe.views[name].measures_distance]

    def ignore_distances(self) -> Self:
        """Return a copy whose in-distribution score is the best class score alone, with the thresholds for that."""
        percentiles = self.calibration.undiscounted_percentiles
        changes = {"median_log_distance": None, "in_distribution_percentiles": percentiles} if percentiles else {}
        return self.model_copy(update={"calibration": self.calibration.model_copy(update=changes)})

    def count_vectors(self, view: str) -> int:
        """Return the number of feature vectors in the memory bank of `view`."""
        return sum(shard.view_shards[view].vector_count for shard in self.shards)

    def replace_views(self, **changes: Any) -> Self:
        """Return a copy with updated views. Each keyword is a view's name, and its value is a dict of new fields."""
        views = {name: view.model_copy(update=changes.get(name)) for name, view in self.views.items()}
        return self.model_copy(update={"views": views})

    def list_parts(self) -> list[Part]:
        """Return every part that the manifest refers to, in a fixed order."""
        shards = self.shards + self.region_shards
        parts: list[Part] = []
        for view in self.views.values():
            parts += [view.learned, view.projection, view.shared]
        for shard in shards:
            parts += [view_shard.part for view_shard in shard.view_shards.values()]
        parts += [shard.images for shard in shards]
        return [*parts, self.ridge_classifier] if self.ridge_classifier else parts
