/* Reduces each window of a block of pixels. Included once per float type T. */

/* A NaN wins: all ones is one. */
INLINE VEC TYPED(maximum)(VEC best, VEC value)
{
#if defined(X86)
    const vec_u32 larger = (vec_u32)TYPED(MAX)(value, best);
#else
    const vec_u32 wins = (vec_u32)(value > best);
    const vec_u32 larger = (wins & (vec_u32)value) | (~wins & (vec_u32)best);
#endif
    return (VEC)(larger | (vec_u32)(value != value));
}

/* `count` windows, side by side. */
INLINE void TYPED(reduce_some)(const Windows *w, const Reduction reduction, VEC *out,
                               const char *corners[WINDOWS_AT_ONCE], const int count)
{
    const VEC *weights = (const VEC *)w->weights;
    VEC results[WINDOWS_AT_ONCE][PIXEL_VECTORS];

    UNROLLED for (int i = 0; i < count; i++)
        UNROLLED for (int v = 0; v < PIXEL_VECTORS; v++)
            if (reduction == WEIGHTED_SUM)
                results[i][v] = weights[w->taps * PIXEL_VECTORS + v];
            else
                results[i][v] = TYPED(splat)(reduction == MAXIMUM ? -__builtin_inff() : 0);
    for (ptrdiff_t tap = 0; tap < w->taps; tap++)
        UNROLLED for (int i = 0; i < count; i++)
            UNROLLED for (int v = 0; v < PIXEL_VECTORS; v++) {
                const VEC value = ((const VEC *)(corners[i] + w->offsets[tap]))[v];
                VEC *result = &results[i][v];
                if (reduction == WEIGHTED_SUM)
                    *result = TYPED(fma)(weights[tap * PIXEL_VECTORS + v], value, *result);
                else if (reduction == AVERAGE)
                    *result += value;
                else
                    *result = TYPED(maximum)(*result, value);
            }
    UNROLLED for (int i = 0; i < count; i++)
        UNROLLED for (int v = 0; v < PIXEL_VECTORS; v++)
            *out++ = results[i][v] / (T)(reduction == AVERAGE ? w->taps : 1);
}

INLINE void TYPED(reduce_all)(const Windows w, const Reduction reduction)
{
    const char *corners[WINDOWS_AT_ONCE];
    VEC *out = (VEC *)w.out;
    Cursor cursor = {w.pixels, w.columns};
    ptrdiff_t left = w.rows * w.columns;

    for (; left >= WINDOWS_AT_ONCE; left -= WINDOWS_AT_ONCE) {
        UNROLLED for (int i = 0; i < WINDOWS_AT_ONCE; i++)
            corners[i] = next_corner(&w, &cursor);
        TYPED(reduce_some)(&w, reduction, out, corners, WINDOWS_AT_ONCE);
        out += WINDOWS_AT_ONCE * PIXEL_VECTORS;
    }
    for (; left > 0; left--, out += PIXEL_VECTORS) {
        corners[0] = next_corner(&w, &cursor);
        TYPED(reduce_some)(&w, reduction, out, corners, 1);
    }
}

/* Turns the reduction into a constant. */
static void TYPED(reduce)(const Windows *w)
{
    if (w->reduction == WEIGHTED_SUM)
        TYPED(reduce_all)(*w, WEIGHTED_SUM);
    else if (w->reduction == AVERAGE)
        TYPED(reduce_all)(*w, AVERAGE);
    else
        TYPED(reduce_all)(*w, MAXIMUM);
}
