import pytest

from dtex.datasets.samples import Sample
from dtex.errors import InputError
from dtex.tasks.anomaly.labels import check_only_good, find_defective_samples


def create_samples(labels):
    return [Sample(f"/{index}.png", f"{index}.png", label) for index, label in enumerate(labels)]


@pytest.mark.parametrize("labels", [[None], ["good"], ["test"], ["oak", "pine"], ["OK", None], ["0", "1", "2"]])
def test_surface_names_are_accepted_for_training(labels):
    check_only_good(create_samples(labels))


@pytest.mark.parametrize(
    "labels", [["good", "crack"], ["defect"], ["oak", "NG"], ["train", "test"], ["images", "masks"]]
)
def test_defective_images_are_refused_for_training(labels):
    with pytest.raises(InputError, match=f"has the label '{labels[-1]}'"):
        check_only_good(create_samples(labels))


@pytest.mark.parametrize("labels", [["good", "crack"], ["Defect_Free", "defect"], ["0", "1"], ["False", "True"]])
def test_test_labels_tell_good_from_defective(labels):
    assert find_defective_samples(create_samples(labels)) == [False, True]
