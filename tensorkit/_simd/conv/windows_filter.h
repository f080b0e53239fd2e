/* Filters a band of one plane where it lies. Included once per float type T, with INDICES as the
 * vector of integers of the same width.
 *
 * A strip is one vector of windows wide. Going down it, each row is loaded once and added to all
 * the windows that are open. */

#define LANES ((int)(VECTOR_BYTES / sizeof(T)))
#define PART_LANES ((int)(16 / sizeof(T)))

/* The lanes at `indices`, which are constants, of `low` followed by `high`. */
INLINE VEC TYPED(shuffle)(VEC low, VEC high, INDICES indices)
{
#if defined(__clang__)
    VEC taken;
    UNROLLED for (int i = 0; i < LANES; i++)
        taken[i] = (indices[i] < LANES ? low : high)[indices[i] % LANES];
    return taken;
#else
    return __builtin_shuffle(low, high, indices);
#endif
}

/* Where lane `i` comes from when every other lane of two vectors is taken. Shuffles are cheapest
 * within parts of 16 bytes, so each part takes half from one vector and half from the other. */
INLINE int TYPED(even_lane)(const int i)
{
    const int place = i % PART_LANES;
    return (2 * place < PART_LANES ? 0 : LANES) + i - place + 2 * place % PART_LANES;
}

INLINE VEC TYPED(alternate_lanes)(VEC low, VEC high, const int first)
{
    INDICES from = {0};
    UNROLLED for (int i = 0; i < LANES; i++)
        from[i] = TYPED(even_lane)(i) + first;
    return TYPED(shuffle)(low, high, from);
}

/* Puts the lanes that `alternate_lanes` took in order. */
INLINE VEC TYPED(in_order)(VEC mixed)
{
    INDICES from = {0};
    UNROLLED for (int i = 0; i < LANES; i++)
        from[TYPED(even_lane)(i) / 2] = i;
    return TYPED(shuffle)(mixed, mixed, from);
}

/* The vector that starts `at` pixels into the strip's `row`. */
INLINE VEC TYPED(load_pixels)(const Filter *f, const Strip strip, const T *row, const int at)
{
    const vec_i32 inside = words_within((strip.left + at) * sizeof(T), f->width * sizeof(T));
    return strip.padded ? (VEC)load_where((const char *)(row + at), inside) : *(VEC *)(row + at);
}

/* Adds row `y` of the plane, which is row `tap` of the first open window. */
INLINE void TYPED(add_row)(const Filter *f, const Strip strip, VEC sums[], const VEC weights[],
                           ptrdiff_t y, const int tap)
{
    static const T zeros[2 * LANES + FILTER_TAPS];
    const int inside = (size_t)y < (size_t)f->height;
    const T *row = inside ? (const T *)(f->pixels + y * f->row_stride) + strip.left : zeros;
    UNROLLED for (int j = 0; j < FILTER_TAPS; j++) {
        const int phase = j % strip.stride;
        VEC pixels = TYPED(load_pixels)(f, strip, row, j - phase);
        if (strip.stride == 2) {
            const VEC high = TYPED(load_pixels)(f, strip, row, j - phase + LANES);
            pixels = TYPED(alternate_lanes)(pixels, high, phase);
        }
        UNROLLED for (int k = 0; k < FILTER_TAPS; k++)
            if (k * strip.stride <= tap)
                sums[k] = TYPED(fma)(weights[(tap - k * strip.stride) * FILTER_TAPS + j], pixels,
                                     sums[k]);
    }
}

INLINE void TYPED(filter_strip)(const Filter *f, const Strip strip, const VEC weights[], char *out,
                                Lookahead *ahead)
{
    const VEC bias = TYPED(splat)(f->bias ? *(const T *)f->bias : 0);
    const int overlap = FILTER_TAPS - strip.stride, last = (FILTER_TAPS - 1) / strip.stride;
    VEC sums[FILTER_TAPS];
    ptrdiff_t y = f->top;
    UNROLLED for (int k = 0; k <= last; k++)
        sums[k] = bias;
    UNROLLED for (int tap = 0; tap < overlap; tap++)
        TYPED(add_row)(f, strip, sums, weights, y++, tap);
    for (ptrdiff_t left = f->rows; left > 0; left--, out += f->out_stride) {
        look_ahead(ahead, strip.stride);
        UNROLLED for (int tap = overlap; tap < FILTER_TAPS; tap++)
            TYPED(add_row)(f, strip, sums, weights, y++, tap);
        *(VEC *)out = strip.stride == 2 ? TYPED(in_order)(sums[0]) : sums[0];
        UNROLLED for (int k = 0; k <= last; k++)
            sums[k] = k < last ? sums[k + 1] : bias;
    }
}

/* The last strip overlaps the one before. */
INLINE void TYPED(filter_strips)(const Filter f, const int stride)
{
    Lookahead ahead = past_band(&f);
    VEC weights[FILTER_TAPS * FILTER_TAPS];
    UNROLLED for (int i = 0; i < FILTER_TAPS * FILTER_TAPS; i++)
        weights[i] = TYPED(splat)(((const T *)f.weights)[i]);
    for (ptrdiff_t next = 0; next < f.columns; next += LANES) {
        const ptrdiff_t column = next + LANES < f.columns ? next : f.columns - LANES;
        const ptrdiff_t left = f.left + column * stride;
        char *out = f.out + column * sizeof(T);
        if (left < 0 || left + LANES * stride + FILTER_TAPS - 1 > f.width)
            TYPED(filter_strip)(&f, (Strip){stride, 1, left}, weights, out, &ahead);
        else
            TYPED(filter_strip)(&f, (Strip){stride, 0, left}, weights, out, &ahead);
    }
}

/* Turns the stride into a constant. */
static void TYPED(filter)(const Filter *f)
{
    if (f->stride == 1)
        TYPED(filter_strips)(*f, 1);
    else
        TYPED(filter_strips)(*f, 2);
}

#undef LANES
#undef PART_LANES
