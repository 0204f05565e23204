"""Telling good images from defective ones by their labels, which are usually the names of their directories."""

import re
from collections.abc import Sequence

from dtex.datasets.layouts import is_annotation_name, is_split_name
from dtex.datasets.samples import Sample
from dtex.errors import InputError

_GOOD_LABEL = re.compile(r"good|ok|normal|pass(?:ed)?|(?:defect)?free|non?defect(?:s|ive)?")
_DEFECTIVE_LABEL = re.compile(r"bad|n[go]k?|defect(?:s|ive)?|abnormal|anomal(?:y|ies|ous)|fail(?:ed)?")
_FALSE_LABELS = ("0", "0.0", "False", "false", "FALSE")
_MAX_LISTED_LABELS = 5


def _simplify_label(label: str) -> str:
    return re.sub(r"[\W_]", "", label).casefold()


def is_good_label(label: str | None) -> bool:
    """Return whether `label` says that an image has no defect, as good, OK and defect_free do."""
    return bool(label and _GOOD_LABEL.fullmatch(_simplify_label(label)))


def check_only_good(samples: Sequence[Sample]) -> None:
    """Raise InputError if the labels show that some samples are defective images, test images or masks.

    Other labels are taken for the names of surfaces, and ignored.
    """
    first_samples = {sample.label: sample for sample in reversed(samples) if sample.label}
    has_good = any(map(is_good_label, first_samples))
    for label, sample in sorted(first_samples.items()):
        is_test = is_split_name(label) and label.casefold().startswith("test")
        is_suspect = has_good or is_test or is_annotation_name(label)
        if not is_good_label(label) and (
            _DEFECTIVE_LABEL.fullmatch(_simplify_label(label)) or (is_suspect and len(first_samples) > 1)
        ):
            raise InputError(
                f"An anomaly detector learns from good images only, but {sample} has the label {label!r}; "
                "give only the good training images, such as train/good, or add --exclude."
            )


def find_defective_samples(samples: Sequence[Sample]) -> list[bool]:
    """Return whether each test sample is defective. Every label but that of good images, 0 or False says that it is.

    Raises
    ------
    InputError
        If a label is missing, or the samples are not both good and defective.
    """
    remedy = "put the good ones in a directory named good, and the defective ones in others beside it"
    for sample in samples:
        if sample.label is None:
            raise InputError(f"The test image {sample} has no label; {remedy}.")
    is_defective = [not (is_good_label(sample.label) or sample.label in _FALSE_LABELS) for sample in samples]
    if all(is_defective) or not any(is_defective):
        labels = sorted({str(sample.label) for sample in samples})[:_MAX_LISTED_LABELS]
        raise InputError(f"The test images must be both good and defective; got the labels {labels}; {remedy}.")
    return is_defective
