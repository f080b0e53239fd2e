/* The ordering kernels for numbers of type T, whose bits are read as the signed integer KEY. */

#define NAME(name) PASTE(name, T)
#define ROW PASTE(vec, KEY)
#define WIDTH ((int)(VECTOR_BYTES / sizeof(T)))
#define KEY_MAX PASTE(LARGEST, KEY)
#define KEY_BITS (8 * (int)sizeof(T))
#define IS_INT64 _Generic((T)0, i64: 1, default: 0)

/* Keys that can be turned back into the very bits, for scalars and vectors alike. A float's are
 * shifted down, so that those of negative NaNs wrap round to the top. */
#if defined(INFINITE_BITS)
#define FLIP_NEGATIVE(bits) ((bits) ^ (((bits) >> (KEY_BITS - 1)) & KEY_MAX))
#define TO_KEY(bits) (FLIP_NEGATIVE(bits) - (KEY_MAX - INFINITE_BITS))
#define FROM_KEY(key) FLIP_NEGATIVE((key) + (KEY_MAX - INFINITE_BITS))
#else
#define TO_KEY(bits) ((bits) ^ ((T)-1 > 0 ? ~KEY_MAX : 0))
#define FROM_KEY(key) TO_KEY(key)
#endif

/* A key that is the same for both zeros, and for all NaNs. */
INLINE KEY NAME(tying_key)(KEY bits, int descending)
{
#if defined(INFINITE_BITS)
    const KEY size = bits & KEY_MAX;
    const KEY key = size > INFINITE_BITS ? KEY_MAX : bits < 0 ? -size : size;
#else
    const KEY key = TO_KEY(bits);
#endif
    return key ^ -descending;
}

/* The same, at the top of 64 bits. */
INLINE i64 NAME(wide_key)(KEY bits, int descending)
{
    return (i64)((u64)NAME(tying_key)(bits, descending) << (64 - KEY_BITS));
}

/* The same for a row of WORDS numbers. */
INLINE vec_i64 NAME(wide_keys)(const void *row, int descending)
{
    const int shift = 64 - KEY_BITS;
    const vec_i64 bits = sizeof(T) == 8
        ? *(const vec_i64 *)row
        : (vec_i64)((vec_u64) __builtin_convertvector(*(const half_i32 *)row, vec_i64) << shift);
#if defined(INFINITE_BITS)
    const vec_i64 size = bits & INT64_MAX, negative = bits < 0, largest = (vec_i64){0} + INT64_MAX;
    const vec_i64 is_nan = size > (i64)INFINITE_BITS << shift;
    const vec_i64 keys = SELECT(is_nan, largest, (size ^ negative) - negative);
#else
    const vec_i64 keys = bits ^ (TO_KEY(0) ? INT64_MIN : 0);
#endif
    return keys ^ -(i64)descending;
}

INLINE KEY NAME(bits_at)(view x, ptrdiff_t l, ptrdiff_t i)
{
    KEY bits;
    memcpy(&bits, &AT(T, x, l, i), sizeof bits);
    return bits;
}

/* Where to read `size` elements of a lane as an array: in place, or else in `spare`. */
INLINE const KEY *NAME(find_block)(KEY *spare, view x, ptrdiff_t l, ptrdiff_t first, int size)
{
    if (is_contiguous(x, sizeof(T)))
        return &AT(KEY, x, l, first);
    for (int i = 0; i < size; i++)
        spare[i] = NAME(bits_at)(x, l, first + i);
    return spare;
}

static void NAME(sort_across)(const tile *t)
{
    const view out = t->views[0], x = t->views[1];
    const ptrdiff_t n = at_most(x.length, LONGEST_NETWORK);
    _Alignas(VECTOR_BYTES) ROW rows[NETWORK_ROWS];
    for (ptrdiff_t first = 0; first < t->lanes; first += WIDTH) {
        const ptrdiff_t lanes = at_most(t->lanes - first, WIDTH);
        for (ptrdiff_t i = 0; i < n; i++) {
            const ROW *bits = find_row(rows + i, x, first, lanes, i, sizeof(T), VECTOR_BYTES);
            rows[i] = TO_KEY(*bits);
        }
        PASTE(sort_columns, KEY)(rows, n);
        for (ptrdiff_t i = 0; i < n; i++)
            store_row((vec_i64)FROM_KEY(rows[i]), out, first, lanes, i, sizeof(T));
    }
}

/* In place, on contiguous lanes. */
static void NAME(sort_along)(const tile *t)
{
    const view x = t->views[0];
    for (ptrdiff_t l = 0; is_contiguous(x, sizeof(T)) && l < t->lanes; l++)
        NAME(numpy).sort(&AT(T, x, l, 0), x.length, NULL);
}

