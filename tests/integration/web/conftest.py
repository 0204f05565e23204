import pytest

from dtex.datasets.synthetic import write_collection


@pytest.fixture(scope="package")
def image_directory(tmp_path_factory):
    """The directories weave, cells and a third class, of 20 images each."""
    directory = tmp_path_factory.mktemp("review-images")
    write_collection(directory, classes=3, samples=range(20), height=40, width=40)
    return directory
