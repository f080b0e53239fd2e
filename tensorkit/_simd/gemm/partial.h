/* Loads and stores of some 32-bit words of a vector, for the edges of a matrix or an image. */
#ifndef TENSORKIT_GEMM_PARTIAL_H
#define TENSORKIT_GEMM_PARTIAL_H

#include "shape.h"

/* All ones in the words of a vector, `start` bytes into a row, that lie within its `bytes`. */
INLINE vec_i32 words_within(ptrdiff_t start, ptrdiff_t bytes)
{
    static const u32 offsets[] = {0, 4, 8, 12, 16, 20, 24, 28, 32, 36, 40, 44, 48, 52, 56, 60};
    return (vec_i32)(*(const vec_u32 *)offsets + (u32)start < (u32)bytes);
}

/* The words outside `mask` are zero, and are not read. */
INLINE vec_u32 load_where(const char *from, vec_i32 mask)
{
#if defined(ISA_AVX512) && !EMULATE_AVX512
    return (vec_u32)_mm512_maskz_loadu_epi32(_mm512_movepi32_mask((__m512i)mask), from);
#elif defined(ISA_AVX2)
    return (vec_u32)_mm256_maskload_ps((const float *)from, (__m256i)mask);
#else
    typedef u32 __attribute__((may_alias)) Word;
    vec_u32 value = {0};
    for (int word = 0; word < VECTOR_BYTES / 4; word++)
        value[word] = mask[word] ? ((const Word *)from)[word] : 0;
    return value;
#endif
}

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
    return load_where(from, words_within(0, bytes));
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
