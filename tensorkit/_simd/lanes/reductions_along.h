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
#define EVEN_WITH_ODD(a, b)                                                   \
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
    if (kind != PRODUCTS)
        return a;
    return a * *(const H *)(&AT(T, y, l, 0) + i);
}

/* Several lanes side by side keep the adders busy and share the final shuffles. */
INLINE void NAME(fold_eights)(T *out, view x, view y, ptrdiff_t l, int count, operation op,
                              terms kind)
{
    H r[SIDE_BY_SIDE][PARTS];
    for (int s = 0; s < count; s++)
        for (int p = 0; p < PARTS; p++)
            r[s][p] = NAME(narrow_terms)(x, y, l + s, p * NARROW, op, kind);
    ptrdiff_t i = 8;
    for (; i + 8 <= x.length; i += 8)
        for (int s = 0; s < count; s++)
            for (int p = 0; p < PARTS; p++) {
                const H next = NAME(narrow_terms)(x, y, l + s, i + p * NARROW, op, kind);
                r[s][p] = NAME(combine_narrow)(op, r[s][p], next);
            }
    NAME(combine_eights)(out + l, r, count, op);
    for (; i < x.length; i++)
        for (int s = 0; s < count; s++)
            out[l + s] = NAME(combine)(op, out[l + s], NAME(term)(x, y, l + s, i, op, kind));
}

INLINE void NAME(fold_along)(T *restrict out, view x, view y, ptrdiff_t lanes, operation op,
                             terms kind)
{
    ptrdiff_t l = 0;
    for (; l + SIDE_BY_SIDE <= lanes; l += SIDE_BY_SIDE)
        NAME(fold_eights)(out, x, y, l, SIDE_BY_SIDE, op, kind);
    for (; l < lanes; l++)
        NAME(fold_eights)(out, x, y, l, 1, op, kind);
}

/* NumPy's pairwise sum of part of `count` lanes. Leaves are hot, so the recursion stays light. */
#define PAIRWISE_ALONG(name, count, kind)                                                        \
    static void NAME(name)(T *restrict total, const view *x, const view *y, ptrdiff_t start,     \
                           ptrdiff_t length)                                                     \
    {                                                                                            \
        if (length <= LEAF)                                                                      \
            return NAME(fold_eights)(total, section_of(*x, start, 1, length),                    \
                                     section_of(*y, start, 1, length), 0, count, ADD, kind);     \
        const ptrdiff_t half = length / 16 * 8;                                                  \
        T right[count];                                                                          \
        NAME(name)(total, x, y, start, half);                                                    \
        NAME(name)(right, x, y, start + half, length - half);                                    \
        for (int s = 0; s < count; s++)                                                          \
            total[s] += right[s];                                                                \
    }
PAIRWISE_ALONG(sum_of_one, 1, ELEMENTS)
PAIRWISE_ALONG(dot_of_one, 1, PRODUCTS)
PAIRWISE_ALONG(nansum_of_one, 1, NUMBERS)
PAIRWISE_ALONG(sum_of_many, SIDE_BY_SIDE, ELEMENTS)
PAIRWISE_ALONG(dot_of_many, SIDE_BY_SIDE, PRODUCTS)
PAIRWISE_ALONG(nansum_of_many, SIDE_BY_SIDE, NUMBERS)

INLINE void NAME(reduce_along)(T *out, view x, view y, ptrdiff_t lanes, operation op, terms kind)
{
    if (x.length > LEAF && op == ADD) {
        for (ptrdiff_t l = 0; l < lanes;) {
            const view a = part_of(x, l, 0, 1), b = part_of(y, l, 0, 1);
            if (l + SIDE_BY_SIDE <= lanes) {
                BY_KIND(kind, sum_of_many, dot_of_many, nansum_of_many)(out + l, &a, &b, 0, x.length);
                l += SIDE_BY_SIDE;
            } else {
                BY_KIND(kind, sum_of_one, dot_of_one, nansum_of_one)(out + l, &a, &b, 0, x.length);
                l += 1;
            }
        }
    } else if (x.length <= LEAF) {
        NAME(fold_along)(out, x, y, lanes, op, kind);
    } else {
        /* Order does not matter, so a long lane is taken as four overlapping quarters. */
        const ptrdiff_t stride = x.length / 4, length = x.length - 3 * stride;
        for (ptrdiff_t l = 0; l < lanes; l++) {
            const view quarters = {&AT(char, x, l, 0), stride * x.step, x.step, length};
            T q[4];
            NAME(fold_eights)(q, quarters, quarters, 0, 4, op, kind);
            out[l] = NAME(combine)(op, NAME(combine)(op, q[0], q[1]), NAME(combine)(op, q[2], q[3]));
        }
    }
}

#else
/* Integers combine in any order, so the compiler vectorises the plain loop. */
INLINE void NAME(reduce_along)(T *out, view x, view y, ptrdiff_t lanes, operation op, terms kind)
{
    for (ptrdiff_t l = 0; l < lanes; l++) {
        const T *a = &AT(T, x, l, 0), *b = &AT(T, y, l, 0);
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
