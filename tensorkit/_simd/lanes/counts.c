/* Sums of booleans and of bytes. They are added in 16 bits, four times as many at once as in 64. */
#include "kernel.h"
#include "vector.h"

/* So many bytes cannot overflow 16 bits. */
enum { BLOCK = 256, STRIP = 2048 };

INLINE u16 value_of(u8 byte, int boolean) { return boolean ? byte != 0 : byte; }

INLINE void sum_along(view out, view x, ptrdiff_t lanes, int boolean)
{
    for (ptrdiff_t l = 0; l < lanes; l++) {
        i64 total = 0;
        for (ptrdiff_t start = 0; start < x.length; start += BLOCK) {
            u16 partial = 0;
            for (ptrdiff_t i = start; i < at_most(start + BLOCK, x.length); i++)
                partial += value_of(AT(u8, x, l, i), boolean);
            total += partial;
        }
        AT(i64, out, l, 0) = total;
    }
}

/* Adds each of `width` neighbouring columns to the lane that it is part of. */
INLINE void add_columns(view out, view x, ptrdiff_t width, ptrdiff_t lanes, int boolean)
{
    for (ptrdiff_t start = 0; start < x.length; start += BLOCK) {
        u16 partial[STRIP];
        memset(partial, 0, width * sizeof(u16));
        for (ptrdiff_t i = start; i < at_most(start + BLOCK, x.length); i++)
            for (ptrdiff_t column = 0; column < width; column++)
                partial[column] += value_of((&AT(u8, x, 0, i))[column], boolean);
        for (ptrdiff_t first = 0; first < width; first += lanes)
            for (ptrdiff_t l = 0; l < lanes; l++)
                AT(i64, out, l, 0) += partial[first + l];
    }
}

/* Narrow rows that touch are taken several for one, to fill the vectors. */
INLINE void sum_across(view out, view x, ptrdiff_t lanes, int boolean)
{
    const int joins = x.step == lanes && lanes < 2 * VECTOR_BYTES && x.length >= BLOCK;
    const ptrdiff_t rows = joins ? 16 : 1, whole = x.length / rows;
    for (ptrdiff_t l = 0; l < lanes; l++)
        AT(i64, out, l, 0) = 0;
    add_columns(out, (view){x.data, 1, rows * x.step, whole}, rows * lanes, lanes, boolean);
    add_columns(out, (view){x.data + whole * rows * x.step, 1, x.step, x.length % rows}, lanes,
                lanes, boolean);
}

INLINE void sum(const tile *t, int boolean)
{
    for (ptrdiff_t first = 0; first < t->lanes; first += STRIP) {
        const ptrdiff_t lanes = at_most(t->lanes - first, STRIP);
        view out = t->views[0], x = t->views[1];
        out.data += first * out.lane, x.data += first * x.lane;
        if (x.step == 1)
            sum_along(out, (view){x.data, x.lane, 1, x.length}, lanes, boolean);
        else if (x.lane == 1 && out.lane == sizeof(i64))
            sum_across((view){out.data, sizeof(i64), 0, 1}, x, lanes, boolean);
        else
            sum_along(out, x, lanes, boolean);
    }
}

static void count_i64(const tile *t) { sum(t, 1); }
static void sum_bytes_i64(const tile *t) { sum(t, 0); }

/* Each lane gives one total, in the first element of its result. */
const kernel_entry ISA_NAME(counts)[] = {
    KERNEL(count_i64, "*", 8, 1),
    KERNEL(sum_bytes_i64, "*", 8, 1),
    {0},
};
