/* Reductions and scans of type T with one lane per vector element. They take any strides.
 *
 * A row is the same element of every lane. Rows are taken a few at a time: enough to keep the
 * running values in registers, and few enough for the prefetcher to follow them all. */

#define ROWS_AT_ONCE 8

/* Element i of the lanes from l on: of x, or with `products` of x times y. */
INLINE T NAME(term)(view x, view y, ptrdiff_t l, ptrdiff_t i, int products)
{
    return products ? AT(T, x, l, i) * AT(T, y, l, i) : AT(T, x, l, i);
}

INLINE V NAME(terms)(view x, view y, ptrdiff_t l, ptrdiff_t i, int products)
{
    const V a = *(const V *)&AT(T, x, l, i);
    if (!products)
        return a;
    if (y.lane == 0)
        return a * AT(T, y, 0, i);
    return a * *(const V *)&AT(T, y, l, i);
}

INLINE void NAME(fold_vectors)(T *acc, view x, view y, ptrdiff_t l, int count, operation op,
                               int products, int resume)
{
    V total[4];
    for (int v = 0; v < count; v++)
        total[v] = resume ? ((V *)(acc + l))[v] : NAME(terms)(x, y, l + v * WIDTH, 0, products);
    for (ptrdiff_t i = !resume; i < x.length; i++)
        for (int v = 0; v < count; v++) {
            const V next = NAME(terms)(x, y, l + v * WIDTH, i, products);
            total[v] = NAME(combine_vectors)(op, total[v], next);
        }
    for (int v = 0; v < count; v++)
        ((V *)(acc + l))[v] = total[v];
}

INLINE void NAME(fold_scalars)(T *acc, view x, view y, ptrdiff_t l, int count, operation op,
                               int products, int resume)
{
    T total[SIDE_BY_SIDE];
    for (int s = 0; s < count; s++)
        total[s] = resume ? acc[l + s] : NAME(term)(x, y, l + s, 0, products);
    for (ptrdiff_t i = !resume; i < x.length; i++)
        for (int s = 0; s < count; s++)
            total[s] = NAME(combine)(op, total[s], NAME(term)(x, y, l + s, i, products));
    for (int s = 0; s < count; s++)
        acc[l + s] = total[s];
}

/* Folds each lane's terms into `acc` in order, going on from what is there if `resume`. */
INLINE void NAME(fold_across)(T *acc, view x, view y, ptrdiff_t lanes, operation op, int products,
                              int resume)
{
    const int dense = x.lane == sizeof(T) && (y.lane == sizeof(T) || y.lane == 0);
    const int interleaved = x.lane < x.step;
    const ptrdiff_t group = interleaved ? (lanes > 4 * WIDTH ? 1 : 8) * ROWS_AT_ONCE : x.length;
    if (dense)
        x.lane = sizeof(T);
    for (ptrdiff_t start = 0; start < x.length; start += group, resume = 1) {
        const view a = section_of(x, start, 1, at_most(group, x.length - start));
        const view b = section_of(y, start, 1, a.length);
        ptrdiff_t l = 0;
        for (; dense && l + 4 * WIDTH <= lanes; l += 4 * WIDTH)
            NAME(fold_vectors)(acc, a, b, l, 4, op, products, resume);
        for (; dense && l + WIDTH <= lanes; l += WIDTH)
            NAME(fold_vectors)(acc, a, b, l, 1, op, products, resume);
        for (; l + SIDE_BY_SIDE <= lanes; l += SIDE_BY_SIDE)
            NAME(fold_scalars)(acc, a, b, l, SIDE_BY_SIDE, op, products, resume);
        for (; l < lanes; l++)
            NAME(fold_scalars)(acc, a, b, l, 1, op, products, resume);
    }
}

INLINE void NAME(add_leaf_across)(T *restrict total, view x, view y, ptrdiff_t lanes, int products)
{
    const ptrdiff_t rounds = x.length / 8;
    T r[8][STRIP];
    /* The eight accumulators take a pass each, and the remainder is added in order. */
    for (int pass = rounds ? 0 : 8; pass <= 8; pass++) {
        if (pass == 8 && rounds)
            for (ptrdiff_t l = 0; l < lanes; l++)
                total[l] = ((r[0][l] + r[1][l]) + (r[2][l] + r[3][l]))
                           + ((r[4][l] + r[5][l]) + (r[6][l] + r[7][l]));
        const ptrdiff_t start = pass < 8 ? pass : 8 * rounds, stride = pass < 8 ? 8 : 1;
        const ptrdiff_t count = pass < 8 ? rounds : x.length % 8;
        NAME(fold_across)(pass < 8 ? r[pass] : total, section_of(x, start, stride, count),
                          section_of(y, start, stride, count), lanes, ADD, products,
                          pass == 8 && rounds);
    }
}

