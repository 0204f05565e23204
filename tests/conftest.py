import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _isolate_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DTEX_STORE", str(tmp_path_factory.mktemp("feature-cache")))
        patch.delenv("DASK_SCHEDULER_ADDRESS", raising=False)
        yield
