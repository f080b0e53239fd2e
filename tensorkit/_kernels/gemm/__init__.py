"""Matrix products: `matmul` describes one, `plan` cuts it up, and `blocks` runs it."""

from tensorkit._kernels.gemm.matmul import multiply, plain_product  # noqa: F401
