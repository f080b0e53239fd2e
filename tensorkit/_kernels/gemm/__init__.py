"""Matrix products: `matmul` describes one, `plan` cuts it up, and `blocks` runs it."""

from tensorkit._kernels.gemm.matmul import einsum_cost, multiply, plain_product  # noqa: F401
