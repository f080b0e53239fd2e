/* Kernels whose addresses depend on the data. No index can lead them outside their views. */
#include <fenv.h>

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

/* With a constant `step`, the compiler makes a loop of its own for contiguous elements. */
INLINE view with_step(view x, ptrdiff_t step) { return (view){x.data, x.lane, step, x.length}; }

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

/* Contiguous lanes are indexed in no order that the CPU's own prefetcher could follow. So each
 * GROUP of indices fetches a piece of the next lane, or of what lies FETCH_BYTES on. */
enum { GROUP = 8, FETCH_BYTES = 2048 };

/* Asks for element `index` of a lane, which need not exist. */
INLINE void fetch(view x, ptrdiff_t l, u64 index)
{
    __builtin_prefetch((char *)((uintptr_t)&AT(char, x, l, 0) + index * x.step));
}

/* A negative index counts from the end. */
INLINE i64 position_of(i64 index, i64 length) { return index + (length & index >> 63); }

/* Returns whether the index is out of range. */
INLINE int gather_one(view out, view x, view indices, ptrdiff_t l, ptrdiff_t i, ptrdiff_t ahead,
                      int size)
{
    if (ahead)
        fetch(x, l, AT(u64, indices, l, i + ahead));
    const i64 position = position_of(AT(i64, indices, l, i), x.length);
    if ((u64)position >= (u64)x.length)
        return 1;
    move(out, x, l, i, position, size);
    return 0;
}

INLINE int gather_contiguous(const tile *t, int size)
{
    view out = with_step(t->views[0], size), x = with_step(t->views[1], size);
    view indices = with_step(t->views[2], sizeof(i64));
    const ptrdiff_t next = at_least(x.lane, FETCH_BYTES) / size, grouped = out.length & -GROUP;
    int outside = 0;
    for (ptrdiff_t left = t->lanes; left; left--) {
        for (ptrdiff_t i = 0; i < grouped; i += GROUP) {
            fetch(x, 0, next + i);
            for (int k = 0; k < GROUP; k++)
                outside |= gather_one(out, x, indices, 0, i + k, 0, size);
        }
        for (ptrdiff_t i = grouped; i < out.length; i++)
            outside |= gather_one(out, x, indices, 0, i, 0, size);
        out.data += out.lane, x.data += x.lane, indices.data += indices.lane;
    }
    return outside;
}

/* Checks its indices as it goes, so that they are read from memory only once: one out of range
 * raises the "invalid" flag. With `param`, each element is fetched that many indices early. */
INLINE void gather(const tile *t, int size)
{
    const view out = t->views[0], x = t->views[1], indices = t->views[2];
    const ptrdiff_t lanes = t->lanes, count = out.length;
    const ptrdiff_t ahead = t->param, early = ahead > 0 ? count - ahead : 0;
    int outside = 0;
    if ((out.lane == size && lanes > 1) || count == 1)
        for (ptrdiff_t i = 0; i < count; i++)
            for (ptrdiff_t l = 0; l < lanes; l++)
                outside |= gather_one(out, x, indices, l, i, i < early ? ahead : 0, size);
    else if (!ahead && out.step == size && x.step == size && indices.step == sizeof(i64))
        outside = gather_contiguous(t, size);
    else
        for (ptrdiff_t l = 0; l < lanes; l++)
            for (ptrdiff_t i = 0; i < count; i++)
                outside |= gather_one(out, x, indices, l, i, i < early ? ahead : 0, size);
    if (outside)
        feraiseexcept(FE_INVALID);
}

INLINE i64 narrow_row(view out, view indices, ptrdiff_t l, i64 length, int size)
{
    i64 outside = 0;
    for (ptrdiff_t i = 0; i < out.length; i++) {
        const i64 position = position_of(AT(i64, indices, l, i), length);
        outside |= position | (length - 1 - position);
        if (size == sizeof(u8))
            AT(u8, out, l, i) = (u8)position;
        else
            AT(u16, out, l, i) = (u16)position;
    }
    return outside;
}

/* Indices into lanes of `param` elements, as positions of `size` bytes: less to read again.
 * Negative ones count from the end, and one out of range raises the "invalid" flag. */
INLINE void narrow(const tile *t, int size)
{
    const view out = t->views[0], indices = t->views[1];
    i64 outside = 0;
    for (ptrdiff_t l = 0; l < t->lanes; l++)
        if (out.step == size && indices.step == sizeof(i64))
            outside |= narrow_row(with_step(out, size), with_step(indices, 8), l, t->param, size);
        else
            outside |= narrow_row(out, indices, l, t->param, size);
    if (outside < 0)
        feraiseexcept(FE_INVALID);
}

static void narrow_to_1(const tile *t) { narrow(t, 1); }
static void narrow_to_2(const tile *t) { narrow(t, 2); }

/* A scatter updates its result in place, and skips an index that is out of range. */
typedef struct {
    void (*update)(char *element, const char *value);
    int size, index_size;
} scatter_kind;

INLINE u64 index_at(scatter_kind kind, view indices, ptrdiff_t l, ptrdiff_t i)
{
    if (kind.index_size == sizeof(u8))
        return AT(u8, indices, l, i);
    return kind.index_size == sizeof(u16) ? AT(u16, indices, l, i) : AT(u64, indices, l, i);
}

