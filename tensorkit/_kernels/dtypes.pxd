# The fused types that several modules share.

from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

ctypedef fused numeric:  # Every dtype that C can compute with.
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t
    float
    double

ctypedef fused bits:  # An element of any dtype, to be moved and not read.
    uint8_t
    uint16_t
    uint32_t
    uint64_t
