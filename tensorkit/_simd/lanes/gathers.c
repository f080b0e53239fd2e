/* Kernels whose addresses depend on the data. No index can lead them outside their views. */
#include "kernel.h"
#include "vector.h"

INLINE void move(view out, view in, ptrdiff_t l, ptrdiff_t to, ptrdiff_t from, int size)
{
    memcpy(&AT(char, out, l, to), &AT(char, in, l, from), size);
}

INLINE ptrdiff_t clipped(i64 index, ptrdiff_t length)
{
    return index < 0 ? 0 : index < length ? index : length - 1;
}

INLINE void take(const tile *t, int size)
{
    const view out = t->views[0], x = t->views[1], indices = t->views[2];
    const ptrdiff_t lanes = t->lanes;
    if (out.lane == size && x.lane == size && indices.lane == 0)
        for (ptrdiff_t i = 0; i < out.length; i++) {
            const ptrdiff_t from = clipped(AT(i64, indices, 0, i), x.length);
            memcpy(&AT(char, out, 0, i), &AT(char, x, 0, from), lanes * size);
        }
    else if (out.lane == size && lanes > 1)
        for (ptrdiff_t i = 0; i < out.length; i++)
            for (ptrdiff_t l = 0; l < lanes; l++)
                move(out, x, l, i, clipped(AT(i64, indices, l, i), x.length), size);
    else
        for (ptrdiff_t l = 0; l < lanes; l++)
            for (ptrdiff_t i = 0; i < out.length; i++)
                move(out, x, l, i, clipped(AT(i64, indices, l, i), x.length), size);
}

INLINE void compress(const tile *t, int size)
{
    const view out = t->views[0], x = t->views[1], mask = t->views[2];
    for (ptrdiff_t l = 0, lanes = t->lanes; l < lanes; l++) {
        ptrdiff_t count = 0;
        for (ptrdiff_t i = 0; i < out.length; i++) {
            move(out, x, l, count, i, size); /* Overwritten unless it is kept: no branch. */
            count += AT(u8, mask, l, i) != 0;
        }
        u64 first;
        memcpy(&first, count ? &AT(char, out, l, 0) : &AT(char, x, l, 0), size);
        for (; count < out.length; count++)
            memcpy(&AT(char, out, l, count), &first, size);
    }
}

/* Updates the result in place. Across lanes, one update never waits for the one before. */
#define SCATTER_KERNEL(name, T, assign)                                         \
    INLINE void name##_one(view out, view indices, view values, ptrdiff_t l, ptrdiff_t i) \
    {                                                                           \
        const i64 index = AT(i64, indices, l, i);                               \
        if ((u64)index < (u64)out.length)                                       \
            AT(T, out, l, index) assign AT(T, values, l, i);                    \
    }                                                                           \
    static void name(const tile *t)                                             \
    {                                                                           \
        const view out = t->views[0], indices = t->views[1], values = t->views[2]; \
        const ptrdiff_t lanes = t->lanes;                                       \
        if (out.lane == sizeof(T) && lanes > 1)                                 \
            for (ptrdiff_t i = 0; i < indices.length; i++)                      \
                for (ptrdiff_t l = 0; l < lanes; l++)                           \
                    name##_one(out, indices, values, l, i);                     \
        else                                                                    \
            for (ptrdiff_t l = 0; l < lanes; l++)                               \
                for (ptrdiff_t i = 0; i < indices.length; i++)                  \
                    name##_one(out, indices, values, l, i);                     \
    }

/* Bisects for several keys at once, without branches. NaN sorts last. */
enum { KEYS_AT_ONCE = 8 };

#define SEARCH_KERNEL(name, T, goes_after)                                      \
    static void name(const tile *t)                                             \
    {                                                                           \
        const view out = t->views[0], ordered = t->views[1], keys = t->views[2]; \
        for (ptrdiff_t l = 0, lanes = t->lanes; l < lanes; l++)                 \
            for (ptrdiff_t first = 0; first < out.length; first += KEYS_AT_ONCE) { \
                const ptrdiff_t left = out.length - first;                      \
                const int count = left < KEYS_AT_ONCE ? (int)left : KEYS_AT_ONCE; \
                ptrdiff_t found[KEYS_AT_ONCE] = {0};                            \
                for (ptrdiff_t span = ordered.length + 1; span > 1; span -= span / 2) \
                    for (int k = 0; k < count; k++) {                           \
                        const T key = AT(T, keys, l, first + k);                \
                        const T x = AT(T, ordered, l, found[k] + span / 2 - 1); \
                        found[k] += -(ptrdiff_t)(goes_after) & span / 2;        \
                    }                                                           \
                for (int k = 0; k < count; k++)                                 \
                    AT(i64, out, l, first + k) = found[k];                      \
            }                                                                   \
    }

#define EACH_SIZE(X) X(1, u8) X(2, u16) X(4, u32) X(8, u64)
#define EACH_SUMMED(X) X(4, f32) X(8, f64) X(8, i64)
#define EACH_ORDERED(X) EACH_SUMMED(X) X(8, u64)

#define DEFINE_MOVES(size, T)                                       \
    static void take_##size(const tile *t) { take(t, size); }         \
    static void compress_##size(const tile *t) { compress(t, size); } \
    SCATTER_KERNEL(put_##size, T, =)
#define DEFINE_SUMS(size, T) SCATTER_KERNEL(add_at_##T, T, +=)
#define DEFINE_SEARCHES(size, T)                                    \
    SEARCH_KERNEL(search_left_##T, T, !(key <= x) & (x == x))       \
    SEARCH_KERNEL(search_right_##T, T, (x <= key) | (key != key))

#define LIST_MOVES(size, T)                                                                   \
    KERNEL(take_##size, "*=", size, size, 8), KERNEL(compress_##size, "==", size, size, 1),   \
    KERNEL(put_##size, "*p", size, 8, size),
#define LIST_SUMS(size, T) KERNEL(add_at_##T, "*p", size, 8, size),
#define LIST_SEARCHES(size, T) \
    KERNEL(search_left_##T, "*=", 8, size, size), KERNEL(search_right_##T, "*=", 8, size, size),

EACH_SIZE(DEFINE_MOVES)
EACH_SUMMED(DEFINE_SUMS)
EACH_ORDERED(DEFINE_SEARCHES)

const kernel_entry ISA_NAME(gathers)[] = {
    EACH_SIZE(LIST_MOVES) EACH_SUMMED(LIST_SUMS) EACH_ORDERED(LIST_SEARCHES){0},
};
