import pytest
from support.segmentation import fit_classifier


@pytest.fixture(scope="session")
def classifier():
    """Return a fitted classifier of `LABELS`. Tests must not modify it."""
    return fit_classifier("fast")
