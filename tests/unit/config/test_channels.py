import numpy as np
import pytest

from dtex.config.channels import parse_channels
from dtex.errors import InputError


@pytest.mark.parametrize(
    ("value", "expected"), [(2, (2,)), ("2", (2,)), ("4, 3,2", (4, 3, 2)), (np.array([4, 3, 2]), (4, 3, 2))]
)
def test_band_numbers_are_parsed(value, expected):
    assert parse_channels(value) == expected


@pytest.mark.parametrize("value", [0, "0,1,2", "1,2", "1,2,3,4", "", "red", -1, 1.5, True, []])
def test_invalid_selection_is_rejected(value):
    with pytest.raises(InputError, match="--channels must be"):
        parse_channels(value)
