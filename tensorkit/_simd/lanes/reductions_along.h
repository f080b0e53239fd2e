/* Reductions of type T with vectors along contiguous lanes of at least eight elements. */

#if IS_FLOAT
#define H NAME(narrow)
#define NARROW ((int)(ALONG_BYTES / sizeof(T)))
#define PARTS (8 / NARROW)

typedef VECTOR_OF(T, ALONG_BYTES) H;

INLINE H NAME(combine_narrow)(operation op, H a, H b)
{
    if (op == ADD)
        return a + b;
#if defined(X86)
    const H chosen = (op == MINIMUM ? PASTE(_mm256_min, X86_SUFFIX)(a, b)
                                    : PASTE(_mm256_max, X86_SUFFIX)(a, b));
    return PASTE(_mm256_blendv, X86_SUFFIX)(chosen, a, (H)(a != a));
#else
    return SELECT((op == MINIMUM ? a < b : a > b) | (a != a), a, b);
#endif
}

/* Each lane's eight accumulators, combined as ((0 1) (2 3)) ((4 5) (6 7)). */
INLINE void NAME(combine_eights)(T *out, H r[][PARTS], int count, operation op)
{
#if defined(X86)
    if (count == 4 && sizeof(T) == 4) {
#define EVEN_WITH_ODD(a, b)                                                        \
    NAME(combine_narrow)(op, (H)_mm256_shuffle_ps((__m256)(a), (__m256)(b), 0x88), \
                         (H)_mm256_shuffle_ps((__m256)(a), (__m256)(b), 0xdd))
        const H ab = EVEN_WITH_ODD(r[0][0], r[1][0]), cd = EVEN_WITH_ODD(r[2][0], r[3][0]);
        const H fours = EVEN_WITH_ODD(ab, cd);
        const H swapped = (H)_mm256_permute2f128_ps((__m256)fours, (__m256)fours, 1);
        const H all = NAME(combine_narrow)(op, fours, swapped);
        memcpy(out, &all, 4 * sizeof(T));
        return;
    }
    if (count == 4) {
        H fours[2];
        for (int p = 0; p < PARTS; p++) {
            __m256d twos[2];
            for (int s = 0; s < 2; s++) {
                const __m256d a = (__m256d)r[2 * s][p], b = (__m256d)r[2 * s + 1][p];
                twos[s] = (__m256d)NAME(combine_narrow)(op, (H)_mm256_unpacklo_pd(a, b),
                                                        (H)_mm256_unpackhi_pd(a, b));
            }
            fours[p] = NAME(combine_narrow)(op, (H)_mm256_permute2f128_pd(twos[0], twos[1], 0x20),
                                            (H)_mm256_permute2f128_pd(twos[0], twos[1], 0x31));
        }
        const H all = NAME(combine_narrow)(op, fours[0], fours[PARTS - 1]);
        memcpy(out, &all, 4 * sizeof(T));
        return;
    }
#endif
    for (int s = 0; s < count; s++) {
        T e[8];
        memcpy(e, r[s], sizeof e);
        for (int n = 4; n > 0; n /= 2)
            for (int i = 0; i < n; i++)
                e[i] = NAME(combine)(op, e[2 * i], e[2 * i + 1]);
        out[s] = e[0];
    }
}

INLINE H NAME(narrow_terms)(view x, view y, ptrdiff_t l, ptrdiff_t i, operation op, terms kind)
{
    const H a = *(const H *)(&AT(T, x, l, 0) + i);
    if (kind == NUMBERS)
        return SELECT(a == a, a, (T)NEUTRAL(op) - (H){0});
    if (!HAS_Y(kind))
        return a;
    if (kind == DEVIATIONS)
        return WITH_Y(kind, a, AT(T, y, l, 0));
    return WITH_Y(kind, a, *(const H *)(&AT(T, y, l, 0) + i));
}

/* Terms `i` to `i + 8` of a lane, into its eight accumulators. */
INLINE void NAME(fold_eight)(H r[], view x, view y, ptrdiff_t l, ptrdiff_t i, operation op,
                             terms kind, int resume)
{
    for (int p = 0; p < PARTS; p++) {
        const H next = NAME(narrow_terms)(x, y, l, i + p * NARROW, op, kind);
        r[p] = resume ? NAME(combine_narrow)(op, r[p], next) : next;
    }
}

