"""Seeded splits that never put a group on both sides."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dtex.datasets.samples import Sample
from dtex.errors import InputError
from dtex.pipeline.reading import ScannedSample
from dtex.pipeline.scanning import find_single_image_labels

_MAX_ATTEMPTS = 20


class Split(NamedTuple):
    """The indices of the training and the test samples, ascending."""

    train: list[int]
    test: list[int]


def draw_split(samples: Sequence[ScannedSample], images_per_class: int, seed: int, trial_index: int) -> Split:
    """Train on complete groups, drawn until each class has `images_per_class` images, and test on the rest.

    A class that is one image counts its tiles instead. Raises InputError if a class has too few images or groups.
    """
    single_image_labels = find_single_image_labels(samples)
    images_by_group: dict[str, dict[str | None, set[object]]] = defaultdict(lambda: defaultdict(set))
    for sample in samples:
        box = sample.box if sample.label in single_image_labels else None
        images_by_group[sample.group_id][sample.label].add((sample.digest, box))
    group_ids = list(images_by_group)
    labels = list(dict.fromkeys(sample.label for sample in samples))

    # A group that spans classes can make one order of drawing fail where another succeeds.
    for attempt in range(_MAX_ATTEMPTS):
        remaining_group_counts = Counter(label for group_id in group_ids for label in images_by_group[group_id])
        training_counts: Counter[str | None] = Counter()
        training_group_ids = set()
        for index in np.random.default_rng([seed, images_per_class, trial_index, attempt]).permutation(len(group_ids)):
            images = images_by_group[group_ids[index]]
            is_needed = any(training_counts[label] < images_per_class for label in images)
            if is_needed and all(remaining_group_counts[label] > 1 for label in images):
                training_group_ids.add(group_ids[index])
                remaining_group_counts.subtract(images.keys())
                training_counts.update({label: len(images[label]) for label in images})
        incomplete_labels = [label for label in labels if training_counts[label] < images_per_class]
        if not incomplete_labels:
            is_training = np.array([sample.group_id in training_group_ids for sample in samples])
            return Split(np.flatnonzero(is_training).tolist(), np.flatnonzero(~is_training).tolist())

    label = incomplete_labels[0]
    group_sizes = [len(images[label]) for images in images_by_group.values() if label in images]
    raise InputError(
        f"The class {label!r} has {sum(group_sizes)} distinct images in {len(group_sizes)} groups, too few to train on "
        f"{images_per_class} and test on another group; lower --train-per-class, add images or use --tiles."
    )


def draw_folds(candidates: Split, group_ids: Mapping[int, str], fold_count: int, seed: int) -> list[Split]:
    """Test each of `candidates.test` once, and train on those of `candidates.train` that are in other groups.

    There is at most one fold for each group. Raises InputError if there is only one group.
    """
    if len(set(group_ids.values())) < 2:
        raise InputError(
            "There is one annotated image or group, so none can be held out; give --test and --test-annotations."
        )
    test_group_ids = list(dict.fromkeys(group_ids[index] for index in candidates.test))
    order = np.random.default_rng(seed).permutation(len(test_group_ids))
    splits = []
    for fold_index in range(min(fold_count, len(order))):
        held_out_ids = {test_group_ids[index] for index in order[fold_index::fold_count]}
        training_indices = [index for index in candidates.train if group_ids[index] not in held_out_ids]
        splits.append(Split(training_indices, [index for index in candidates.test if group_ids[index] in held_out_ids]))
    return splits


def check_fixed_split(training_samples: Sequence[Sample], test_samples: Sequence[Sample]) -> None:
    """Raise InputError if a given group is on both sides."""
    training_groups = {sample.group for sample in training_samples if sample.group is not None}
    for sample in test_samples:
        if sample.group in training_groups:
            raise InputError(f"The group {sample.group!r} is in both the training and the test images; keep it in one.")
