/* Included once per float type T.
 *
 * The vector forms cover ordinary arguments, and raise no flag but underflow. The rare others go
 * to the C library one by one, which gets their values and their flags right. */
#define NAME(name) PASTE(name, T)
#define V NAME(vec)
#define SPLAT NAME(splat)
#define FMA NAME(fma)
#define WIDTH ((int)(VECTOR_BYTES / sizeof(T)))
#define SIGN ((Bits)SPLAT(-0.0))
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
    V k[AT_ONCE];
    EACH(v) k[v] = FMA(x[v], SPLAT((T)1.4426950408889634), ROUNDER);
    EACH(v) exponent[v] = (Bits)k[v] << MANTISSA_BITS, k[v] -= ROUNDER;
    EACH(v) x[v] = FMA(k[v], SPLAT(-LN2_HIGH), x[v]);
    EACH(v) x[v] = FMA(k[v], SPLAT(-LN2_LOW), x[v]);
}

INLINE Bits NAME(exp_is_rare)(V x)
{
    return ((Bits)x & ~SIGN) > (Bits)SPLAT(LARGEST_ORDINARY_EXPONENT);
}

INLINE void NAME(exp_of)(V x[], int n)
{
    Bits exponent[AT_ONCE];
    V total[AT_ONCE];
    NAME(split_by_ln2)(x, exponent, n);
    POLYNOMIAL(total, exp_series, x);
    EACH(v) total[v] = FMA(total[v], x[v], SPLAT(1));
    EACH(v) x[v] = (V)((Bits)FMA(total[v], x[v], SPLAT(1)) + exponent[v]);
}

INLINE Bits NAME(log_is_rare)(V x)
{
    /* Infinity and NaN wrap round to negative, and no negative number gets past subnormal. */
    const Bits one_exponent = (Bits)SPLAT(SMALLEST_NORMAL);
    return (Bits)x + one_exponent < 2 * one_exponent;
}

INLINE void NAME(log_of)(V x[], int n)
{
    V f[AT_ONCE], k[AT_ONCE], s[AT_ONCE], z[AT_ONCE], total[AT_ONCE];
    EACH(v) {
        /* x = 2^k (1 + f), with 1 + f between sqrt(1/2) and sqrt(2). */
        const Bits one = (Bits)SPLAT(1), root = (Bits)SPLAT((T)0.7071067811865476);
        const Bits biased = (Bits)((Unsigned)((Bits)x[v] + (one - root)) >> MANTISSA_BITS);
        f[v] = (V)((Bits)x[v] + one - (biased << MANTISSA_BITS)) - 1;
        k[v] = (V)((Bits)ROUNDER + biased) - (V)((Bits)ROUNDER + (one >> MANTISSA_BITS));
        /* log(1 + f) = 2 atanh(s), where 2s = f - s f. */
        s[v] = f[v] / (2 + f[v]), z[v] = s[v] * s[v];
    }
    POLYNOMIAL(total, log_series, z);
    EACH(v) total[v] = FMA(z[v], total[v], -f[v]);
    EACH(v) total[v] = FMA(s[v], total[v], k[v] * LN2_LOW);
    EACH(v) x[v] = FMA(k[v], SPLAT(LN2_HIGH), f[v] + total[v]);
}

INLINE Bits NAME(tanh_is_rare)(V x) { return ((Bits)x & ~SIGN) > (Bits)SPLAT(INFINITY); }

INLINE void NAME(tanh_of)(V x[], int n)
{
    /* tanh(x) = e / (e + 2), where e = exp(2x) - 1. From 20 on that rounds to 1. */
    Bits exponent[AT_ONCE];
    V r[AT_ONCE], total[AT_ONCE];
    EACH(v) {
        const Bits size = (Bits)x[v] & ~SIGN, limit = (Bits)SPLAT(20);
        r[v] = 2 * (V)SELECT(size > limit, limit, size);
    }
    NAME(split_by_ln2)(r, exponent, n);
    POLYNOMIAL(total, exp_series, r);
    EACH(v) total[v] = FMA(total[v] * r[v], r[v], r[v]);
    EACH(v) {
        const V scale = (V)((Bits)SPLAT(1) + exponent[v]), e = FMA(scale, total[v], scale - 1);
        x[v] = (V)((Bits)(e / (e + 2)) | ((Bits)x[v] & SIGN));
    }
}

