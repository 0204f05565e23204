import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dtex.datasets.list_header import iter_lines
from dtex.datasets.packed_samples import PackedSamples
from dtex.datasets.samples import Sample
from dtex.images.geometry import Box
from dtex.tasks.inputs import DiscoveryOptions

SAMPLES = [
    Sample(f"/images/{index}.png", f"{index}.png", "é\udcff", box=Box(index, 0, 1, 1) if index % 2 else None)
    for index in range(2100)
]
PACKED_SAMPLES = PackedSamples(SAMPLES)


@pytest.mark.parametrize("sample_count", [0, 1, 1024, 1025, 2048])
def test_iteration_and_length_equal_those_of_list(sample_count):
    packed_samples = PackedSamples(SAMPLES[:sample_count])
    assert (len(packed_samples), list(packed_samples)) == (sample_count, SAMPLES[:sample_count])
    with pytest.raises(IndexError):
        packed_samples[sample_count]


@settings(max_examples=30)
@given(st.integers(-len(SAMPLES), len(SAMPLES) - 1) | st.slices(len(SAMPLES)))
def test_indexing_equals_that_of_list(index):
    assert PACKED_SAMPLES[index] == SAMPLES[index]


@given(st.text("a\r\n", max_size=8))
def test_lines_equal_those_of_splitlines(text):
    assert list(iter_lines(text)) == text.splitlines(keepends=True)


def test_samples_of_list_take_few_bytes_each(tmp_path):
    def measure_retained_bytes(row_count):
        (tmp_path / "list.csv").write_text("path\n" + "".join(f"/images/{index}.png\n" for index in range(row_count)))
        tracemalloc.start()
        samples = DiscoveryOptions().find_packed_samples(str(tmp_path / "list.csv"), labelled=False)
        byte_count, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert len(samples) == row_count
        return byte_count

    measure_retained_bytes(1)  # imports
    assert measure_retained_bytes(5120) - measure_retained_bytes(3072) < 30 * 2048
