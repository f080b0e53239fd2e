/* Reductions and scans of type T with one lane per vector element. They take any strides.
 *
 * A row is the same element of every lane. Rows are taken a few at a time: enough to keep the
 * running values in registers, and few enough for the prefetcher to follow them all. */

#define ROWS_AT_ONCE 8

/* Term i of lane l, and below of a vector of lanes from l on. */
INLINE T NAME(term)(view x, view y, ptrdiff_t l, ptrdiff_t i, operation op, terms kind)
{
    const T a = AT(T, x, l, i);
    if (kind == NUMBERS && IS_NAN(a))
        return (T)NEUTRAL(op);
    return HAS_Y(kind) ? WITH_Y(kind, a, AT(T, y, l, i)) : a;
}

INLINE V NAME(terms)(view x, view y, ptrdiff_t l, ptrdiff_t i, operation op, terms kind)
{
    const V a = *(const V *)&AT(T, x, l, i);
#if IS_FLOAT
    if (kind == NUMBERS)
        return SELECT(a == a, a, (T)NEUTRAL(op) - (V){0});
#endif
    if (!HAS_Y(kind))
        return a;
    if (y.lane == 0)
        return WITH_Y(kind, a, AT(T, y, 0, i));
    return WITH_Y(kind, a, *(const V *)&AT(T, y, l, i));
}

INLINE void NAME(fold_vectors)(T *acc, view x, view y, ptrdiff_t l, int count, operation op,
                               terms kind, int resume)
{
    V total[4];
    for (int v = 0; v < count; v++)
        total[v] = resume ? ((V *)(acc + l))[v] : NAME(terms)(x, y, l + v * WIDTH, 0, op, kind);
    for (ptrdiff_t i = !resume; i < x.length; i++)
        for (int v = 0; v < count; v++) {
            const V next = NAME(terms)(x, y, l + v * WIDTH, i, op, kind);
            total[v] = NAME(combine_vectors)(op, total[v], next);
        }
    for (int v = 0; v < count; v++)
        ((V *)(acc + l))[v] = total[v];
}

INLINE void NAME(fold_scalars)(T *acc, view x, view y, ptrdiff_t l, int count, operation op,
                               terms kind, int resume)
{
    T total[2 * SIDE_BY_SIDE];
    for (int s = 0; s < count; s++)
        total[s] = resume ? acc[l + s] : NAME(term)(x, y, l + s, 0, op, kind);
    for (ptrdiff_t i = !resume; i < x.length; i++)
        for (int s = 0; s < count; s++)
            total[s] = NAME(combine)(op, total[s], NAME(term)(x, y, l + s, i, op, kind));
    for (int s = 0; s < count; s++)
        acc[l + s] = total[s];
}

INLINE int NAME(is_dense_across)(view x, view y)
{
    return x.lane == sizeof(T) && (y.lane == sizeof(T) || y.lane == 0);
}

/* Folds each lane's terms into `acc` in order, going on from what is there if `resume`. */
INLINE void NAME(fold_across)(T *acc, view x, view y, ptrdiff_t lanes, operation op, terms kind,
                              int resume)
{
    const int dense = NAME(is_dense_across)(x, y);
    const int interleaved = x.lane < x.step;
    const ptrdiff_t group = interleaved ? (lanes > 4 * WIDTH ? 1 : 8) * ROWS_AT_ONCE : x.length;
    if (dense)
        x.lane = sizeof(T);
    for (ptrdiff_t start = 0; start < x.length; start += group, resume = 1) {
        const view a = section_of(x, start, 1, at_most(group, x.length - start));
        const view b = section_of(y, start, 1, a.length);
        ptrdiff_t l = 0;
        for (; dense && l + 4 * WIDTH <= lanes; l += 4 * WIDTH)
            NAME(fold_vectors)(acc, a, b, l, 4, op, kind, resume);
        for (; dense && l + WIDTH <= lanes; l += WIDTH)
            NAME(fold_vectors)(acc, a, b, l, 1, op, kind, resume);
        for (; op == MULTIPLY && l + 2 * SIDE_BY_SIDE <= lanes; l += 2 * SIDE_BY_SIDE) {
            prefetch_later_lanes(a, l), prefetch_later_lanes(a, l + SIDE_BY_SIDE);
            NAME(fold_scalars)(acc, a, b, l, 2 * SIDE_BY_SIDE, op, kind, resume);
        }
        for (; l + SIDE_BY_SIDE <= lanes; l += SIDE_BY_SIDE)
            NAME(fold_scalars)(acc, a, b, l, SIDE_BY_SIDE, op, kind, resume);
        for (; l < lanes; l++)
            NAME(fold_scalars)(acc, a, b, l, 1, op, kind, resume);
    }
}

/* Whether each row follows straight on from the one before, so that several can pass for one. */
INLINE int NAME(rows_touch)(view x, ptrdiff_t lanes)
{
    return x.lane == sizeof(T) && x.step == lanes * x.lane;
}

