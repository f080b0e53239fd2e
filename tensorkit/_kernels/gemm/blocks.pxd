from tensorkit._kernels.gemm.plan cimport Product

cdef int run_product(Product *product, threads_for) except -1