/* Makes positions of `count` sorted words whose keys agree in the bits that they have room for. */
static int NAME(settle_run)(i64 *words, ptrdiff_t count, view x, ptrdiff_t l, int descending)
{
    const i64 mask = position_mask(x.length);
    int in_order = 1, tied = 0;
    for (ptrdiff_t i = 0; sizeof(T) == 8 && i < count; i++) {
        const i64 position = words[i] & mask;
        const i64 rest = NAME(wide_key)(NAME(bits_at)(x, l, position), descending) & mask;
        words[i] = rest * (mask + 1) + position;
        in_order &= i == 0 || words[i - 1] < words[i];
    }
    if (!in_order)
        numpy_i64.sort(words, count, NULL);
    for (ptrdiff_t i = count - 1; i >= 0; i--) {
        const int ties = i > 0 && !((words[i] ^ words[i - 1]) & ~mask);
        words[i] = (words[i] & mask) | (ties ? TIED : 0);
        tied |= ties;
    }
    return tied;
}

/* Stores the order or the ranks of one lane, given the first `kept` of its sorted words. */
static void NAME(finish_lane)(const tile *t, ptrdiff_t l, i64 *words, ptrdiff_t kept)
{
    const view out = t->views[0], x = t->views[1];
    const ptrdiff_t n = x.length;
    const i64 mask = position_mask(n);
    int tied = 0;
    for (ptrdiff_t start = 0, stop; start < kept; start = stop) {
        for (stop = start + 1; stop < kept && !((words[stop] ^ words[start]) & ~mask);)
            stop++;
        if (stop - start == 1)
            words[start] &= mask;
        else
            tied |= NAME(settle_run)(words + start, stop - start, x, l, t->param == DESCENDING);
    }
    if (t->param >= RANK_AVERAGE && out.length == n) {
        store_ranks(out, l, words, t->param);
        return;
    }
    if (t->param == TIES_AS_NUMPY && tied && n <= LONGEST_NETWORK) {
        T lane[LONGEST_NETWORK];
        for (ptrdiff_t i = 0; i < n; i++) {
            lane[i] = AT(T, x, l, i);
            words[i] = i;
        }
        NAME(numpy).argsort(lane, (intptr_t *)words, n, NULL);
    }
    for (ptrdiff_t i = 0, count = at_most(out.length, n); i < count; i++)
        AT(i64, out, l, i) = words[i] & ~TIED;
}

/* Whether sorted words are the result already, since their keys are whole and ties may stay. */
INLINE int NAME(needs_no_settling)(const tile *t, int shift)
{
    const int fits = sizeof(T) == 4 || position_mask(t->views[1].length) >> shift == 0;
    return fits && t->param <= DESCENDING;
}

/* The result may be shorter than the lanes, and is then the start of their order. */
static void NAME(argsort_across)(const tile *t)
{
    const view out = t->views[0], x = t->views[1];
    const ptrdiff_t n = x.length, wanted = at_most(out.length, n);
    const int descending = t->param == DESCENDING;
    const int ranking = t->param >= RANK_AVERAGE && out.length == n;
    const i64 mask = position_mask(n);
    _Alignas(VECTOR_BYTES) vec_i64 rows[NETWORK_ROWS];
    i64 words[LONGEST_NETWORK];
    for (ptrdiff_t first = 0; n <= LONGEST_NETWORK && first < t->lanes; first += WORDS) {
        const ptrdiff_t lanes = at_most(t->lanes - first, WORDS);
        const int shift = IS_INT64 ? spare_bits(x, first, lanes) : 0;
        for (ptrdiff_t i = 0; i < n; i++) {
            const void *row = find_row(rows + i, x, first, lanes, i, sizeof(T), WORDS * sizeof(T));
            rows[i] = ((vec_i64)((vec_u64)NAME(wide_keys)(row, descending) << shift) & ~mask) | i;
        }
        sort_columns_i64(rows, n);
        const int may_be_unsettled = !NAME(needs_no_settling)(t, shift);
        vec_i64 unsettled = {0};
        for (ptrdiff_t i = 0; may_be_unsettled && i < at_most(wanted, n - 1); i++)
            unsettled |= ((rows[i] ^ rows[i + 1]) & ~mask) == 0;
        for (ptrdiff_t i = 0; !ranking && i < wanted; i++)
            store_row(rows[i] & mask, out, first, lanes, i, sizeof(i64));
        for (ptrdiff_t l = 0; l < lanes; l++)
            if (unsettled[l]) {
                for (ptrdiff_t i = 0; i < n; i++)
                    words[i] = rows[i][l];
                NAME(finish_lane)(t, first + l, words, n);
            } else if (ranking) {
                for (ptrdiff_t i = 0; i < n; i++)
                    store_rank(out, first + l, rows[i][l] & mask, i + 1, t->param);
            }
    }
}

