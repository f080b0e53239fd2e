/* Loads and stores of the first few 32-bit words of a vector, for the ragged edge of a matrix. */
#ifndef TENSORKIT_GEMM_PARTIAL_H
#define TENSORKIT_GEMM_PARTIAL_H

#include "shape.h"

#if defined(ISA_AVX512) && !EMULATE_AVX512

INLINE vec_u32 load_prefix(const char *from, ptrdiff_t bytes)
{
    return (vec_u32)_mm512_maskz_loadu_epi32((__mmask16)((1u << bytes / 4) - 1), from);
}

INLINE void store_prefix(char *to, vec_u32 value, ptrdiff_t bytes)
{
    _mm512_mask_storeu_epi32(to, (__mmask16)((1u << bytes / 4) - 1), (__m512i)value);
}

#else

INLINE vec_u32 load_prefix(const char *from, ptrdiff_t bytes)
{
#if defined(ISA_AVX2)
    const vec_i32 mask = (vec_i32){0, 4, 8, 12, 16, 20, 24, 28} < (i32)bytes;
    return (vec_u32)_mm256_maskload_ps((const float *)from, (__m256i)mask);
#else
    typedef u32 __attribute__((may_alias)) Word;
    vec_u32 value = {0};
    for (int word = 0; word < VECTOR_BYTES / 4; word++)
        value[word] = 4 * word < bytes ? ((const Word *)from)[word] : 0;
    return value;
#endif
}

/* One store for each bit of `bytes`. AVX2's masked store is microcoded on AMD, and slower. */
INLINE void store_prefix(char *to, vec_u32 value, ptrdiff_t bytes)
{
    const char *from = (const char *)&value;
    UNROLLED for (int piece = VECTOR_BYTES; piece >= 4; piece /= 2)
        if (bytes & piece) {
            memcpy(to, from, piece);
            to += piece;
            from += piece;
        }
}

#endif

#endif
