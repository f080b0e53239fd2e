/* Loads and stores of the first few 32-bit words of a vector, for the ragged edge of a matrix. */
#ifndef TENSORKIT_GEMM_PARTIAL_H
#define TENSORKIT_GEMM_PARTIAL_H

#include "vector.h"

#if defined(ISA_AVX512) && !EMULATE_AVX512

typedef __mmask16 Prefix;

INLINE Prefix prefix_of(ptrdiff_t bytes) { return (Prefix)((1u << bytes / 4) - 1); }

INLINE vec_u32 load_prefix(const char *from, Prefix prefix)
{
    return (vec_u32)_mm512_maskz_loadu_epi32(prefix, from);
}

INLINE void store_prefix(char *to, vec_u32 value, Prefix prefix)
{
    _mm512_mask_storeu_epi32(to, prefix, (__m512i)value);
}

#elif defined(ISA_AVX2)

typedef __m256i Prefix;

INLINE Prefix prefix_of(ptrdiff_t bytes)
{
    return (Prefix)((vec_i32){0, 4, 8, 12, 16, 20, 24, 28} < (i32)bytes);
}

INLINE vec_u32 load_prefix(const char *from, Prefix prefix)
{
    return (vec_u32)_mm256_maskload_ps((const float *)from, prefix);
}

INLINE void store_prefix(char *to, vec_u32 value, Prefix prefix)
{
    _mm256_maskstore_ps((float *)to, prefix, (__m256)value);
}

#else

typedef ptrdiff_t Prefix;
typedef u32 __attribute__((may_alias)) Word;

INLINE Prefix prefix_of(ptrdiff_t bytes) { return bytes / 4; }

INLINE vec_u32 load_prefix(const char *from, Prefix prefix)
{
    vec_u32 value = {0};
    for (int word = 0; word < VECTOR_BYTES / 4; word++)
        value[word] = word < prefix ? ((const Word *)from)[word] : 0;
    return value;
}

static __attribute__((noinline)) void store_prefix(char *to, vec_u32 value, Prefix prefix)
{
    for (int word = 0; word < VECTOR_BYTES / 4; word++)
        if (word < prefix)
            ((Word *)to)[word] = value[word];
}

#endif

#endif
