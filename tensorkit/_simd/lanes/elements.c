/* Reading and writing one element of each lane, as the body of a loop does. Where all lanes have
 * the same index, that is a row of the tile. No index can lead outside a view. */
#include "kernel.h"
#include "vector.h"

/* A loop mostly goes on to the next rows, which are too far apart for the CPU to see it. */
enum { ROWS_AHEAD = 4, NEAR_BYTES = 4096 };

INLINE void move_row(char *to, ptrdiff_t to_lane, const char *from, ptrdiff_t from_lane,
                     ptrdiff_t lanes, int size)
{
    const ptrdiff_t bytes = lanes * size;
    if (to_lane == size && from_lane == size && bytes >= VECTOR_BYTES) {
        _Pragma("GCC unroll 2") for (ptrdiff_t i = 0; i < bytes - VECTOR_BYTES; i += VECTOR_BYTES)
            *(vec_i32 *)(to + i) = *(const vec_i32 *)(from + i);
        *(vec_i32 *)(to + bytes - VECTOR_BYTES) = *(const vec_i32 *)(from + bytes - VECTOR_BYTES);
    } else {
        _Pragma("GCC unroll 4") for (ptrdiff_t l = 0; l < lanes; l++)
            memcpy(to + l * to_lane, from + l * from_lane, size);
    }
}

INLINE void fetch_ahead(view x, ptrdiff_t position, ptrdiff_t lanes, int size)
{
    if (x.lane == size && x.step > NEAR_BYTES)
        prefetch(x.data, (position + ROWS_AHEAD) * x.step, (int)(lanes * size));
    /* Each contiguous lane needs a new line now and then, so they take turns. */
    else if (x.step == size && x.lane > NEAR_BYTES)
        for (ptrdiff_t l = position % (64 / size); l < lanes; l += 64 / size)
            prefetch(x.data, l * x.lane + position * size + 128, 1);
}

INLINE ptrdiff_t clipped(i64 index, ptrdiff_t length)
{
    return at_most(at_least(index, 0), length - 1);
}

INLINE void take_one(const tile *t, int size)
{
    const view *out = &t->views[0], *x = &t->views[1], *index = &t->views[2];
    const ptrdiff_t lanes = t->lanes;
    if (lanes == 1 || index->lane == 0) {
        const ptrdiff_t position = clipped(*(const i64 *)index->data, x->length);
        if (lanes == 1)
            return (void)memcpy(out->data, &AT(char, *x, 0, position), size);
        fetch_ahead(*x, position, lanes, size);
        return move_row(out->data, out->lane, &AT(char, *x, 0, position), x->lane, lanes, size);
    }
    const view to = *out, from = *x, indices = *index;
    _Pragma("GCC unroll 2") for (ptrdiff_t l = 0; l < lanes; l++)
        memcpy(&AT(char, to, l, 0),
               &AT(char, from, l, clipped(AT(i64, indices, l, 0), from.length)), size);
}

/* An index outside the lane is skipped. */
INLINE void put_one(const tile *t, int size)
{
    const view *x = &t->views[0], *index = &t->views[1], *value = &t->views[2];
    const ptrdiff_t lanes = t->lanes;
    if (lanes == 1 || index->lane == 0) {
        const i64 position = *(const i64 *)index->data;
        if ((u64)position >= (u64)x->length)
            return;
        if (lanes == 1)
            return (void)memcpy(&AT(char, *x, 0, position), value->data, size);
        fetch_ahead(*x, position, lanes, size);
        return move_row(&AT(char, *x, 0, position), x->lane, value->data, value->lane, lanes, size);
    }
    const view to = *x, from = *value, indices = *index;
    _Pragma("GCC unroll 2") for (ptrdiff_t l = 0; l < lanes; l++) {
        const i64 position = AT(i64, indices, l, 0);
        if ((u64)position < (u64)to.length)
            memcpy(&AT(char, to, l, position), &AT(char, from, l, 0), size);
    }
}

#define EACH_SIZE(X) X(1) X(2) X(4) X(8)
#define DEFINE(size)                                                  \
    static void take_one_##size(const tile *t) { take_one(t, size); } \
    static void put_one_##size(const tile *t) { put_one(t, size); }
#define LIST(size) \
    KERNEL(take_one_##size, "*1", size, size, 8), KERNEL(put_one_##size, "11", size, 8, size),

EACH_SIZE(DEFINE)

const kernel_entry ISA_NAME(elements)[] = {EACH_SIZE(LIST){0}};