/* Several lanes side by side keep the adders busy and share the final shuffles. */
INLINE void NAME(fold_lanes)(T *out, view x, view y, ptrdiff_t l, int count, operation op,
                             terms kind)
{
    H r[SIDE_BY_SIDE][PARTS];
    for (int s = 0; s < count; s++)
        NAME(fold_eight)(r[s], x, y, l + s, 0, op, kind, 0);
    ptrdiff_t i = 8;
    for (; i + 8 <= x.length; i += 8)
        for (int s = 0; s < count; s++)
            NAME(fold_eight)(r[s], x, y, l + s, i, op, kind, 1);
    NAME(combine_eights)(out + l, r, count, op);
    for (; i < x.length; i++)
        for (int s = 0; s < count; s++)
            out[l + s] = NAME(combine)(op, out[l + s], NAME(term)(x, y, l + s, i, op, kind));
}

/* NumPy's pairwise sum of part of `count` lanes. Leaves are hot, so the recursion stays light.
 * Where one lane falls into equal quarters, they go to `many` as if they were lanes. */
#define PAIRWISE_ALONG(name, many, count, kind)                                                \
    static void NAME(name)(T *restrict total, const view *x, const view *y, ptrdiff_t start,   \
                           ptrdiff_t length)                                                   \
    {                                                                                          \
        if (length <= LEAF)                                                                    \
            return NAME(fold_lanes)(total, section_of(*x, start, 1, length),                   \
                                    section_of(*y, start, 1, length), 0, count, ADD, kind);    \
        if (count == 1 && length % 32 == 0 && length > 2 * LEAF) {                             \
            const view a = quarters_of(*x, start, length), b = quarters_of(*y, start, length); \
            T q[4];                                                                            \
            NAME(many)(q, &a, &b, 0, a.length);                                                \
            *total = (q[0] + q[1]) + (q[2] + q[3]);                                            \
            return;                                                                            \
        }                                                                                      \
        const ptrdiff_t half = length / 16 * 8;                                                \
        T right[count];                                                                        \
        NAME(name)(total, x, y, start, half);                                                  \
        NAME(name)(right, x, y, start + half, length - half);                                  \
        for (int s = 0; s < count; s++)                                                        \
            total[s] += right[s];                                                              \
    }
