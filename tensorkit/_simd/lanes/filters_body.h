/* Included once per element type T. Every path adds the same terms in the same order, with the
 * same multiply-add, so a result does not depend on where in a tile its lane lies. */
#define V NAME(vec)
#define WIDTH ((ptrdiff_t)(VECTOR_BYTES / sizeof(T)))

/* Adds to `count` vectors, for each j, weights[j] times the elements from x + j * step on. */
INLINE void NAME(add_weighted)(V total[], const char *x, ptrdiff_t step, view weights, int count)
{
    for (ptrdiff_t j = 0; j < weights.length; j++) {
        const V weight = NAME(splat)(AT(T, weights, 0, j));
        for (int v = 0; v < count; v++)
            total[v] = NAME(fma)(((const V *)(x + j * step))[v], weight, total[v]);
    }
}

INLINE void NAME(weigh_vectors)(T *out, const char *x, ptrdiff_t step, view weights, int count)
{
    V total[BLOCK] = {0};
    NAME(add_weighted)(total, x, step, weights, count);
    for (int v = 0; v < count; v++)
        ((V *)out)[v] = total[v];
}

/* The same for `count` contiguous elements, at least a vector of them. */
static void NAME(weigh_run)(T *out, const T *x, ptrdiff_t step, view weights, ptrdiff_t count)
{
    ptrdiff_t i = 0;
    for (; i + BLOCK * WIDTH <= count; i += BLOCK * WIDTH)
        NAME(weigh_vectors)(out + i, (const char *)(x + i), step, weights, BLOCK);
    for (; i + WIDTH < count && count >= 4 * WIDTH; i += 4 * WIDTH) {
        i = at_most(i, count - 4 * WIDTH);
        NAME(weigh_vectors)(out + i, (const char *)(x + i), step, weights, 4);
    }
    for (; i < count; i += WIDTH) {
        i = at_most(i, count - WIDTH);
        NAME(weigh_vectors)(out + i, (const char *)(x + i), step, weights, 1);
    }
}

/* Element i of every lane of `out` becomes the dot product of that lane of `x` and `weights`. */
static void NAME(weigh_across)(view out, ptrdiff_t i, view x, view weights, ptrdiff_t lanes)
{
    if (lanes >= WIDTH && out.lane == sizeof(T) && x.lane == sizeof(T) && weights.lane == 0)
        return NAME(weigh_run)(&AT(T, out, 0, i), (const T *)x.data, x.step, weights, lanes);
    for (ptrdiff_t l = 0; l < lanes; l++) {
        V total = {0};
        for (ptrdiff_t j = 0; j < weights.length; j++) {
            const V weight = NAME(splat)(AT(T, weights, l, j));
            total = NAME(fma)(NAME(splat)(AT(T, x, l, j)), weight, total);
        }
        AT(T, out, l, i) = total[0];
    }
}

static void NAME(matvec)(const tile *t)
{
    const view out = t->views[0], matrix = t->views[1], x = t->views[2];
    for (ptrdiff_t i = 0; i < out.length; i++) {
        const view row = {&AT(char, matrix, 0, i * x.length), matrix.lane, matrix.step, x.length};
        NAME(weigh_across)(out, i, x, row, t->lanes);
    }
}

static int NAME(all_finite)(view taps, ptrdiff_t lanes)
{
    int finite = 1;
    for (ptrdiff_t l = 0; l < (taps.lane ? lanes : 1); l++)
        for (ptrdiff_t j = 0; j < taps.length; j++)
            finite &= __builtin_isfinite((f64)AT(T, taps, l, j));
    return finite;
}

/* `count` results in `vectors` whose first tap lies on x[first], through copies of their inputs
 * between real zeros. Taps that meet only zeros are left out. */
INLINE void NAME(correlate_block)(T *out, const T *x, ptrdiff_t n, view taps, ptrdiff_t first,
                                  ptrdiff_t count, int vectors)
{
    T window[BUFFERED_TAPS + BLOCK * WIDTH];
    V total[BLOCK] = {0};
    const ptrdiff_t last = at_most(taps.length, n - first);
    for (ptrdiff_t j = at_least(1 - first - count, 0); j < last; j += BUFFERED_TAPS) {
        const view some = {&AT(char, taps, 0, j), 0, taps.step, at_most(last - j, BUFFERED_TAPS)};
        const ptrdiff_t start = first + j, needed = some.length + vectors * WIDTH - 1;
        const ptrdiff_t from = at_least(start, 0), to = at_most(start + needed, n);
        memset(window, 0, needed * sizeof(T));
        memcpy(window + (from - start), x + from, (to - from) * sizeof(T));
        NAME(add_weighted)(total, (const char *)window, sizeof(T), some, vectors);
    }
    for (int v = 0; v < vectors; v++)
        ((V *)window)[v] = total[v];
    memcpy(out, window, count * sizeof(T));
}

/* Results `start` to `stop` of one lane, whose taps reach past its ends. */
static void NAME(correlate_edge)(T *out, const T *x, ptrdiff_t n, view taps, ptrdiff_t padding,
                                 ptrdiff_t start, ptrdiff_t stop)
{
    for (; start < stop; start += BLOCK * WIDTH) {
        const ptrdiff_t count = at_most(stop - start, BLOCK * WIDTH), first = start - padding;
        if (count <= WIDTH)
            NAME(correlate_block)(out + start, x, n, taps, first, count, 1);
        else
            NAME(correlate_block)(out + start, x, n, taps, first, count, BLOCK);
    }
}

/* Result i is the sum of taps[j] * x[i + j - param], over the j that fall inside x. */
static void NAME(correlate)(const tile *t)
{
    const view out = t->views[0], x = t->views[1], taps = t->views[2];
    const ptrdiff_t padding = t->param;
    if (out.step == sizeof(T) && x.step == sizeof(T) && NAME(all_finite)(taps, t->lanes)) {
        const ptrdiff_t start = at_most(at_least(padding, 0), out.length);
        ptrdiff_t stop = at_most(x.length + padding - taps.length + 1, out.length);
        stop = stop - start >= WIDTH ? stop : start;
        for (ptrdiff_t l = 0; l < t->lanes; l++) {
            const view own = {&AT(char, taps, l, 0), 0, taps.step, taps.length};
            T *to = &AT(T, out, l, 0);
            const T *from = &AT(T, x, l, 0);
            NAME(correlate_edge)(to, from, x.length, own, padding, 0, start);
            if (start < stop)
                NAME(weigh_run)(to + start, from + start - padding, sizeof(T), own, stop - start);
            NAME(correlate_edge)(to, from, x.length, own, padding, stop, out.length);
        }
        return;
    }
    for (ptrdiff_t i = 0; i < out.length; i++) {
        const ptrdiff_t first = at_least(padding - i, 0);
        const ptrdiff_t count = at_most(taps.length, x.length + padding - i) - first;
        const view some = {taps.data + first * taps.step, taps.lane, taps.step, count};
        const view under = {x.data + (i + first - padding) * x.step, x.lane, x.step, count};
        NAME(weigh_across)(out, i, under, some, t->lanes);
    }
}

#undef T
