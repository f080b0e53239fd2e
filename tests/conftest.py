import logging
from logging.handlers import BufferingHandler

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from support import instruction_set

import tensorkit as tk
from tensorkit._kernels import runtime
from tensorkit.lanes.driver import estimate

# To look for new faults: pytest tests/ops/test_properties*.py --hypothesis-profile=hunt
settings.register_profile(
    "hunt",
    max_examples=300,
    derandomize=False,
    database=None,
    deadline=None,
    print_blob=True,
    report_multiple_bugs=False,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile("seeded", settings.get_profile("hunt"), max_examples=50, derandomize=True)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def logged_bugs():
    """Fail a test in which a rule or an engine crashed, though the loop gave the right answer."""
    logger, handler = logging.getLogger("tensorkit"), BufferingHandler(capacity=1 << 20)
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    yield handler.buffer
    logger.removeHandler(handler)
    assert not handler.buffer, handler.buffer[0].getMessage()


@pytest.fixture(autouse=True)
def no_earlier_calls():
    """Earlier calls of a function count in the choice of its engine. Other tests' must not."""
    estimate._history.cache_clear()


@pytest.fixture
def whole_lanes_in_numpys_buffer():
    """Before 2.3, NumPy sums pairwise only within each bufferful."""
    with np.errstate():
        if np.lib.NumpyVersion(np.__version__) < "2.3.0":
            np.setbufsize(1 << 21)
        yield


@pytest.fixture(params=runtime.supported_isas)
def isa(request):
    """Run the test once on each instruction set that this CPU has."""
    with instruction_set(request.param):
        yield request.param


@pytest.fixture(params=[1, 2], ids=["1 thread", "2 threads"])
def threads(request):
    with tk.options(threads=request.param):
        yield request.param