/* A leaf whose accumulators stay in registers, for one vector of lanes after another. */
INLINE void NAME(add_leaf_by_columns)(T *restrict total, view x, view y, ptrdiff_t lanes,
                                      terms kind)
{
    for (ptrdiff_t next = 0; next < lanes; next += WIDTH) {
        const ptrdiff_t l = at_most(next, lanes - WIDTH);
        V r[8];
        for (int j = 0; j < 8; j++)
            r[j] = NAME(terms)(x, y, l, j, ADD, kind);
        ptrdiff_t i = 8;
        for (; i + 8 <= x.length; i += 8)
            for (int j = 0; j < 8; j++)
                r[j] += NAME(terms)(x, y, l, i + j, ADD, kind);
        V sum = ((r[0] + r[1]) + (r[2] + r[3])) + ((r[4] + r[5]) + (r[6] + r[7]));
        for (; i < x.length; i++)
            sum += NAME(terms)(x, y, l, i, ADD, kind);
        *(V *)(total + l) = sum;
    }
}

/* A leaf that follows memory. Eight rows that touch are one row of all eight accumulators. */
INLINE void NAME(add_leaf_by_rows)(T *restrict total, view x, view y, ptrdiff_t lanes, terms kind)
{
    T accumulators[8 * STRIP], centres[8 * WIDTH];
    const ptrdiff_t rounds = x.length / 8;
    view eights = y;
    int together = NAME(rows_touch)(x, lanes);
    if (kind == DISTANCES && together && y.step == 0 && lanes < WIDTH) {
        for (int j = 0; j < 8; j++)
            for (ptrdiff_t l = 0; l < lanes; l++)
                centres[j * lanes + l] = AT(T, y, l, 0);
        eights = (view){(char *)centres, sizeof(T), 0, 1};
    } else {
        together &= NAME(rows_touch)(y, lanes);
    }
    if (rounds) {
        for (int j = 0; j < (together ? 1 : 8); j++)
            NAME(fold_across)(accumulators + j * lanes, section_of(x, j, 8, rounds),
                              section_of(eights, j, 8, rounds), together ? 8 * lanes : lanes, ADD,
                              kind, 0);
        const T *r = accumulators;
        for (ptrdiff_t l = 0; l < lanes; l++, r++)
            total[l] = ((r[0] + r[lanes]) + (r[2 * lanes] + r[3 * lanes]))
                       + ((r[4 * lanes] + r[5 * lanes]) + (r[6 * lanes] + r[7 * lanes]));
    }
    if (x.length % 8)
        NAME(fold_across)(total, section_of(x, 8 * rounds, 1, x.length % 8),
                          section_of(y, 8 * rounds, 1, x.length % 8), lanes, ADD, kind,
                          rounds > 0);
}

/* Columns suit a leaf of few rows or of short ones, which the cache holds while they are walked. */
INLINE void NAME(add_leaf_across)(T *total, view x, view y, ptrdiff_t lanes, terms kind)
{
    const int is_small = x.length < 2 * ROWS_AT_ONCE || (size_t)x.step <= 256;
    if (!(is_small && x.length >= 8 && lanes >= WIDTH && NAME(is_dense_across)(x, y)))
        NAME(add_leaf_by_rows)(total, x, y, lanes, kind);
    else if (HAS_Y(kind) && y.lane == 0)
        NAME(add_leaf_by_columns)(total, (view){x.data, sizeof(T), x.step, x.length},
                                  (view){y.data, 0, y.step, y.length}, lanes, kind);
    else
        NAME(add_leaf_by_columns)(total, (view){x.data, sizeof(T), x.step, x.length},
                                  (view){y.data, sizeof(T), y.step, y.length}, lanes, kind);
}

typedef void NAME(leaf)(T *, const view *, const view *, ptrdiff_t, ptrdiff_t, ptrdiff_t);

#define LEAF_ACROSS(name, kind)                                                           \
    KERNEL_FUNCTION NAME(name)(T *total, const view *x, const view *y, ptrdiff_t start,   \
                               ptrdiff_t length, ptrdiff_t lanes)                         \
    {                                                                                     \
        NAME(add_leaf_across)(total, section_of(*x, start, 1, length),                    \
                              section_of(HAS_Y(kind) ? *y : *x, start, 1, length), lanes, \
                              kind);                                                      \
    }
LEAF_ACROSS(elements_across, ELEMENTS)
LEAF_ACROSS(numbers_across, NUMBERS)
LEAF_ACROSS(products_across, PRODUCTS)
LEAF_ACROSS(distances_across, DISTANCES)