/* 1 if the keys of a lane never fall, -1 if they always do, and else 0. */
static int NAME(trend)(view x, ptrdiff_t l, int descending)
{
    ptrdiff_t falls = 0;
    for (ptrdiff_t first = 0; first < x.length - 1; first += SHORT_BLOCK) {
        KEY spare[SHORT_BLOCK + 1], found = 0;
        const int pairs = (int)at_most(x.length - 1 - first, SHORT_BLOCK);
        const KEY *bits = NAME(find_block)(spare, x, l, first, pairs + 1);
        for (int i = 0; i < pairs; i++) {
            const KEY next = NAME(tying_key)(bits[i + 1], descending);
            found += NAME(tying_key)(bits[i], descending) > next;
        }
        falls += found;
        if (falls && falls < first + pairs)
            return 0;
    }
    return falls ? -1 : 1;
}

static void NAME(argsort_along)(const tile *t)
{
    const view out = t->views[0], x = t->views[1];
    const ptrdiff_t wanted = at_most(out.length, x.length);
    const int descending = t->param == DESCENDING;
    const i64 mask = position_mask(x.length);
    i64 *words = (i64 *)t->views[2].data;
    for (ptrdiff_t l = 0; l < t->lanes; l++) {
        const int trend = t->param <= DESCENDING ? NAME(trend)(x, l, descending) : 0;
        if (trend) {
            for (ptrdiff_t i = 0; i < wanted; i++)
                AT(i64, out, l, i) = trend > 0 ? i : x.length - 1 - i;
            continue;
        }
        const int shift = IS_INT64 ? spare_bits(x, l, 1) : 0;
        for (ptrdiff_t first = 0; first < x.length; first += BLOCK) {
            KEY spare[BLOCK];
            const int size = (int)at_most(x.length - first, BLOCK);
            const KEY *bits = NAME(find_block)(spare, x, l, first, size);
            for (int i = 0; i < size; i++) {
                const i64 key = (i64)((u64)NAME(wide_key)(bits[i], descending) << shift);
                words[first + i] = (key & ~mask) | (first + i);
            }
        }
        const ptrdiff_t kept = keep_smallest(words, x.length, wanted);
        numpy_i64.sort(words, kept, NULL);
        if (NAME(needs_no_settling)(t, shift))
            for (ptrdiff_t i = 0; i < wanted; i++)
                AT(i64, out, l, i) = words[i] & mask;
        else
            NAME(finish_lane)(t, l, words, kept);
    }
}

#include "order_select.h"
#include "order_windows.h"
#if defined(INFINITE_BITS)
#include "order_equal.h"
#endif

/* The first position after `before` of the number at `i`, in a sorted lane. */
static ptrdiff_t NAME(run_start)(view x, ptrdiff_t l, ptrdiff_t before, ptrdiff_t i)
{
    const KEY key = NAME(tying_key)(NAME(bits_at)(x, l, i), 0);
    while (i - before > 1) {
        const ptrdiff_t middle = before + (i - before) / 2;
        if (NAME(tying_key)(NAME(bits_at)(x, l, middle), 0) == key)
            i = middle;
        else
            before = middle;
    }
    return i;
}

/* In a sorted lane, a run is longer than the longest if its ends are that far apart. */
static void NAME(longest_run)(const tile *t)
{
    const view out = t->views[0], x = t->views[1];
    for (ptrdiff_t l = 0; l < t->lanes; l++) {
        i64 longest = 1, last = 0;
        for (ptrdiff_t i = 1; i < x.length; i++) {
            if (AT(T, x, l, i - longest) < AT(T, x, l, i)) {
                if (longest >= SHORTEST_SKIPPED_RUN)
                    i = NAME(run_start)(x, l, i - longest, i) + longest - 1;
                continue;
            }
            const KEY start = NAME(bits_at)(x, l, i - longest), end = NAME(bits_at)(x, l, i);
            if (NAME(tying_key)(start, 0) == NAME(tying_key)(end, 0)) {
                longest++;
                last = i;
            }
        }
        AT(i64, out, l, 0) = last;
        AT(i64, out, l, out.length - 1) = longest;
    }
}

#undef T
#undef KEY
#undef INFINITE_BITS
#undef TO_KEY
#undef FROM_KEY
#undef ROW
