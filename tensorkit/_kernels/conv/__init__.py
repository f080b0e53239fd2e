"""The kernels for images: patches, pooling and convolution."""

from tensorkit._kernels.gemm import convolve, copy_pixels, correlate, try_pool
from tensorkit._kernels.patches import (
    avg_pool_gradient,
    col2im,
    im2col,
    im2row,
    max_pool_gradient,
    pool,
)

__all__ = [
    "avg_pool_gradient",
    "col2im",
    "convolve",
    "copy_pixels",
    "correlate",
    "im2col",
    "im2row",
    "max_pool_gradient",
    "pool",
    "try_pool",
]
