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
#define POLYNOMIAL(series, x) NAME(horner)(NAME(series), sizeof NAME(series) / sizeof(T), x)

/* Adding this rounds to a whole number, and leaves that number in the last bits. */
#define ROUNDER SPLAT((T)(3LL << (MANTISSA_BITS - 1)))

INLINE V NAME(horner)(const T *coefficients, int count, V x)
{
    V total = SPLAT(coefficients[0]);
    _Pragma("GCC unroll 16") for (int i = 1; i < count; i++)
        total = FMA(total, x, SPLAT(coefficients[i]));
    return total;
}

/* x = k ln(2) + r. Returns r, and gives k in the place of a float's exponent. */
INLINE V NAME(split_by_ln2)(V x, Bits *exponent)
{
    const V rounded = FMA(x, SPLAT((T)1.4426950408889634), ROUNDER), k = rounded - ROUNDER;
    *exponent = (Bits)rounded << MANTISSA_BITS;
    return FMA(k, SPLAT(-LN2_LOW), FMA(k, SPLAT(-LN2_HIGH), x));
}

INLINE Bits NAME(exp_is_rare)(V x)
{
    return ((Bits)x & ~SIGN) > (Bits)SPLAT(LARGEST_ORDINARY_EXPONENT);
}

INLINE V NAME(exp_of)(V x)
{
    Bits exponent;
    const V r = NAME(split_by_ln2)(x, &exponent), one = SPLAT(1);
    return (V)((Bits)FMA(FMA(POLYNOMIAL(exp_series, r), r, one), r, one) + exponent);
}

INLINE Bits NAME(log_is_rare)(V x)
{
    /* Infinity and NaN wrap round to negative. */
    const Bits one_exponent = (Bits)SPLAT(SMALLEST_NORMAL);
    return ((Bits)x + one_exponent < 2 * one_exponent) | ((Bits)x < 0);
}

INLINE V NAME(log_of)(V x)
{
    /* x = 2^k (1 + f), with 1 + f between sqrt(1/2) and sqrt(2). */
    const Bits exponent = ((Bits)x - (Bits)SPLAT((T)0.7071067811865476)) >> MANTISSA_BITS;
    const V f = (V)((Bits)x - (exponent << MANTISSA_BITS)) - 1;
    const V k = (V)((Bits)ROUNDER + exponent) - ROUNDER;
    /* log(1 + f) = 2 atanh(s), where 2s = f - s f. */
    const V s = f / (2 + f), z = s * s;
    const V small_terms = FMA(s, FMA(z, POLYNOMIAL(log_series, z), -f), k * LN2_LOW);
    return FMA(k, SPLAT(LN2_HIGH), f + small_terms);
}

INLINE Bits NAME(tanh_is_rare)(V x) { return ((Bits)x & ~SIGN) > (Bits)SPLAT(INFINITY); }

INLINE V NAME(tanh_of)(V x)
{
    /* tanh(x) = e / (e + 2), where e = exp(2x) - 1. From 20 on that rounds to 1. */
    const Bits size = (Bits)x & ~SIGN, limit = (Bits)SPLAT(20);
    const V clamped = (V)SELECT(size > limit, limit, size);
    Bits exponent;
    const V r = NAME(split_by_ln2)(clamped + clamped, &exponent);
    const V scale = (V)((Bits)SPLAT(1) + exponent);
    const V e = FMA(scale, FMA(POLYNOMIAL(exp_series, r) * r, r, r), scale - 1);
    return (V)((Bits)(e / (e + 2)) | ((Bits)x & SIGN));
}

/* Handles up to a vector of elements, which may be strided or rare. */
INLINE void NAME(map_few)(char *out, ptrdiff_t out_step, const char *in, ptrdiff_t in_step,
                          ptrdiff_t count, Bits is_rare(V), V vector_form(V), T scalar_form(T))
{
    V x = SPLAT(1);
    for (int i = 0; i < count; i++)
        x[i] = *(const T *)(in + i * in_step);
    const Bits rare = is_rare(x);
    const V y = vector_form(SELECT(rare, SPLAT(1), x));
    for (int i = 0; i < count; i++)
        *(T *)(out + i * out_step) = rare[i] ? scalar_form(x[i]) : y[i];
}

/* Four vectors at a time hide the latency of the polynomial. */
INLINE void NAME(map)(const tile *t, Bits is_rare(V), V vector_form(V), T scalar_form(T))
{
    const view out = t->views[0], in = t->views[1];
    const int dense = out.step == sizeof(T) && in.step == sizeof(T);
    for (ptrdiff_t l = 0, lanes = t->lanes; l < lanes; l++) {
        char *to = &AT(char, out, l, 0);
        const char *from = &AT(char, in, l, 0);
        for (ptrdiff_t i = 0; i < out.length; i += WIDTH) {
            for (; dense && i + 4 * WIDTH <= out.length; i += 4 * WIDTH) {
                const V *x = (const V *)((const T *)from + i);
                const V a = x[0], b = x[1], c = x[2], d = x[3];
                if (any_set((vec_i32)(is_rare(a) | is_rare(b) | is_rare(c) | is_rare(d))))
                    break;
                V *y = (V *)((T *)to + i);
                y[0] = vector_form(a), y[1] = vector_form(b);
                y[2] = vector_form(c), y[3] = vector_form(d);
            }
            const ptrdiff_t count = out.length - i < WIDTH ? out.length - i : WIDTH;
            const V *x = (const V *)(from + i * in.step);
            if (dense && count == WIDTH && !any_set((vec_i32)is_rare(*x)))
                *(V *)((T *)to + i) = vector_form(*x);
            else if (count)
                NAME(map_few)(to + i * out.step, out.step, (const char *)x, in.step, count,
                              is_rare, vector_form, scalar_form);
        }
    }
}

static void NAME(exp)(const tile *t) { NAME(map)(t, NAME(exp_is_rare), NAME(exp_of), LIBM(exp)); }
static void NAME(log)(const tile *t) { NAME(map)(t, NAME(log_is_rare), NAME(log_of), LIBM(log)); }
static void NAME(tanh)(const tile *t)
{
    NAME(map)(t, NAME(tanh_is_rare), NAME(tanh_of), LIBM(tanh));
}

#undef T
#undef Bits
#undef MANTISSA_BITS
#undef SMALLEST_NORMAL
#undef LARGEST_ORDINARY_EXPONENT
#undef LN2_HIGH
#undef LN2_LOW
#undef LIBM
