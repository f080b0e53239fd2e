import pytest

import tensorkit as tk
from tensorkit._kernels import runtime


@pytest.fixture(params=runtime.supported_isas)
def isa(request):
    """Run the test once on each instruction set that this CPU has."""
    before = runtime.get_isa()
    runtime.set_isa(request.param)
    yield request.param
    runtime.set_isa(before)


@pytest.fixture(params=[1, 2], ids=["1 thread", "2 threads"])
def threads(request):
    with tk.options(threads=request.param):
        yield request.param