INLINE void scatter_one(scatter_kind kind, view out, view indices, view values, ptrdiff_t l,
                        ptrdiff_t i, ptrdiff_t ahead)
{
    if (ahead)
        fetch(out, l, index_at(kind, indices, l, i + ahead));
    const u64 index = index_at(kind, indices, l, i);
    if (index < (u64)out.length)
        kind.update(&AT(char, out, l, (ptrdiff_t)index), &AT(char, values, l, i));
}

INLINE void scatter_contiguous(const tile *t, scatter_kind kind)
{
    view out = with_step(t->views[0], kind.size), values = with_step(t->views[2], kind.size);
    view indices = with_step(t->views[1], kind.index_size);
    const ptrdiff_t next = at_least(out.lane, FETCH_BYTES) / kind.size;
    const ptrdiff_t grouped = indices.length & -GROUP;
    for (ptrdiff_t left = t->lanes; left; left--) {
        for (ptrdiff_t i = 0; i < grouped; i += GROUP) {
            fetch(out, 0, next + i);
            for (int k = 0; k < GROUP; k++)
                scatter_one(kind, out, indices, values, 0, i + k, 0);
        }
        for (ptrdiff_t i = grouped; i < indices.length; i++)
            scatter_one(kind, out, indices, values, 0, i, 0);
        out.data += out.lane, indices.data += indices.lane, values.data += values.lane;
    }
}

/* Across lanes, one update never waits for the one before. With `param`, each element is fetched
 * that many indices early. */
INLINE void scatter(const tile *t, scatter_kind kind)
{
    const view out = t->views[0], indices = t->views[1], values = t->views[2];
    const ptrdiff_t lanes = t->lanes, count = indices.length;
    const ptrdiff_t ahead = t->param, early = ahead > 0 ? count - ahead : 0;
    if (out.lane == kind.size && lanes > 1)
        for (ptrdiff_t i = 0; i < count; i++)
            for (ptrdiff_t l = 0; l < lanes; l++)
                scatter_one(kind, out, indices, values, l, i, i < early ? ahead : 0);
    else if (!ahead && out.step == kind.size && values.step == kind.size
             && indices.step == kind.index_size)
        scatter_contiguous(t, kind);
    else
        for (ptrdiff_t l = 0; l < lanes; l++)
            for (ptrdiff_t i = 0; i < count; i++)
                scatter_one(kind, out, indices, values, l, i, i < early ? ahead : 0);
}

#define SCATTER_KERNEL(name, update, size, index_size) \
    static void name(const tile *t) { scatter(t, (scatter_kind){update, size, index_size}); }
#define SCATTER_KERNELS(name, T, assign)                                                      \
    static inline void name##_one(char *to, const char *from) { *(T *)to assign *(T *)from; } \
    SCATTER_KERNEL(name##_by_1, name##_one, sizeof(T), 1)                                     \
    SCATTER_KERNEL(name##_by_2, name##_one, sizeof(T), 2)                                     \
    SCATTER_KERNEL(name, name##_one, sizeof(T), 8)
#define LIST_SCATTERS(name, size)                                                       \
    KERNEL(name##_by_1, "*p", size, 1, size), KERNEL(name##_by_2, "*p", size, 2, size), \
    KERNEL(name, "*p", size, 8, size),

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
#define EACH_SUMMED(X) X(4, f32) X(8, f64) X(1, i8) X(2, i16) X(4, i32) X(8, i64)
#define EACH_ORDERED(X) X(4, f32) X(8, f64) X(8, i64) X(8, u64)

#define DEFINE_MOVES(size, T)                                         \
    static void take_##size(const tile *t) { take(t, size); }         \
    static void gather_##size(const tile *t) { gather(t, size); }     \
    static void compress_##size(const tile *t) { compress(t, size); } \
    SCATTER_KERNELS(put_##size, T, =)
#define DEFINE_SUMS(size, T) SCATTER_KERNELS(add_at_##T, T, +=)
#define DEFINE_SEARCHES(size, T)                                    \
    SEARCH_KERNEL(search_left_##T, T, !(key <= x) & (x == x))       \
    SEARCH_KERNEL(search_right_##T, T, (x <= key) | (key != key))

#define LIST_MOVES(size, T)                                                                   \
    KERNEL(take_##size, "*=", size, size, 8), KERNEL(compress_##size, "==", size, size, 1),   \
    KERNEL(gather_##size, "*=", size, size, 8), LIST_SCATTERS(put_##size, size)
#define LIST_SUMS(size, T) LIST_SCATTERS(add_at_##T, size)
#define LIST_SEARCHES(size, T) \
    KERNEL(search_left_##T, "*=", 8, size, size), KERNEL(search_right_##T, "*=", 8, size, size),

EACH_SIZE(DEFINE_MOVES)
EACH_SUMMED(DEFINE_SUMS)
EACH_ORDERED(DEFINE_SEARCHES)

const kernel_entry ISA_NAME(gathers)[] = {
    KERNEL(narrow_to_1, "e", 1, 8), KERNEL(narrow_to_2, "e", 2, 8),
    EACH_SIZE(LIST_MOVES) EACH_SUMMED(LIST_SUMS) EACH_ORDERED(LIST_SEARCHES){0},
};
