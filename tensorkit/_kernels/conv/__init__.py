"""Kernels that slide a `Window` of _core/windows.py over NCHW images of any strides.

Those that take `first` and `last` run that range of their tasks. A task owns its part of the result
and adds in a fixed order, so the thread count changes nothing.
"""

# ruff: noqa: F401
from tensorkit._kernels.conv.col2im import col2im
from tensorkit._kernels.conv.convolution import convolve, correlate
from tensorkit._kernels.conv.depthwise import try_pool
from tensorkit._kernels.conv.im2col import im2col, im2row
from tensorkit._kernels.conv.images import copy_pixels
from tensorkit._kernels.conv.pool import avg_pool_gradient, max_pool_gradient, pool
