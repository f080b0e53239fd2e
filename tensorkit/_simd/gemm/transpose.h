/* Transposes in registers: the first four elements of a few rows become four rows. */
#ifndef TENSORKIT_GEMM_TRANSPOSE_H
#define TENSORKIT_GEMM_TRANSPOSE_H

#include "vector.h"

typedef VECTOR_OF(f32, 16) quad_f32;
typedef VECTOR_OF(f64, 32) quad_f64;

typedef void Transpose(char *to, ptrdiff_t to_stride, const char *from, ptrdiff_t stride);

#define ROW(type, data, stride, i) (*(type *)((data) + (i) * (stride)))

INLINE void transpose4_f32(char *to, ptrdiff_t to_stride, const char *from, ptrdiff_t stride)
{
    const quad_f32 a = ROW(quad_f32, from, stride, 0), b = ROW(quad_f32, from, stride, 1);
    const quad_f32 c = ROW(quad_f32, from, stride, 2), d = ROW(quad_f32, from, stride, 3);
    const quad_f32 ab01 = {a[0], b[0], a[1], b[1]}, ab23 = {a[2], b[2], a[3], b[3]};
    const quad_f32 cd01 = {c[0], d[0], c[1], d[1]}, cd23 = {c[2], d[2], c[3], d[3]};
    ROW(quad_f32, to, to_stride, 0) = (quad_f32){ab01[0], ab01[1], cd01[0], cd01[1]};
    ROW(quad_f32, to, to_stride, 1) = (quad_f32){ab01[2], ab01[3], cd01[2], cd01[3]};
    ROW(quad_f32, to, to_stride, 2) = (quad_f32){ab23[0], ab23[1], cd23[0], cd23[1]};
    ROW(quad_f32, to, to_stride, 3) = (quad_f32){ab23[2], ab23[3], cd23[2], cd23[3]};
}

INLINE void transpose4_f64(char *to, ptrdiff_t to_stride, const char *from, ptrdiff_t stride)
{
    const quad_f64 a = ROW(quad_f64, from, stride, 0), b = ROW(quad_f64, from, stride, 1);
    const quad_f64 c = ROW(quad_f64, from, stride, 2), d = ROW(quad_f64, from, stride, 3);
    const quad_f64 ab02 = {a[0], b[0], a[2], b[2]}, ab13 = {a[1], b[1], a[3], b[3]};
    const quad_f64 cd02 = {c[0], d[0], c[2], d[2]}, cd13 = {c[1], d[1], c[3], d[3]};
    ROW(quad_f64, to, to_stride, 0) = (quad_f64){ab02[0], ab02[1], cd02[0], cd02[1]};
    ROW(quad_f64, to, to_stride, 1) = (quad_f64){ab13[0], ab13[1], cd13[0], cd13[1]};
    ROW(quad_f64, to, to_stride, 2) = (quad_f64){ab02[2], ab02[3], cd02[2], cd02[3]};
    ROW(quad_f64, to, to_stride, 3) = (quad_f64){ab13[2], ab13[3], cd13[2], cd13[3]};
}

#if defined(X86)
/* Two 4 x 4 transposes side by side, for the shuffles of one. */
INLINE void transpose8_f32(char *to, ptrdiff_t to_stride, const char *from, ptrdiff_t stride)
{
    __m256 rows[4];
    for (int i = 0; i < 4; i++)
        rows[i] = _mm256_set_m128(ROW(quad_f32, from, stride, i + 4),
                                  ROW(quad_f32, from, stride, i));
    const __m256 ab01 = _mm256_unpacklo_ps(rows[0], rows[1]);
    const __m256 ab23 = _mm256_unpackhi_ps(rows[0], rows[1]);
    const __m256 cd01 = _mm256_unpacklo_ps(rows[2], rows[3]);
    const __m256 cd23 = _mm256_unpackhi_ps(rows[2], rows[3]);
    _mm256_storeu_ps((float *)to, _mm256_shuffle_ps(ab01, cd01, 0x44));
    _mm256_storeu_ps((float *)(to + to_stride), _mm256_shuffle_ps(ab01, cd01, 0xee));
    _mm256_storeu_ps((float *)(to + 2 * to_stride), _mm256_shuffle_ps(ab23, cd23, 0x44));
    _mm256_storeu_ps((float *)(to + 3 * to_stride), _mm256_shuffle_ps(ab23, cd23, 0xee));
}
#else
INLINE void transpose8_f32(char *to, ptrdiff_t to_stride, const char *from, ptrdiff_t stride)
{
    transpose4_f32(to, to_stride, from, stride);
    transpose4_f32(to + sizeof(quad_f32), to_stride, from + 4 * stride, stride);
}
#endif

INLINE void transpose8_f64(char *to, ptrdiff_t to_stride, const char *from, ptrdiff_t stride)
{
    transpose4_f64(to, to_stride, from, stride);
    transpose4_f64(to + sizeof(quad_f64), to_stride, from + 4 * stride, stride);
}

#undef ROW

#endif
