from collections import Counter
from math import ceil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtex import InputError
from dtex.pipeline.reading import ScannedSample
from dtex.tasks.evaluation.splits import draw_split


def create_samples(labels_and_groups):
    return [
        ScannedSample(
            path=str(index),
            name=str(index),
            label=label,
            group=group,
            group_id=group,
            digest=str(index),
            image_shape=(64, 64),
            has_colour=False,
            value_range=None,
        )
        for index, (label, group) in enumerate(labels_and_groups)
    ]


@given(st.integers(1, 4), st.integers(1, 3), st.booleans(), st.integers(0, 99))
def test_split_separates_groups_and_covers_every_class(images_per_class, group_size, groups_span_classes, seed):
    samples = create_samples(
        (label, str(group_index) if groups_span_classes else f"{label}{group_index}")
        for label in "abc"
        for group_index in range(5)
        for _ in range(group_size)
    )
    train, test = draw_split(samples, images_per_class, seed, 0)
    assert sorted(train + test) == list(range(len(samples)))
    assert {samples[index].group for index in train}.isdisjoint(samples[index].group for index in test)
    expected_count = ceil(images_per_class / group_size) * group_size
    assert Counter(samples[index].label for index in train) == dict.fromkeys("abc", expected_count)
    assert {samples[index].label for index in test} == set("abc")


def test_split_depends_only_on_seed_and_trial_index():
    samples = create_samples((label, f"{label}{index}") for label in "ab" for index in range(20))
    assert draw_split(samples, 5, 1, 2) == draw_split(samples, 5, 1, 2)
    splits = [draw_split(samples, 5, seed, trial_index) for seed in (0, 1) for trial_index in (0, 1)]
    assert len({tuple(split.train) for split in splits}) == 4


def test_error_names_class_without_test_group():
    samples = create_samples([("a", "1"), ("a", "2"), ("b", "3"), ("b", "3")])
    with pytest.raises(InputError, match="'b' has 2 distinct images in 1 group"):
        draw_split(samples, 1, 0, 0)
