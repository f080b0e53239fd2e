/* Products of narrow integers, several at a time.
 *
 * A 32-bit word holds two factors of 16 bits, or four of 8. Multiplying two such words gives the
 * sum of their products, which wraps as 32-bit arithmetic does, so results are exact. */
#ifndef TENSORKIT_GEMM_NARROW_H
#define TENSORKIT_GEMM_NARROW_H

#include "shape.h"

#if defined(__SSE2__) && !defined(X86)
#include <emmintrin.h>
#endif

/* For signed factors of 16 bits, on any CPU. `a` holds one word throughout. */
INLINE vec_u32 add_products_of_pairs(vec_u32 a, vec_u32 b, vec_u32 c)
{
#if defined(ISA_AVX512) && EMULATE_AVX512 /* SIMDe 0.7 has a faulty alias for it. */
    return c + (vec_u32)simde_mm512_madd_epi16((simde__m512i)a, (simde__m512i)b);
#elif defined(ISA_AVX512)
    return c + (vec_u32)_mm512_madd_epi16((__m512i)a, (__m512i)b);
#elif defined(ISA_AVX2)
    return c + (vec_u32)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#elif defined(__SSE2__)
    return c + (vec_u32)_mm_madd_epi16((__m128i)a, (__m128i)b);
#elif defined(ISA_NEON)
    const int16x4_t low = vmovn_s32((int32x4_t)b), high = vshrn_n_s32((int32x4_t)b, 16);
    const int32x4_t sum = vmlal_laneq_s16((int32x4_t)c, low, (int16x8_t)a, 0);
    return (vec_u32)vmlal_laneq_s16(sum, high, (int16x8_t)a, 1);
#else
    const vec_i32 low = ((vec_i32)(a << 16) >> 16) * ((vec_i32)(b << 16) >> 16);
    return c + (vec_u32)low + (vec_u32)(((vec_i32)a >> 16) * ((vec_i32)b >> 16));
#endif
}

static void pair_up(u32 *words, ptrdiff_t pairs, ptrdiff_t count, int bits)
{
    const u32 low = (1u << bits) - 1;
    const ptrdiff_t full = count - pairs;
    for (ptrdiff_t i = 0; i < full; i++)
        words[i] = (words[i] & low) | words[pairs + i] << bits;
    for (ptrdiff_t i = full; i < pairs; i++)
        words[i] &= low;
}

#endif
