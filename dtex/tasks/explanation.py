"""Which training regions reconstructed an image's regions, for the winning class and the runner-up."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from dtex.array_types import FloatArray
from dtex.datasets.samples import Sample
from dtex.errors import InputError, UnreadableImageError
from dtex.execution.batches import Batch
from dtex.execution.crash_isolation import isolate_crashes
from dtex.execution.runner import Runner
from dtex.features.vectors import LEVEL, SAMPLE, Features
from dtex.model.memory_bank import LoadedShard, compute_shard_offsets, get_shard_records, query_shard
from dtex.model.reader import Model
from dtex.model.records import read_thumbnails
from dtex.neighbours.search import get_vector_indices
from dtex.pipeline.extraction import extract_features, get_model_views
from dtex.pipeline.queries import (
    Queries,
    QueryBlock,
    create_query_blocks,
    hash_inferred_groups,
    list_required_paths,
    project_features,
)
from dtex.pipeline.scoring import reconstruct_from_neighbours
from dtex.pipeline.search import Neighbours, search_shards
from dtex.pipeline.thumbnails import compute_thumbnails
from dtex.tasks.classification import ClassificationParameters, classify_samples
from dtex.tasks.label_types import parse_labels
from dtex.tasks.predictions import Prediction, iterate_predictions

MAX_MATCHES = 4  # for each region and class
_MAX_REGIONS = 5
_IMAGE_SIZE = 480


class Region(NamedTuple):
    """A square pooling region, in fractions of its image's height and width. Level 1 is the full image."""

    level: int
    top: float
    left: float
    side: float

    @classmethod
    def from_metadata(cls, metadata: FloatArray) -> Region:
        """Return the region of one feature vector."""
        level, *fractions = metadata[LEVEL:].tolist()
        return cls(int(level), *(round(fraction, 3) for fraction in fractions))


class Match(NamedTuple):
    """A training region that helped to reconstruct a region of the image.

    Attributes
    ----------
    path : str
        The training image.
    region : Region
    share : float
        Its fraction of the positive coefficients, over all views and scales.
    thumbnail : bytes
        The full training image, as a small JPEG file.
    is_inferred : bool
        Whether self-training, and not the user, labelled the training image.
    """

    path: str
    region: Region
    share: float
    thumbnail: bytes
    is_inferred: bool = False

    def __repr__(self) -> str:
        marker = ", is_inferred=True" if self.is_inferred else ""
        return f"Match(path={self.path!r}, region={self.region}, share={self.share:.3f}{marker})"


class Support(NamedTuple):
    """One class's score for one region (`evidence`, which is 1 minus the residual), and its best `matches`."""

    evidence: float
    matches: list[Match]


class Explanation(NamedTuple):
    """Why an image got its label.

    Attributes
    ----------
    prediction : Prediction
        The same as `classify` gives.
    image : bytes
        The image, as a JPEG file.
    regions : dict of Region to list of Support
        For some of the image's regions: the winner's support, and then the runner-up's if there is one.
    """

    prediction: Prediction
    image: bytes
    regions: dict[Region, list[Support]]

    def __repr__(self) -> str:
        return f"Explanation(prediction={self.prediction}, regions=<{len(self.regions)} regions>)"


class _TrainingRegion(NamedTuple):
    label_index: int
    shard_index: int
    sample_index: int
    region: Region


def get_only_sample(samples: Sequence[Sample]) -> Sample:
    """Return the one sample to explain, or raise InputError."""
    if len(samples) != 1:
        raise InputError(f"image must be one image; got {len(samples):,}. Give one of them.")
    return samples[0]


def explain_sample(runner: Runner, model: Model, sample: Sample) -> Explanation:
    """Classify a sample, and find the training regions behind the result. No training file is read.

    Parameters
    ----------
    runner : Runner
    model : Model
    sample : Sample

    Returns
    -------
    Explanation

    Raises
    ------
    UnreadableImageError
        If the sample cannot be read.
    """
    [sample], decisions = classify_samples(runner, model, [sample], ClassificationParameters())
    [prediction] = iterate_predictions([sample], decisions, parse_labels(model.classes, model.manifest.label_type))
    if prediction.status == "unreadable":
        raise UnreadableImageError(f"Cannot explain {sample}: {prediction.reason}; give another image.")
    label_indices = [int(index) for index in (decisions.labels[0], decisions.runner_ups[0]) if index >= 0]
    with runner.require_paths(readable=list_required_paths(model, [sample])):
        regions = _find_supports(runner, model, sample, label_indices)
    [thumbnail] = compute_thumbnails(runner, [sample], _IMAGE_SIZE)
    return Explanation(prediction, thumbnail, regions)


