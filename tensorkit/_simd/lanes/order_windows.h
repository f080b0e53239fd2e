/* The middles of sliding windows, for order_body.h. A vector of lanes keeps its windows in order.
 *
 * A result has one element for each window, or two if the width, which is `param`, is even. */

/* Takes `old` out of each sorted column and puts `new` in, without a branch. */
INLINE void NAME(replace_in_order)(ROW *rows, ptrdiff_t width, ROW old, ROW new)
{
    ROW before = (ROW){0} + ~KEY_MAX;
    rows[width] = (ROW){0} + KEY_MAX;
    _Pragma("GCC unroll 2") for (ptrdiff_t i = 0; i < width; i++) {
        const ROW kept = SELECT(rows[i] < old, rows[i], rows[i + 1]);
        rows[i] = PASTE(larger, KEY)(before, PASTE(smaller, KEY)(kept, new));
        before = kept;
    }
}

INLINE ROW NAME(keys_at)(view x, ptrdiff_t first, ptrdiff_t lanes, ptrdiff_t i)
{
    ROW spare;
    return TO_KEY(*(const ROW *)find_row(&spare, x, first, lanes, i, sizeof(T), VECTOR_BYTES));
}

static void NAME(window_middles)(const tile *t)
{
    const view out = t->views[0], x = t->views[1];
    const ptrdiff_t width = at_least(at_most(t->param, at_most(x.length, LONGEST_NETWORK)), 1);
    const ptrdiff_t middles = 2 - width % 2;
    const ptrdiff_t count = at_most(x.length - width + 1, out.length / middles);
    _Alignas(VECTOR_BYTES) ROW rows[NETWORK_ROWS];
    for (ptrdiff_t first = 0; first < t->lanes; first += WIDTH) {
        const ptrdiff_t lanes = at_most(t->lanes - first, WIDTH);
        for (ptrdiff_t i = 0; i < width; i++)
            rows[i] = NAME(keys_at)(x, first, lanes, i);
        PASTE(sort_columns, KEY)(rows, width);
        for (ptrdiff_t i = 0; i < count; i++) {
            if (i)
                NAME(replace_in_order)(rows, width, NAME(keys_at)(x, first, lanes, i - 1),
                                       NAME(keys_at)(x, first, lanes, i + width - 1));
            for (ptrdiff_t m = 0; m < middles; m++) {
                ROW key = rows[(width - 1) / 2 + m];
#if defined(INFINITE_BITS)
                const ROW last = rows[width - 1]; /* A NaN, if the window has one. */
                key = SELECT(last > TO_KEY((KEY)INFINITE_BITS), last, key);
#endif
                store_row((vec_i64)FROM_KEY(key), out, first, lanes, i * middles + m, sizeof(T));
            }
        }
    }
}