/* NumPy's pairwise order: halves, cut at a multiple of eight, down to leaves. */
KERNEL_FUNCTION NAME(add_pairwise)(T *restrict total, const view *x, const view *y,
                                   ptrdiff_t start, ptrdiff_t length, ptrdiff_t lanes,
                                   NAME(leaf) *leaf)
{
    if (length <= LEAF)
        return leaf(total, x, y, start, length, lanes);
    const ptrdiff_t half = length / 16 * 8;
    T right[lanes];
    NAME(add_pairwise)(total, x, y, start, half, lanes, leaf);
    NAME(add_pairwise)(right, x, y, start + half, length - half, lanes, leaf);
    for (ptrdiff_t l = 0; l < lanes; l++)
        total[l] += right[l];
}

INLINE void NAME(sum_across)(T *total, view x, view y, ptrdiff_t lanes, terms kind)
{
    NAME(leaf) *const leaves[] = {
        NAME(elements_across), NAME(numbers_across), NAME(products_across),
        NAME(distances_across), NAME(distances_across),
    };
    const int swap = x.lane == 0; /* Only the second operand may be shared by all lanes. */
    NAME(add_pairwise)(total, swap ? &y : &x, swap ? &x : &y, 0, x.length, lanes, leaves[kind]);
}

/* How many rows to take for one, where order does not matter: enough to fill the vectors. */
INLINE ptrdiff_t NAME(rows_as_one)(view x, ptrdiff_t lanes)
{
    const ptrdiff_t rows = 4 * WIDTH;
    return NAME(rows_touch)(x, lanes) && rows * lanes <= STRIP && x.length >= 4 * rows ? rows : 1;
}

INLINE void NAME(extremes_across)(T *out, view x, ptrdiff_t lanes, operation op, terms kind)
{
    const ptrdiff_t rows = NAME(rows_as_one)(x, lanes), whole = x.length / rows;
    T wide[STRIP];
    const view parts[] = {
        section_of(x, 0, rows, whole),
        {(char *)wide, sizeof(T), lanes * sizeof(T), rows},
        section_of(x, whole * rows, 1, x.length % rows),
    };
    for (int p = 0; p < (rows > 1 ? 3 : 1); p++)
        NAME(fold_across)(p || rows == 1 ? out : wide, parts[p], parts[p], p ? lanes : rows * lanes,
                          op, kind, p == 2);
}

/* The first NaN beats everything, and otherwise the first extreme. */
INLINE int NAME(beats)(operation op, T candidate, T best)
{
    return !(op == MINIMUM ? candidate >= best : candidate <= best) & !IS_NAN(best);
}

INLINE void NAME(find_across)(i32 *restrict positions, view x, ptrdiff_t lanes, operation op)
{
    const ptrdiff_t rows = NAME(rows_as_one)(x, lanes), width = rows * lanes;
    T best[STRIP];
    for (ptrdiff_t l = 0; l < width; l++)
        best[l] = AT(T, x, l, 0), positions[l] = 0;
    for (ptrdiff_t next = rows; next < x.length; next += rows) {
        const i32 i = (i32)at_most(next, x.length - rows);
        const T *row = &AT(T, x, 0, i);
        if (x.lane == sizeof(T))
            for (ptrdiff_t l = 0; l < width; l++) {
                const i32 wins = -NAME(beats)(op, row[l], best[l]);
                positions[l] = (wins & i) | (~wins & positions[l]);
                best[l] = NAME(combine)(op, best[l], row[l]);
            }
        else
            for (ptrdiff_t l = 0; l < width; l++)
                if (NAME(beats)(op, AT(T, x, l, i), best[l]))
                    best[l] = AT(T, x, l, i), positions[l] = i;
    }
    for (ptrdiff_t r = 1; r < rows; r++)
        for (ptrdiff_t l = 0; l < lanes; l++) {
            const T candidate = best[r * lanes + l];
            const i32 position = positions[r * lanes + l] + (i32)r;
            if (position < positions[l] ? !NAME(beats)(op, best[l], candidate)
                                        : NAME(beats)(op, candidate, best[l]))
                best[l] = candidate, positions[l] = position;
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

/* If it `resumes`, each lane goes on from its element of a second operand. */
INLINE void NAME(scan)(const tile *t, operation op, int resumes)
{
    const view out = t->views[0], x = t->views[1];
    const ptrdiff_t lanes = t->lanes;
    const int dense = out.lane == sizeof(T) && x.lane == sizeof(T);
    const ptrdiff_t group = dense && lanes > 1 ? ROWS_AT_ONCE : x.length;
    for (ptrdiff_t l = 0; l < lanes; l++)
        AT(T, out, l, 0) = AT(T, x, l, 0);
    for (ptrdiff_t l = 0; resumes && l < lanes; l++)
        AT(T, out, l, 0) = NAME(combine)(op, AT(T, t->views[2], l, 0), AT(T, out, l, 0));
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
        for (; l + SIDE_BY_SIDE <= lanes; l += SIDE_BY_SIDE) {
            prefetch_later_lanes(x, l), prefetch_later_lanes(out, l);
            NAME(scan_scalars)(out, x, l, SIDE_BY_SIDE, start, stop, op);
        }
        for (; l < lanes; l++)
            NAME(scan_scalars)(out, x, l, 1, start, stop, op);
    }
}
