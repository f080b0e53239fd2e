/* A bitonic network that sorts each column of `n` rows of KEY, eight rows at a time in registers.
 *
 * Every exchange leaves the larger key in the later row. So rows past the end can all stand for
 * one row of the largest key, and `n` need not be a power of two. */

#define ROW PASTE(vec, KEY)
#define OF_KEY(name) PASTE(name, KEY)

INLINE void OF_KEY(exchange)(ROW *v, int i, int j)
{
    const ROW a = v[i], b = v[j];
    v[i] = OF_KEY(smaller)(a, b);
    v[j] = OF_KEY(larger)(a, b);
}

INLINE void OF_KEY(sort_eight)(ROW *rows)
{
    static const char pairs[19][2] = {
        {0, 2}, {1, 3}, {4, 6}, {5, 7}, {0, 4}, {1, 5}, {2, 6}, {3, 7}, {0, 1}, {2, 3},
        {4, 5}, {6, 7}, {2, 4}, {3, 5}, {1, 4}, {3, 6}, {1, 2}, {3, 4}, {5, 6},
    };
    ROW v[8];
    UNROLLED for (int i = 0; i < 8; i++)
        v[i] = rows[i];
    UNROLLED for (int p = 0; p < 19; p++)
        OF_KEY(exchange)(v, pairs[p][0], pairs[p][1]);
    UNROLLED for (int i = 0; i < 8; i++)
        rows[i] = v[i];
}

/* The last `levels` of three, on rows `gap` apart: four from `low` on and four from `high` on. */
INLINE void OF_KEY(merge_eight)(ROW *rows, ptrdiff_t n, ptrdiff_t low, ptrdiff_t high,
                                ptrdiff_t gap, int levels, int mirrored, int all_exist)
{
    ROW v[8], *at[8];
    UNROLLED for (int i = 0; i < 8; i++) {
        const ptrdiff_t row = (i < 4 ? low : high) + i % 4 * gap;
        at[i] = rows + (all_exist ? row : at_most(row, n));
        v[i] = *at[i];
    }
    UNROLLED for (int distance = 1 << (levels - 1); distance; distance /= 2)
        UNROLLED for (int i = 0; i < 8; i++)
            if (!(i & distance))
                OF_KEY(exchange)(v, i, mirrored && distance == 4 ? 7 - i : i + distance);
    UNROLLED for (int i = 0; i < 8; i++)
        *at[i] = v[i];
}

/* Three levels of the merge of each block of `size` rows. A merge's first level is `mirrored`. */
INLINE void OF_KEY(merge_blocks)(ROW *rows, ptrdiff_t n, ptrdiff_t size, int mirrored)
{
    const ptrdiff_t gap = size / 8;
    for (ptrdiff_t first = 0; first < n; first += size)
        for (ptrdiff_t i = 0; i < gap && first + i + gap < n; i++) {
            const ptrdiff_t high = first + size / 2 + (mirrored ? gap - 1 - i : i);
            if (first + size <= n)
                OF_KEY(merge_eight)(rows, n, first + i, high, gap, 3, mirrored, 1);
            else
                OF_KEY(merge_eight)(rows, n, first + i, high, gap, 3, mirrored, 0);
        }
}

/* Random columns are told from sorted ones by their first eight rows. */
INLINE int OF_KEY(are_sorted)(const ROW *rows, ptrdiff_t n)
{
    for (ptrdiff_t first = 0; first < n; first += 8) {
        ROW falls = {0};
        UNROLLED for (int i = 0; i < 8; i++)
            falls |= rows[first + i] > rows[first + i + 1];
        if (any_set((vec_i32)falls))
            return 0;
    }
    return 1;
}

/* `rows` has room for NETWORK_ROWS. */
static void OF_KEY(sort_columns)(ROW *rows, ptrdiff_t length)
{
    const ptrdiff_t n = (length + 7) / 8 * 8;
    for (ptrdiff_t i = length; i <= n; i++)
        rows[i] = (ROW){0} + OF_KEY(LARGEST);
    if (n >= SHORTEST_CHECKED && OF_KEY(are_sorted)(rows, n))
        return;
    for (ptrdiff_t i = 0; i < n; i += 8)
        OF_KEY(sort_eight)(rows + i);
    for (ptrdiff_t merged = 16; merged < 2 * n; merged *= 2) {
        OF_KEY(merge_blocks)(rows, n, merged, 1);
        ptrdiff_t size = merged / 8;
        for (; size >= 8; size /= 8)
            OF_KEY(merge_blocks)(rows, n, size, 0);
        for (ptrdiff_t i = 0; size == 4 && i < n; i += 8)
            OF_KEY(merge_eight)(rows, n, i, i + 4, 1, 2, 0, 1);
        for (ptrdiff_t i = 0; size == 2 && i < n; i += 8)
            OF_KEY(merge_eight)(rows, n, i, i + 4, 1, 1, 0, 1);
    }
}

#undef ROW
#undef OF_KEY
#undef KEY
