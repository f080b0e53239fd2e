/* expm1, log1p, sin, cos and erf: the part of transcendentals_body.h that leans on the C library.
 *
 * Each has a vector form that marks the arguments too `rare` for it, and computes from zero in
 * their place so as to raise no flag. The library then gives them their values and flags. */
#define WITH_SIGN_OF(x, size) ((V)((Bits)(size) | ((Bits)(x) & SIGN)))
#define UNLESS(rare, x) ((V)((Bits)(x) & ~(rare)))

/* Whether x is NaN or beyond `limit`, or so near zero that its powers would underflow. */
INLINE Bits NAME(is_extreme)(V x, T limit)
{
    return (SIZE(x) > BITS_OF(limit)) | ((SIZE(x) < BITS_OF(TINY)) & (SIZE(x) > 0));
}

INLINE void NAME(common_expm1)(V x[], Bits rare[], int n)
{
    V e[BLOCK_VECTORS];
    EACH(v) rare[v] = NAME(is_extreme)(x[v], LARGEST_ORDINARY_EXPONENT);
    EACH(v) e[v] = UNLESS(rare[v], x[v]);
    NAME(expm1_of_ordinary)(e, n);
    EACH(v) x[v] = WITH_SIGN_OF(x[v], e[v]);
}

INLINE void NAME(common_log1p)(V x[], Bits rare[], int n)
{
    V sum[BLOCK_VECTORS], lost[BLOCK_VECTORS];
    EACH(v) {
        const Bits bits = (Bits)x[v];
        rare[v] = (SIZE(bits) >= BITS_OF(INFINITY)) | ((bits < 0) & (SIZE(bits) >= BITS_OF(1)));
        const V safe = UNLESS(rare[v], x[v]);
        /* What rounding takes from the sum comes back through the slope of the logarithm. */
        sum[v] = 1 + safe, lost[v] = (safe - (sum[v] - 1)) / sum[v];
    }
    NAME(log_of_normal)(sum, NULL, n);
    EACH(v) x[v] = WITH_SIGN_OF(x[v], sum[v] + lost[v]);
}

/* The sine of x plus some `quarters` of a turn, which are 0 or 1. */
INLINE void NAME(sine)(V x[], Bits rare[], int n, int quarters)
{
    V r[BLOCK_VECTORS], z[BLOCK_VECTORS], odd[BLOCK_VECTORS], even[BLOCK_VECTORS];
    Bits quadrant[BLOCK_VECTORS];
    EACH(v) {
        /* |x| = k pi / 2 + r. Very near a multiple, too few bits of r are right. */
        rare[v] = NAME(is_extreme)(x[v], LARGEST_ANGLE);
        const V size = UNLESS(rare[v], SIZE(x[v]));
        const V rounded = FMA(size, SPLAT((T)0.6366197723675814), ROUNDER), k = rounded - ROUNDER;
        r[v] = FMA(k, SPLAT(-HALF_PI_HIGH), size);
        r[v] = FMA(k, SPLAT(-HALF_PI_LOW), FMA(k, SPLAT(-HALF_PI_MIDDLE), r[v]));
        rare[v] |= SIZE(r[v]) < (Bits)(size * (T)(1.0 / (1LL << (MANTISSA_BITS - 3))));
        quadrant[v] = (Bits)rounded + quarters, z[v] = r[v] * r[v];
    }
    POLYNOMIAL(odd, sin_series, z);
    POLYNOMIAL(even, cos_series, z);
    EACH(v) {
        const V sine = FMA(odd[v] * z[v], r[v], r[v]), cosine = FMA(even[v], z[v], SPLAT(1));
        const Bits half_turns = quadrant[v] << (8 * sizeof(T) - 2);
        const Bits flips = half_turns ^ ((Bits)x[v] & (quarters - 1)); /* Only sin is odd. */
        x[v] = (V)((Bits)SELECT((quadrant[v] & 1) == 0, sine, cosine) ^ (flips & SIGN));
    }
}

INLINE void NAME(common_sin)(V x[], Bits rare[], int n) { NAME(sine)(x, rare, n, 0); }
INLINE void NAME(common_cos)(V x[], Bits rare[], int n) { NAME(sine)(x, rare, n, 1); }

INLINE void NAME(common_erf)(V x[], Bits rare[], int n)
{
    V size[BLOCK_VECTORS], z[BLOCK_VECTORS], near[BLOCK_VECTORS], far[BLOCK_VECTORS];
    Bits exponent[BLOCK_VECTORS];
    EACH(v) {
        const Bits limit = BITS_OF(ERF_IS_ONE_FROM);
        rare[v] = NAME(is_extreme)(x[v], INFINITY);
        size[v] = UNLESS(rare[v], SELECT(SIZE(x[v]) > limit, limit, SIZE(x[v])));
        z[v] = size[v] * size[v];
    }
    POLYNOMIAL(near, erf_series, z);
    EACH(v) z[v] = (V)((Bits)(size[v] - 1) & (size[v] > 1));
    POLYNOMIAL(far, erf_tail_series, z);
    NAME(exp_in_parts)(far, NULL, exponent, n);
    EACH(v) {
        const V tail = (V)((Bits)far[v] + exponent[v]);
        x[v] = WITH_SIGN_OF(x[v], SELECT(size[v] > 1, 1 - tail, FMA(near[v], size[v], size[v])));
    }
}

static __attribute__((noinline, cold)) V NAME(mended)(V result, V given, Bits rare,
                                                      double function(double))
{
    for (int e = 0; e < WIDTH; e++)
        if (rare[e])
            result[e] = (T)function(given[e]);
    return result;
}

#define WITH_LIBRARY(name)                                               \
    INLINE void NAME(name##_of)(V x[], int n)                            \
    {                                                                    \
        V given[BLOCK_VECTORS];                                          \
        Bits rare[BLOCK_VECTORS], any = {0};                             \
        EACH(v) given[v] = x[v];                                         \
        NAME(common_##name)(x, rare, n);                                 \
        EACH(v) any |= rare[v];                                          \
        if (__builtin_expect(any_set((vec_i32)any), 0))                  \
            EACH(v) x[v] = NAME(mended)(x[v], given[v], rare[v], name);  \
    }
WITH_LIBRARY(expm1)
WITH_LIBRARY(log1p)
WITH_LIBRARY(sin)
WITH_LIBRARY(cos)
WITH_LIBRARY(erf)

#include "power_body.h"

#undef TINY
#undef LARGEST_ANGLE
#undef HALF_PI_HIGH
#undef HALF_PI_MIDDLE
#undef HALF_PI_LOW
#undef ERF_IS_ONE_FROM
