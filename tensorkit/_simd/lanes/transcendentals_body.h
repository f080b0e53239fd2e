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

/* x = k ln(2) + r. Leaves r in x, and gives k in the place of a float's exponent. */
INLINE void NAME(split_by_ln2)(V x[], Bits exponent[], int n)
{
    V k[BLOCK_VECTORS];
    EACH(v) k[v] = FMA(x[v], SPLAT((T)1.4426950408889634), ROUNDER);
    EACH(v) exponent[v] = (Bits)k[v] << MANTISSA_BITS, k[v] -= ROUNDER;
    EACH(v) x[v] = FMA(k[v], SPLAT(-LN2_HIGH), x[v]);
    EACH(v) x[v] = FMA(k[v], SPLAT(-LN2_LOW), x[v]);
}

/* Leaves a factor near 1 in x, and gives the power of two that is missing from it. */
INLINE void NAME(exp_in_parts)(V x[], Bits exponent[], int n)
{
    V total[BLOCK_VECTORS];
    NAME(split_by_ln2)(x, exponent, n);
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
    NAME(exp_in_parts)(x, exponent, n);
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
    NAME(exp_in_parts)(x, exponent, n);
    EACH(v) x[v] = (V)((Bits)x[v] + exponent[v]);
}

/* Of x / 2^shift. */
INLINE void NAME(log_of_normal)(V x[], const V shift[], int n)
{
    V f[BLOCK_VECTORS], k[BLOCK_VECTORS], s[BLOCK_VECTORS], z[BLOCK_VECTORS], total[BLOCK_VECTORS];
    EACH(v) {
        /* x = 2^k (1 + f), with 1 + f between sqrt(1/2) and sqrt(2). */
        const Bits one = BITS_OF(1), root = BITS_OF((T)0.7071067811865476);
        const Bits biased = (Bits)((Unsigned)((Bits)x[v] + (one - root)) >> MANTISSA_BITS);
        f[v] = (V)((Bits)x[v] + one - (biased << MANTISSA_BITS)) - 1;
        k[v] = (V)((Bits)ROUNDER + biased) - (V)((Bits)ROUNDER + (one >> MANTISSA_BITS));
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
    NAME(split_by_ln2)(x, exponent, n);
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

/* Handles up to a vector of elements from `i` on, which may be strided. */
INLINE void NAME(map_few)(const view v[], ptrdiff_t l, ptrdiff_t i, shifting shift,
                          void function(V[], int))
{
    const ptrdiff_t count = at_most(v[0].length - i, WIDTH);
    V x = SPLAT(1);
    for (int e = 0; e < count; e++)
        x[e] = shift ? AT(T, v[1], l, i + e) - AT(T, v[2], l, i + e) : AT(T, v[1], l, i + e);
    function(&x, 1);
    for (int e = 0; e < count; e++)
        AT(T, v[0], l, i + e) = x[e];
}

/* Handles `n` whole vectors from `i` on. */
INLINE void NAME(map_vectors)(T *const row[], ptrdiff_t i, int n, shifting shift,
                              void function(V[], int))
{
    V x[BLOCK_VECTORS];
    EACH(v) {
        x[v] = ((const V *)(row[1] + i))[v];
        if (shift)
            x[v] -= shift == ONE_SHIFT ? SPLAT(*row[2]) : ((const V *)(row[2] + i))[v];
    }
    function(x, n);
    EACH(v) ((V *)(row[0] + i))[v] = x[v];
}

INLINE void NAME(map)(const tile *t, shifting shift, void function(V[], int))
{
    const view v[] = {t->views[0], t->views[1], t->views[shift ? 2 : 1]};
    const ptrdiff_t length = v[0].length, upcoming = t->param ? bytes_to_next_tile(t, 1) : 0;
    const int dense = v[0].step == sizeof(T) && v[1].step == sizeof(T)
                      && (shift != EACH_SHIFT || v[2].step == sizeof(T));
    for (ptrdiff_t l = 0, lanes = t->lanes; l < lanes; l++) {
        T *const row[] = {&AT(T, v[0], l, 0), &AT(T, v[1], l, 0), &AT(T, v[2], l, 0)};
        ptrdiff_t i = 0;
        for (; dense && i + AT_ONCE * WIDTH <= length; i += AT_ONCE * WIDTH) {
            if (shift)
                prefetch(row[1] + i, upcoming, AT_ONCE * VECTOR_BYTES);
            NAME(map_vectors)(row, i, AT_ONCE, shift, function);
        }
        for (; dense && i + WIDTH <= length; i += WIDTH)
            NAME(map_vectors)(row, i, 1, shift, function);
        for (; i < length; i += WIDTH)
            NAME(map_few)(v, l, i, shift, function);
    }
}

/* Each function is a kernel, and a link of chains. */
#define DEFINE_FUNCTION(name, unused)                                                  \
    static void NAME(name)(const tile *t) { NAME(map)(t, NO_SHIFT, NAME(name##_of)); } \
    ACTION(ISA_NAME(NAME(name##_link)), NAME(name##_of)(block, BLOCK_VECTORS))
EACH_FUNCTION_LINK(DEFINE_FUNCTION)

/* With `param`, the first operand is an array, and its next tile is fetched meanwhile. */
static void NAME(subtract_exp)(const tile *t)
{
    if (t->views[2].step == 0)
        NAME(map)(t, ONE_SHIFT, NAME(exp_of));
    else
        NAME(map)(t, EACH_SHIFT, NAME(exp_of));
}

#undef T
#undef Bits
#undef Unsigned
#undef MANTISSA_BITS
#undef SMALLEST_NORMAL
#undef LARGEST_ORDINARY_EXPONENT
#undef LN2_HIGH
#undef LN2_LOW
