import contextlib
import gc

import pytest
from hypothesis import HealthCheck, settings
from support import registered, toy_plugin

import ctorch
from ctorch.dispatch import registry
from ctorch.frontend.core import heap

# A first call may compile a kernel, so no example has a deadline.
settings.register_profile(
    "ctorch",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("ctorch")


@pytest.fixture(autouse=True)
def _seeded():
    ctorch.manual_seed(0)


@pytest.fixture(params=["reference", "tuned"])
def each_cpu_plugin(request):
    """Run a test on cpu_numpy alone, and again with cpu_numba laid over it."""
    with registry.without(*(["cpu_numba"] if request.param == "reference" else [])):
        yield request.param


@pytest.fixture
def toy():
    """The example device, whose handles refuse conversion to NumPy."""
    with registered(toy_plugin()):
        yield ctorch.device("toy", 0)


@pytest.fixture(autouse=True, scope="module")
def _frozen_heap(request):
    """Captures and leak tests collect garbage, and need not walk what earlier tests left."""
    gc.collect()
    gc.freeze()
    with pytest.MonkeyPatch.context() as patch:
        if request.path.parent.name == "data":  # nor need a loader's search for a cycle
            patch.setattr(heap, "_thawed", contextlib.nullcontext)
        yield