#define SUMS_ALONG(name, kind)                                         \
    PAIRWISE_ALONG(name##_of_many, name##_of_many, SIDE_BY_SIDE, kind) \
    PAIRWISE_ALONG(name##_of_one, name##_of_many, 1, kind)
SUMS_ALONG(elements, ELEMENTS)
SUMS_ALONG(numbers, NUMBERS)
SUMS_ALONG(products, PRODUCTS)
SUMS_ALONG(distances, DISTANCES)
SUMS_ALONG(deviations, DEVIATIONS)

INLINE void NAME(add_long_lanes)(T *out, view x, view y, ptrdiff_t lanes, terms kind)
{
    void (*const sums[][2])(T *, const view *, const view *, ptrdiff_t, ptrdiff_t) = {
        {NAME(elements_of_one), NAME(elements_of_many)},
        {NAME(numbers_of_one), NAME(numbers_of_many)},
        {NAME(products_of_one), NAME(products_of_many)},
        {NAME(distances_of_one), NAME(distances_of_many)},
        {NAME(deviations_of_one), NAME(deviations_of_many)},
    };
    for (ptrdiff_t l = 0; l < lanes;) {
        const view a = part_of(x, l, 0, 1), b = part_of(y, l, 0, 1);
        const int many = l + SIDE_BY_SIDE <= lanes;
        prefetch_later_lanes(x, l);
        sums[kind][many](out + l, &a, &b, 0, x.length);
        l += many ? SIDE_BY_SIDE : 1;
    }
}

/* Order does not matter here, so the accumulators start from the ragged end. */
INLINE T NAME(extreme_of_long_lane)(view x, ptrdiff_t l, operation op, terms kind)
{
    H r[4][PARTS];
    for (int s = 0; s < 4; s++)
        NAME(fold_eight)(r[s], x, x, l, x.length - 32 + 8 * s, op, kind, 0);
    for (ptrdiff_t i = 0; i + 32 < x.length; i += 32) {
        prefetch(&AT(T, x, l, 0) + i, AHEAD_BYTES, 32 * sizeof(T));
        for (int s = 0; s < 4; s++)
            NAME(fold_eight)(r[s], x, x, l, i + 8 * s, op, kind, 1);
    }
    T q[4];
    NAME(combine_eights)(q, r, 4, op);
    return NAME(combine)(op, NAME(combine)(op, q[0], q[1]), NAME(combine)(op, q[2], q[3]));
}

INLINE void NAME(reduce_along)(T *restrict out, view x, view y, ptrdiff_t lanes, operation op,
                               terms kind)
{
    ptrdiff_t l = 0;
    if (x.length > LEAF && op == ADD)
        return NAME(add_long_lanes)(out, x, y, lanes, kind);
    for (; x.length > LEAF && l < lanes; l++)
        out[l] = NAME(extreme_of_long_lane)(x, l, op, kind);
    for (; l + SIDE_BY_SIDE <= lanes; l += SIDE_BY_SIDE) {
        prefetch_later_lanes(x, l);
        NAME(fold_lanes)(out, x, y, l, SIDE_BY_SIDE, op, kind);
    }
    for (; l < lanes; l++)
        NAME(fold_lanes)(out, x, y, l, 1, op, kind);
}

#else
/* Four vectors of running extremes hide the latency of a comparison. They start from the end. */
INLINE T NAME(extreme_of_long_lane)(const T *a, ptrdiff_t length, operation op)
{
    T running[4 * WIDTH];
    memcpy(running, a + length - 4 * WIDTH, sizeof running);
    for (ptrdiff_t i = 0; i + 4 * WIDTH < length; i += 4 * WIDTH) {
        prefetch(a + i, AHEAD_BYTES, sizeof running);
        _Pragma("GCC unroll 4") for (int v = 0; v < 4; v++)
            _Pragma("GCC unroll 1") for (int e = v * WIDTH; e < (v + 1) * WIDTH; e++)
                running[e] = NAME(combine)(op, running[e], a[i + e]);
    }
    T extreme = running[0];
    for (int e = 0; e < 4 * WIDTH; e++)
        extreme = NAME(combine)(op, extreme, running[e]);
    return extreme;
}

/* Integers combine in any order, so the compiler vectorises the plain loop. */
INLINE void NAME(reduce_along)(T *out, view x, view y, ptrdiff_t lanes, operation op, terms kind)
{
    for (ptrdiff_t l = 0; l < lanes; l++) {
        const T *a = &AT(T, x, l, 0), *b = &AT(T, y, l, 0);
        if (op != ADD && x.length >= 16 * WIDTH) {
            out[l] = NAME(extreme_of_long_lane)(a, x.length, op);
            continue;
        }
        T total = op == ADD ? 0 : a[0];
        for (ptrdiff_t i = 0; i < x.length; i++)
            total = NAME(combine)(op, total, kind == PRODUCTS ? a[i] * b[i] : a[i]);
        out[l] = total;
    }
}
#endif

/* Finds each lane's extreme, and then the first place that holds it. */
INLINE void NAME(find_along)(i32 *positions, view x, ptrdiff_t lanes, operation op)
{
    const ptrdiff_t group = x.length <= LEAF ? 16 : 1;
    T extremes[16];
    for (ptrdiff_t l = 0; l < lanes; l++) {
        if (l % group == 0) {
            const view some = part_of(x, l, 0, 1);
            NAME(reduce_along)(extremes, some, some, at_most(group, lanes - l), op, ELEMENTS);
        }
        const T *a = &AT(T, x, l, 0), extreme = extremes[l & (group - 1)];
        i32 start = 0, stop = (i32)x.length;
        if (IS_NAN(extreme)) {
            while (start < stop - 1 && !IS_NAN(a[start]))
                start++;
            positions[l] = start;
            continue;
        }
        /* Skip to the block that holds it, and search that without a branch to mispredict. */
        for (; stop - start > LEAF; start += 4 * WIDTH) {
            const V *v = (const V *)(a + start);
            if (stop - start < 4 * WIDTH
                || any_set((vec_i32)((v[0] == extreme) | (v[1] == extreme) | (v[2] == extreme)
                                     | (v[3] == extreme)) != 0)) {
                stop = (i32)at_most(stop, start + 4 * WIDTH);
                break;
            }
        }
        i32 last_to_first = 0;
        for (i32 i = start; i < stop; i++) {
            const i32 from_end = -(a[i] == extreme) & (stop - 1 - i);
            last_to_first = from_end > last_to_first ? from_end : last_to_first;
        }
        positions[l] = stop - 1 - last_to_first;
    }
}
