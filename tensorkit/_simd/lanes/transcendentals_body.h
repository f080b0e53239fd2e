/* Included once per float type T.
 *
 * Each function has a form for ordinary arguments, which raises no flag but underflow, and a slower
 * one around it for any argument. The two agree in every bit. Arguments are compared as integers,
 * since comparing NaN as a float would raise a flag. */
#define NAME(name) PASTE(name, T)
#define V NAME(vec)
#define SPLAT NAME(splat)
#define FMA NAME(fma)
#define WIDTH ((int)(VECTOR_BYTES / sizeof(T)))
#define BITS_OF(number) ((Bits)SPLAT(number))
#define SIGN BITS_OF(-0.0)
#define SIZE(x) ((Bits)(x) & ~SIGN)
#define POLYNOMIAL(total, series, x) \
    NAME(horner)(total, NAME(series), sizeof NAME(series) / sizeof(T), x, n)

/* Adding this rounds to a whole number, and leaves that number in the last bits. */
#define ROUNDER SPLAT((T)(3LL << (MANTISSA_BITS - 1)))

INLINE void NAME(horner)(V total[], const T *coefficients, int count, const V x[], int n)
{
    EACH(v) total[v] = SPLAT(coefficients[0]);
    _Pragma("GCC unroll 16") for (int i = 1; i < count; i++)
        EACH(v) total[v] = FMA(total[v], x[v], SPLAT(coefficients[i]));
}

/* x + low = k ln(2) + r, where `low` may be NULL. Leaves r in x, and gives k in the place of a
 * float's exponent. */
INLINE void NAME(split_by_ln2)(V x[], const V low[], Bits exponent[], int n)
{
    V k[BLOCK_VECTORS];
    EACH(v) k[v] = x[v];
    if (low)
        EACH(v) k[v] += low[v];
    EACH(v) k[v] = FMA(k[v], SPLAT((T)1.4426950408889634), ROUNDER);
    EACH(v) exponent[v] = (Bits)k[v] << MANTISSA_BITS, k[v] -= ROUNDER;
    EACH(v) x[v] = FMA(k[v], SPLAT(-LN2_HIGH), x[v]);
    if (low)
        EACH(v) x[v] += FMA(k[v], SPLAT(-LN2_LOW), low[v]);
    else
        EACH(v) x[v] = FMA(k[v], SPLAT(-LN2_LOW), x[v]);
}

/* Leaves a factor near 1 in x, and gives the power of two that is missing from it. */
INLINE void NAME(exp_in_parts)(V x[], const V low[], Bits exponent[], int n)
{
    V total[BLOCK_VECTORS];
    NAME(split_by_ln2)(x, low, exponent, n);
    POLYNOMIAL(total, exp_series, x);
    EACH(v) total[v] = FMA(total[v], x[v], SPLAT(1));
    EACH(v) x[v] = FMA(total[v], x[v], SPLAT(1));
}

/* The last factor, 2^64 or its inverse, is a real product: it overflows and underflows aright. */
INLINE void NAME(exp_of_any)(V x[], int n)
{
    const Bits limit = BITS_OF(LARGEST_ORDINARY_EXPONENT + 40);
    Bits given[BLOCK_VECTORS], exponent[BLOCK_VECTORS];
    EACH(v) {
        const Bits size = SIZE(x[v]), clamped = SELECT(size > limit, limit, size);
        given[v] = (Bits)x[v];
        x[v] = (V)((clamped & (size < BITS_OF(INFINITY))) | (given[v] & SIGN));
    }
    NAME(exp_in_parts)(x, NULL, exponent, n);
    EACH(v) {
        const V last = SELECT(given[v] < 0, SPLAT(0x1p-64), SPLAT(0x1p64));
        const V result = (V)((Bits)x[v] + exponent[v] - ((Bits)last - BITS_OF(1))) * last;
        const V special = (V)(given[v] & (given[v] != BITS_OF(-INFINITY)));
        x[v] = SELECT(SIZE(given[v]) < BITS_OF(INFINITY), result, special);
    }
}

