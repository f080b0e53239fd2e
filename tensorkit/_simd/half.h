/* Conversions between float16 storage and float32, rounding to nearest even. */
#ifndef TENSORKIT_HALF_H
#define TENSORKIT_HALF_H

#include "vector.h"

INLINE f32 half_to_float(f16 half)
{
    const u32 magnitude = half & 0x7fff;
    union { u32 bits; f32 value; } out = {magnitude << 13};
    if (magnitude >= 0x7c00)
        out.bits |= 0x7f800000;
    else
        out.value *= 0x1p112f; /* Moves the exponent's bias from 15 to 127, subnormals included. */
    out.bits |= (u32)(half & 0x8000) << 16;
    return out.value;
}

INLINE f16 float_to_half(f32 value)
{
    union { f32 value; u32 bits; } in = {value};
    const u32 sign = in.bits >> 16 & 0x8000;
    in.bits &= 0x7fffffff;
    if (in.bits > 0x7f800000)
        return (f16)(sign | 0x7e00 | (in.bits >> 13 & 0x3ff));
    if (in.bits >= 0x477ff000) { /* 65520 and up. The product raises the overflow flag. */
        volatile f32 overflowed = in.value * 0x1p127f;
        (void)overflowed;
        return (f16)(sign | 0x7c00);
    }
    if (in.bits < 0x38800000) { /* Subnormal: adding 0.5 leaves it in the last bits, rounded. */
        in.value += 0.5f;
        return (f16)(sign | (in.bits - 0x3f000000));
    }
    return (f16)(sign | (in.bits - 0x38000000 + 0xfff + (in.bits >> 13 & 1)) >> 13);
}

INLINE void halves_to_floats(f32 *out, const f16 *in, ptrdiff_t n)
{
    ptrdiff_t i = 0;
#if defined(X86)
    for (; i + 8 <= n; i += 8)
        _mm256_storeu_ps(out + i, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(in + i))));
#elif defined(ISA_NEON)
    for (; i + 4 <= n; i += 4)
        vst1q_f32(out + i, vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(in + i))));
#endif
    for (; i < n; i++)
        out[i] = half_to_float(in[i]);
}

INLINE void floats_to_halves(f16 *out, const f32 *in, ptrdiff_t n)
{
    ptrdiff_t i = 0;
#if defined(X86)
    for (; i + 8 <= n; i += 8)
        _mm_storeu_si128((void *)(out + i), _mm256_cvtps_ph(_mm256_loadu_ps(in + i), 0));
#elif defined(ISA_NEON)
    for (; i + 4 <= n; i += 4)
        vst1_u16(out + i, vreinterpret_u16_f16(vcvt_f16_f32(vld1q_f32(in + i))));
#endif
    for (; i < n; i++)
        out[i] = float_to_half(in[i]);
}

#endif