static __attribute__((noinline, unused)) void NAME(sum_leaf_across)(T *total, view x, view y,
                                                                    ptrdiff_t lanes)
{
    NAME(add_leaf_across)(total, x, x, lanes, 0);
}

static __attribute__((noinline, unused)) void NAME(dot_leaf_across)(T *total, view x, view y,
                                                                    ptrdiff_t lanes)
{
    NAME(add_leaf_across)(total, x, y, lanes, 1);
}

/* NumPy's pairwise order: halves, cut at a multiple of eight, down to leaves. */
static __attribute__((unused)) void NAME(add_pairwise)(T *restrict total, view x, view y,
                                                       ptrdiff_t lanes,
                                                       void leaf(T *, view, view, ptrdiff_t))
{
    if (x.length <= LEAF)
        return leaf(total, x, y, lanes);
    const ptrdiff_t half = x.length / 16 * 8, rest = x.length - half;
    T right[lanes];
    NAME(add_pairwise)(total, section_of(x, 0, 1, half), section_of(y, 0, 1, half), lanes, leaf);
    NAME(add_pairwise)(right, section_of(x, half, 1, rest), section_of(y, half, 1, rest), lanes,
                       leaf);
    for (ptrdiff_t l = 0; l < lanes; l++)
        total[l] += right[l];
}

static inline void NAME(sum_across)(T *total, view x, view y, ptrdiff_t lanes)
{
    NAME(add_pairwise)(total, x, y, lanes, NAME(sum_leaf_across));
}

static inline void NAME(dot_across)(T *total, view x, view y, ptrdiff_t lanes)
{
    const int swap = x.lane == 0; /* Only the second factor may be shared by all lanes. */
    NAME(add_pairwise)(total, swap ? y : x, swap ? x : y, lanes, NAME(dot_leaf_across));
}

/* The first NaN beats everything, and otherwise the first extreme. */
INLINE int NAME(beats)(operation op, T candidate, T best)
{
    return !(op == MINIMUM ? candidate >= best : candidate <= best) & !IS_NAN(best);
}

INLINE void NAME(find_across)(i32 *restrict positions, view x, ptrdiff_t lanes, operation op)
{
    T best[STRIP];
    for (ptrdiff_t l = 0; l < lanes; l++)
        best[l] = AT(T, x, l, 0), positions[l] = 0;
    for (i32 i = 1; i < x.length; i++) {
        const T *row = &AT(T, x, 0, i);
        if (x.lane == sizeof(T))
            for (ptrdiff_t l = 0; l < lanes; l++) {
                const i32 wins = -NAME(beats)(op, row[l], best[l]);
                positions[l] = (wins & i) | (~wins & positions[l]);
                best[l] = NAME(combine)(op, best[l], row[l]);
            }
        else
            for (ptrdiff_t l = 0; l < lanes; l++)
                if (NAME(beats)(op, AT(T, x, l, i), best[l]))
                    best[l] = AT(T, x, l, i), positions[l] = i;
    }
}

INLINE void NAME(scan_scalars)(view out, view x, ptrdiff_t l, int count, ptrdiff_t start,
                               ptrdiff_t stop, operation op)
{
    T running[SIDE_BY_SIDE];
    for (int s = 0; s < count; s++)
        running[s] = AT(T, out, l + s, start - 1);
    for (ptrdiff_t i = start; i < stop; i++)
        for (int s = 0; s < count; s++)
            AT(T, out, l + s, i) = running[s] = NAME(combine)(op, running[s], AT(T, x, l + s, i));
}

INLINE void NAME(scan)(const tile *t, operation op)
{
    const view out = t->views[0], x = t->views[1];
    const ptrdiff_t lanes = t->lanes;
    const int dense = out.lane == sizeof(T) && x.lane == sizeof(T);
    const ptrdiff_t group = dense && lanes > 1 ? ROWS_AT_ONCE : x.length;
    for (ptrdiff_t l = 0; l < lanes; l++)
        AT(T, out, l, 0) = AT(T, x, l, 0);
    for (ptrdiff_t start = 1; start < x.length; start += group) {
        const ptrdiff_t stop = at_most(start + group, x.length);
        ptrdiff_t l = 0;
        for (; dense && l + WIDTH <= lanes; l += WIDTH) {
            V running = *(V *)&AT(T, out, l, start - 1);
            for (ptrdiff_t i = start; i < stop; i++) {
                running = NAME(combine_vectors)(op, running, *(const V *)&AT(T, x, l, i));
                *(V *)&AT(T, out, l, i) = running;
            }
        }
        for (; l + SIDE_BY_SIDE <= lanes; l += SIDE_BY_SIDE)
            NAME(scan_scalars)(out, x, l, SIDE_BY_SIDE, start, stop, op);
        for (; l < lanes; l++)
            NAME(scan_scalars)(out, x, l, 1, start, stop, op);
    }
}