INLINE void NAME(exp_of)(V x[], int n)
{
    Bits rare = {0}, exponent[BLOCK_VECTORS];
    EACH(v) rare |= SIZE(x[v]) > BITS_OF(LARGEST_ORDINARY_EXPONENT);
    if (__builtin_expect(any_set((vec_i32)rare), 0))
        return NAME(exp_of_any)(x, n);
    NAME(exp_in_parts)(x, NULL, exponent, n);
    EACH(v) x[v] = (V)((Bits)x[v] + exponent[v]);
}

/* The k of x = 2^k (1 + f), where 1 + f is between sqrt(1/2) and sqrt(2). */
INLINE V NAME(split_off_twos)(V x, V *f)
{
    const Bits one = BITS_OF(1), root = BITS_OF((T)0.7071067811865476);
    const Bits biased = (Bits)((Unsigned)((Bits)x + (one - root)) >> MANTISSA_BITS);
    *f = (V)((Bits)x + one - (biased << MANTISSA_BITS)) - 1;
    return (V)((Bits)ROUNDER + biased) - (V)((Bits)ROUNDER + (one >> MANTISSA_BITS));
}

/* Of x / 2^shift. */
INLINE void NAME(log_of_normal)(V x[], const V shift[], int n)
{
    V f[BLOCK_VECTORS], k[BLOCK_VECTORS], s[BLOCK_VECTORS], z[BLOCK_VECTORS], total[BLOCK_VECTORS];
    EACH(v) {
        k[v] = NAME(split_off_twos)(x[v], &f[v]);
        if (shift)
            k[v] -= shift[v];
        /* log(1 + f) = 2 atanh(s), where 2s = f - s f. */
        s[v] = f[v] / (2 + f[v]), z[v] = s[v] * s[v];
    }
    POLYNOMIAL(total, log_series, z);
    EACH(v) total[v] = FMA(z[v], total[v], -f[v]);
    EACH(v) total[v] = FMA(s[v], total[v], k[v] * LN2_LOW);
    EACH(v) x[v] = FMA(k[v], SPLAT(LN2_HIGH), f[v] + total[v]);
}

/* Zero gives -1 / 0 and a negative number 0 / 0, for the sake of their flags. */
INLINE void NAME(log_of_any)(V x[], int n)
{
    V shift[BLOCK_VECTORS], special[BLOCK_VECTORS];
    Bits in_domain[BLOCK_VECTORS];
    EACH(v) {
        const Bits bits = (Bits)x[v], size = SIZE(bits), zero = size == 0;
        const Bits fails = zero | ((bits < 0) & (size <= BITS_OF(INFINITY)));
        in_domain[v] = (bits > 0) & (bits < BITS_OF(INFINITY));
        special[v] = (V)(SELECT(fails, zero & BITS_OF(-1), bits & ~in_domain[v]))
                     / (V)(BITS_OF(1) & ~fails);
        const Bits subnormal = in_domain[v] & (bits < BITS_OF(SMALLEST_NORMAL));
        x[v] = SELECT(in_domain[v], x[v], SPLAT(1)) * SELECT(subnormal, SPLAT(0x1p64), SPLAT(1));
        shift[v] = (V)(subnormal & BITS_OF(64));
    }
    NAME(log_of_normal)(x, shift, n);
    EACH(v) x[v] = SELECT(in_domain[v], x[v], special[v]);
}

INLINE void NAME(log_of)(V x[], int n)
{
    /* Infinity and NaN wrap round to negative, and no negative number gets past subnormal. */
    const Bits smallest = BITS_OF(SMALLEST_NORMAL);
    Bits rare = {0};
    EACH(v) rare |= (Bits)((Unsigned)x[v] + (Unsigned)smallest) < 2 * smallest;
    if (__builtin_expect(any_set((vec_i32)rare), 0))
        NAME(log_of_any)(x, n);
    else
        NAME(log_of_normal)(x, NULL, n);
}

