/* x to a constant power y, for special_body.h. It is within 3 ulp for |y| up to 32.
 *
 * The exponential magnifies the error of y log(x), so that is carried as a high part, whose
 * products are exact since it has half of the digits, and a low one. */

INLINE V NAME(high_half)(V x) { return (V)((Bits)x & -(1 << (MANTISSA_BITS + 2) / 2)); }

/* Of a positive, normal x. Leaves the high part in x. */
INLINE void NAME(log_in_halves)(V x[], V low[], int n)
{
    V f[BLOCK_VECTORS], k[BLOCK_VECTORS], s[BLOCK_VECTORS], z[BLOCK_VECTORS];
    EACH(v) {
        k[v] = NAME(split_off_twos)(x[v], &f[v]);
        s[v] = f[v] / (2 + f[v]), z[v] = s[v] * s[v];
    }
    POLYNOMIAL(low, log_series, z);
    EACH(v) {
        /* What the high half of s leaves of the quotient. 2 / (2 + f) is 1 - s. */
        const V s_high = NAME(high_half)(s[v]), f_high = NAME(high_half)(f[v]);
        const V rest = FMA(-s_high, f[v] - f_high, FMA(-s_high, f_high, f[v] - 2 * s_high));
        const V small = FMA(low[v], s[v] * z[v], FMA(rest, 1 - s[v], k[v] * LN2_LOW));
        x[v] = NAME(high_half)(k[v] * LN2_HIGH + 2 * s_high);
        low[v] = ((k[v] * LN2_HIGH - x[v]) + 2 * s_high) + small;
    }
}

INLINE void NAME(common_power)(V x[], Bits rare[], int n, T y)
{
    const V exponent = SPLAT(y), y_high = NAME(high_half)(exponent), rounded = exponent + ROUNDER;
    const Bits is_whole = rounded - ROUNDER == exponent;
    const Bits kept_sign = ((Bits)rounded << (8 * sizeof(T) - 1)) & is_whole; /* If y is odd. */
    V t[BLOCK_VECTORS], low[BLOCK_VECTORS];
    Bits twos[BLOCK_VECTORS];
    EACH(v) {
        const Bits size = (Bits)x[v] & ~(SIGN & is_whole);
        rare[v] = (size < BITS_OF(SMALLEST_NORMAL)) | (size >= BITS_OF(INFINITY));
        t[v] = (V)SELECT(rare[v], BITS_OF(1), size);
    }
    NAME(log_in_halves)(t, low, n);
    EACH(v) {
        low[v] = FMA(exponent, low[v], (exponent - y_high) * t[v]), t[v] *= y_high;
        const Bits is_extreme = SIZE(t[v] + low[v]) > BITS_OF(LARGEST_ORDINARY_EXPONENT);
        t[v] = UNLESS(is_extreme, t[v]), low[v] = UNLESS(is_extreme, low[v]);
        rare[v] |= is_extreme;
    }
    NAME(exp_in_parts)(t, low, twos, n);
    EACH(v) {
        const Bits gives_zero = (SIZE(x[v]) == 0) & (exponent > 0);
        x[v] = (V)((((Bits)t[v] + twos[v]) & ~gives_zero) | ((Bits)x[v] & kept_sign));
        rare[v] &= ~gives_zero;
    }
}

static __attribute__((noinline, cold)) V NAME(mended_power)(V result, V given, Bits rare, T y)
{
    for (int e = 0; e < WIDTH; e++)
        if (rare[e])
            result[e] = (T)pow(given[e], y);
    return result;
}

INLINE void NAME(power_of)(V x[], int n, T y)
{
    V given[BLOCK_VECTORS];
    Bits rare[BLOCK_VECTORS], any = {0};
    EACH(v) given[v] = x[v];
    NAME(common_power)(x, rare, n, y);
    EACH(v) any |= rare[v];
    if (__builtin_expect(any_set((vec_i32)any), 0))
        EACH(v) x[v] = NAME(mended_power)(x[v], given[v], rare[v], y);
}

/* `param` has the bits of y as a float64. The steps of a whole block would not fit in registers. */
INLINE void NAME(power_with)(V x[], int n, ptrdiff_t param)
{
    f64 y;
    memcpy(&y, &param, sizeof y);
    for (int first = 0; first < n; first += AT_ONCE)
        NAME(power_of)(x + first, at_most(n, AT_ONCE), (T)y);
}