@isolate_crashes
def _find_supports(
    runner: Runner, model: Model, sample: Sample, label_indices: list[int]
) -> dict[Region, list[Support]]:
    queries = runner.map_batches(partial(_extract_region_queries, model), [Batch.from_samples([sample])])
    blocks = create_query_blocks(runner, model, queries, 1)
    neighbours = search_shards(runner, model, blocks)
    [supports] = runner.compute_bag(
        "Explaining", runner.map_bags(partial(_build_supports, label_indices), blocks, neighbours)
    )
    return supports


def _choose_regions(features: Sequence[Features]) -> set[Region]:
    """Return the full image if a view pools it, and a few regions spread over the next coarsest level."""
    regions = sorted({Region.from_metadata(metadata) for part in features for metadata in part.metadata})
    full_image = [region for region in regions if region.level == 1]
    subregions = [region for region in regions if region.level > 1]
    subregions = [region for region in subregions if region.level == subregions[0].level]
    positions = np.linspace(0, len(subregions) - 1, min(len(subregions), _MAX_REGIONS - len(full_image)))
    return {*full_image, *(subregions[round(position)] for position in positions)}


def _extract_region_queries(model: Model, batch: Batch) -> Queries:
    infos, features = extract_features(None, get_model_views(model, model.manifest.active_views), batch, queries=False)
    if infos[0].error_message:  # classification tiles a sample that is too large to be held at once
        raise UnreadableImageError(f"Cannot explain {batch.samples[0]}: {infos[0].error_message}.")
    regions = _choose_regions(list(features.values()))
    projected = {}
    for name, view_features in features.items():
        is_chosen = np.array([Region.from_metadata(metadata) in regions for metadata in view_features.metadata], bool)
        projected[name] = project_features(model, name, view_features.select_vectors(is_chosen))
    return Queries(infos, projected, hash_inferred_groups(model, batch))


def _locate_vector(model: Model, view_name: str, vector_index: int) -> _TrainingRegion:
    offsets = compute_shard_offsets(model, view_name)
    shard_index = int(np.searchsorted(offsets, vector_index, side="right")) - 1
    local_index = vector_index - offsets[shard_index]
    label, metadata = query_shard(model, view_name, shard_index, partial(_describe_vector, local_index))
    return _TrainingRegion(label, shard_index, int(metadata[SAMPLE]), Region.from_metadata(metadata))


def _describe_vector(local_index: int, shard: LoadedShard) -> tuple[int, np.ndarray]:
    return int(shard.labels[local_index]), shard.metadata[local_index]


def _build_supports(label_indices: list[int], block: QueryBlock, neighbours: Neighbours) -> dict[Region, list[Support]]:
    model = block.model
    locate_vector = cache(partial(_locate_vector, model))
    get_thumbnails = cache(lambda shard_index: read_thumbnails(model, model.manifest.shards[shard_index]))
    contributions: dict[Region, dict[_TrainingRegion, float]] = defaultdict(lambda: defaultdict(float))
    residuals = defaultdict(list)
    weights = defaultdict(list)
    for name, request in block.requests.items():
        regions = [Region.from_metadata(metadata) for metadata in block.metadata[name]]
        matches = reconstruct_from_neighbours(model, name, request.queries, neighbours[name])
        by_query = zip(
            regions, get_vector_indices(neighbours[name]), matches.residuals, matches.coefficients, strict=True
        )
        for region, vector_indices, class_residuals, coefficients in by_query:
            weight = model.manifest.views[name].weight / regions.count(region)
            residuals[region].append(class_residuals[label_indices])
            weights[region].append(weight)
            is_positive = coefficients > 0
            for vector_index, coefficient in zip(vector_indices[is_positive], coefficients[is_positive], strict=True):
                contributions[region][locate_vector(name, int(vector_index))] += weight * float(coefficient)

    def list_matches(region: Region, label_index: int) -> list[Match]:
        by_source = contributions[region]
        sources = [source for source in by_source if source.label_index == label_index]
        sources.sort(key=lambda source: (-by_source[source], source))
        matches = []
        for source in sources[:MAX_MATCHES]:
            record = get_shard_records(model, source.shard_index)[source.sample_index]
            share = by_source[source] / sum(by_source.values())
            thumbnail = get_thumbnails(source.shard_index)[source.sample_index]
            matches.append(Match(record.name, source.region, share, thumbnail, record.is_inferred))
        return matches

    supports = {}
    for region in sorted(residuals):
        mean_residuals = np.average(residuals[region], axis=0, weights=weights[region])
        supports[region] = [
            Support(1 - float(residual), list_matches(region, label_index))
            for label_index, residual in zip(label_indices, mean_residuals, strict=True)
        ]
    return supports