INLINE void NAME(expm1_of_ordinary)(V x[], int n)
{
    Bits exponent[BLOCK_VECTORS];
    V total[BLOCK_VECTORS];
    NAME(split_by_ln2)(x, NULL, exponent, n);
    POLYNOMIAL(total, exp_series, x);
    EACH(v) total[v] = FMA(total[v] * x[v], x[v], x[v]);
    EACH(v) {
        const V scale = (V)(BITS_OF(1) + exponent[v]);
        x[v] = FMA(scale, total[v], scale - 1);
    }
}

INLINE void NAME(tanh_of)(V x[], int n)
{
    /* tanh(x) = e / (e + 2), where e = exp(2x) - 1. From 20 on that rounds to 1. */
    V e[BLOCK_VECTORS];
    EACH(v) {
        const Bits size = SIZE(x[v]), limit = BITS_OF(20);
        e[v] = 2 * (V)SELECT(size > limit, limit, size);
    }
    NAME(expm1_of_ordinary)(e, n);
    EACH(v) {
        const V result = (V)((Bits)(e[v] / (e[v] + 2)) | ((Bits)x[v] & SIGN));
        x[v] = SELECT(SIZE(x[v]) > BITS_OF(INFINITY), x[v], result);
    }
}

#include "special_body.h"

/* Replaces `n` vectors by their values. */
typedef void NAME(function)(V x[], int n, ptrdiff_t param);

/* Handles up to a vector of elements from `i` on, which may be strided. */
INLINE void NAME(map_few)(view out, view in, ptrdiff_t l, ptrdiff_t i, NAME(function) function,
                          ptrdiff_t param)
{
    const ptrdiff_t count = at_most(out.length - i, WIDTH);
    V x = SPLAT(1);
    for (int e = 0; e < count; e++)
        x[e] = AT(T, in, l, i + e);
    function(&x, 1, param);
    for (int e = 0; e < count; e++)
        AT(T, out, l, i + e) = x[e];
}

INLINE void NAME(map_vectors)(T *out, const T *in, int n, NAME(function) function, ptrdiff_t param)
{
    V x[BLOCK_VECTORS];
    EACH(v) x[v] = ((const V *)in)[v];
    function(x, n, param);
    EACH(v) ((V *)out)[v] = x[v];
}

INLINE void NAME(map)(const tile *t, NAME(function) function)
{
    const view out = t->views[0], in = t->views[1];
    const ptrdiff_t param = t->param;
    const int dense = out.step == sizeof(T) && in.step == sizeof(T);
    for (ptrdiff_t l = 0, lanes = t->lanes; l < lanes; l++) {
        T *const to = &AT(T, out, l, 0), *const from = &AT(T, in, l, 0);
        ptrdiff_t i = 0;
        for (; dense && i + AT_ONCE * WIDTH <= out.length; i += AT_ONCE * WIDTH)
            NAME(map_vectors)(to + i, from + i, AT_ONCE, function, param);
        for (; dense && i + WIDTH <= out.length; i += WIDTH)
            NAME(map_vectors)(to + i, from + i, 1, function, param);
        for (; i < out.length; i += WIDTH)
            NAME(map_few)(out, in, l, i, function, param);
    }
}

/* Each function is a kernel, and a link of chains. */
#define DEFINE_FUNCTION(name, unused)                                            \
    static void NAME(name)(const tile *t) { NAME(map)(t, NAME(name##_with)); }   \
    ACTION(ISA_NAME(NAME(name##_link)), NAME(name##_with)(block, BLOCK_VECTORS, link->param))
#define IGNORE_PARAM(name, unused) \
    INLINE void NAME(name##_with)(V x[], int n, ptrdiff_t param) { NAME(name##_of)(x, n); }
EACH_PLAIN_FUNCTION_LINK(IGNORE_PARAM)
EACH_FUNCTION_LINK(DEFINE_FUNCTION)

#undef T
#undef Bits
#undef Unsigned
#undef MANTISSA_BITS
#undef SMALLEST_NORMAL
#undef LARGEST_ORDINARY_EXPONENT
#undef LN2_HIGH
#undef LN2_LOW
