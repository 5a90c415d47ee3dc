import os

import pytest
from harness import DEVICES, GPU, GPU_SHARE
from hypothesis import settings

import evenflow

# PoCL would compile each kernel a second time, for its group size.
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def gpu():
    try:
        return str(evenflow.empty(0, device=GPU).device)
    except RuntimeError as error:
        (pytest.fail if "TEST_GPU" in os.environ else pytest.skip)(str(error))


@pytest.fixture(params=DEVICES + [GPU] * (GPU_SHARE >= 1))
def device(request):
    return request.getfixturevalue("gpu") if request.param == GPU else request.param


@pytest.fixture
def always_deferred(monkeypatch):
    """Make `compile` put off launches of any size."""
    monkeypatch.setattr("evenflow.fusion.compiled.LEAST_BYTES_PER_LAUNCH", 0)
    monkeypatch.setattr("evenflow.fusion.compiled._TOO_SMALL", {})
