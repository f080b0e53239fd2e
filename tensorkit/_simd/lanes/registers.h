/* Vector operations that the lane kernels share and that vector extensions cannot spell. */
#ifndef TENSORKIT_LANES_REGISTERS_H
#define TENSORKIT_LANES_REGISTERS_H

#include "vector.h"

/* Elements of a and then b, by index. `Mask` is the integer vector of their shape. */
#if defined(__clang__)
#define SHUFFLE(Mask, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(Mask, a, b, ...) __builtin_shuffle(a, b, (Mask){__VA_ARGS__})
#endif

/* `mask` is the result of a vector comparison. */
#define SELECT(mask, a, b)                                                       \
    ((__typeof__(a))(((mask) & (__typeof__(mask))(a)) | (~(mask) & (__typeof__(mask))(b))))

INLINE int any_set(vec_i32 mask)
{
#if defined(ISA_AVX512)
    return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask) != 0;
#elif defined(ISA_AVX2)
    return _mm256_movemask_ps((__m256)mask) != 0;
#else
    return (((vec_i64)mask)[0] | ((vec_i64)mask)[1]) != 0;
#endif
}

#endif