#define FUNCTION_PARAMETERS Bits is_rare(V), void vector_form(V[], int), T scalar_form(T)
#define FUNCTION is_rare, vector_form, scalar_form

/* Handles up to a vector of elements from `i` on, which may be strided or rare. */
INLINE void NAME(map_few)(const view v[], ptrdiff_t l, ptrdiff_t i, shifting shift,
                          FUNCTION_PARAMETERS)
{
    const ptrdiff_t count = at_most(v[0].length - i, WIDTH);
    V x = SPLAT(1);
    for (int e = 0; e < count; e++)
        x[e] = shift ? AT(T, v[1], l, i + e) - AT(T, v[2], l, i + e) : AT(T, v[1], l, i + e);
    const Bits rare = is_rare(x);
    V y = SELECT(rare, SPLAT(1), x);
    vector_form(&y, 1);
    for (int e = 0; e < count; e++)
        AT(T, v[0], l, i + e) = rare[e] ? scalar_form(x[e]) : y[e];
}

/* Handles `n` whole vectors from `i` on, unless one holds a rare element. */
INLINE int NAME(map_ordinary)(T *const row[], ptrdiff_t i, int n, shifting shift,
                              FUNCTION_PARAMETERS)
{
    V x[AT_ONCE];
    Bits rare = {0};
    EACH(v) {
        x[v] = ((const V *)(row[1] + i))[v];
        if (shift)
            x[v] -= shift == ONE_SHIFT ? SPLAT(*row[2]) : ((const V *)(row[2] + i))[v];
        rare |= is_rare(x[v]);
    }
    if (any_set((vec_i32)rare))
        return 0;
    vector_form(x, n);
    EACH(v) ((V *)(row[0] + i))[v] = x[v];
    return 1;
}

INLINE void NAME(map)(const tile *t, shifting shift, FUNCTION_PARAMETERS)
{
    const view v[] = {t->views[0], t->views[1], t->views[shift ? 2 : 1]};
    const ptrdiff_t length = v[0].length, upcoming = t->param ? bytes_to_next_tile(t, 1) : 0;
    const int dense = v[0].step == sizeof(T) && v[1].step == sizeof(T)
                      && (shift != EACH_SHIFT || v[2].step == sizeof(T));
    for (ptrdiff_t l = 0, lanes = t->lanes; l < lanes; l++) {
        T *const row[] = {&AT(T, v[0], l, 0), &AT(T, v[1], l, 0), &AT(T, v[2], l, 0)};
        for (ptrdiff_t i = 0; i < length; i += WIDTH) {
            for (; dense && i + AT_ONCE * WIDTH <= length; i += AT_ONCE * WIDTH) {
                if (shift)
                    prefetch(row[1] + i, upcoming, AT_ONCE * VECTOR_BYTES);
                if (!NAME(map_ordinary)(row, i, AT_ONCE, shift, FUNCTION))
                    break;
            }
            const int whole = dense && i + WIDTH <= length;
            if (i < length && !(whole && NAME(map_ordinary)(row, i, 1, shift, FUNCTION)))
                NAME(map_few)(v, l, i, shift, FUNCTION);
        }
    }
}

#define FORMS_OF(name) NAME(name##_is_rare), NAME(name##_of), LIBM(name)

static void NAME(exp)(const tile *t) { NAME(map)(t, NO_SHIFT, FORMS_OF(exp)); }
static void NAME(log)(const tile *t) { NAME(map)(t, NO_SHIFT, FORMS_OF(log)); }
static void NAME(tanh)(const tile *t) { NAME(map)(t, NO_SHIFT, FORMS_OF(tanh)); }

/* With `param`, the first operand is an array, and its next tile is fetched meanwhile. */
static void NAME(subtract_exp)(const tile *t)
{
    if (t->views[2].step == 0)
        NAME(map)(t, ONE_SHIFT, FORMS_OF(exp));
    else
        NAME(map)(t, EACH_SHIFT, FORMS_OF(exp));
}

#undef T
#undef Bits
#undef Unsigned
#undef MANTISSA_BITS
#undef SMALLEST_NORMAL
#undef LARGEST_ORDINARY_EXPONENT
#undef LN2_HIGH
#undef LN2_LOW
#undef LIBM
