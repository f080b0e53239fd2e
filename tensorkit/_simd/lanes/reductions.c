/* Reductions and scans. Lowering widens the other dtypes to these. */
#include <math.h>

#include "maps.h"
#include "registers.h"

typedef enum { ADD, MULTIPLY, MINIMUM, MAXIMUM } operation;

/* What is reduced: x, x without its NaNs, x * y, (x - y)^2, or that for one y to a lane. */
typedef enum { ELEMENTS, NUMBERS, PRODUCTS, DISTANCES, DEVIATIONS } terms;

#define HAS_Y(kind) ((kind) >= PRODUCTS)
#define WITH_Y(kind, x, y) ((kind) == PRODUCTS ? (x) * (y) : ((x) - (y)) * ((x) - (y)))

/* What stands in for NaN, because it changes no result. */
#define NEUTRAL(op) ((op) == ADD ? 0 : (op) == MINIMUM ? INFINITY : -INFINITY)

/* NumPy sums a run of up to this many elements in eight interleaved accumulators. */
enum { LEAF = 128 };

/* The width of those eight float32 accumulators, and so the widest vector used along a lane. */
#define ALONG_BYTES (VECTOR_BYTES < 32 ? VECTOR_BYTES : 32)

/* Lanes that are reduced side by side along their length, and at once across. */
enum { SIDE_BY_SIDE = 4, STRIP_BYTES = 4096 };

/* How far ahead a sweep along memory asks for it. */
enum { AHEAD_BYTES = 2048 };

/* Short lanes read side by side look like no stream to the CPU, so later ones are asked for. */
INLINE void prefetch_later_lanes(view v, ptrdiff_t l)
{
    if (v.lane == v.length * v.step && v.lane > 64 && v.lane <= AHEAD_BYTES / 2)
        prefetch(v.data + l * v.lane, 2 * AHEAD_BYTES, SIDE_BY_SIDE * v.lane);
}

/* Part number `part` of `parts` equal parts of each lane, from lane `first` on. */
INLINE view part_of(view v, ptrdiff_t first, ptrdiff_t part, ptrdiff_t parts)
{
    if (parts > 1)
        v.length /= parts;
    v.data += first * v.lane + part * v.length * v.step;
    return v;
}

INLINE view section_of(view v, ptrdiff_t start, ptrdiff_t stride, ptrdiff_t length)
{
    return (view){v.data + start * v.step, v.lane, v.step * stride, length};
}

INLINE view quarters_of(view v, ptrdiff_t start, ptrdiff_t length)
{
    return (view){v.data + start * v.step, length / 4 * v.step, v.step, length / 4};
}

#define NAME(name) PASTE(name, T)

#define IS_FLOAT 1
#define IS_NAN(x) ((x) != (x))
#define T f32
#define X86_SUFFIX ps
#include "reductions_body.h"
#define T f64
#define X86_SUFFIX pd
#include "reductions_body.h"

#undef IS_FLOAT
#undef IS_NAN
#define IS_FLOAT 0
#define IS_NAN(x) 0
#define T i64
#include "reductions_body.h"
#define T u64
#include "reductions_body.h"
#define T i32
#include "reductions_body.h"
#define T u32
#include "reductions_body.h"
#define T i16
#include "reductions_body.h"
#define T u16
#include "reductions_body.h"
#define T i8
#include "reductions_body.h"
#define T u8
#include "reductions_body.h"

#define LIST_ORDERED(T)                                                                     \
    KERNEL(min_##T, "m", sizeof(T), sizeof(T)), KERNEL(max_##T, "m", sizeof(T), sizeof(T)), \
    KERNEL(argmin_##T, "m", 8, sizeof(T)), KERNEL(argmax_##T, "m", 8, sizeof(T))

#define LIST_SCAN(op, T, size) \
    KERNEL(op##_scan_##T, "=", size, size), KERNEL(op##_scan_from_##T, "=1", size, size, size)

#define LIST_ARITHMETIC(T, size)                                                         \
    KERNEL(sum_##T, "m", size, size), KERNEL(prod_##T, "m", size, size),                 \
    KERNEL(dot_##T, "mp", size, size, size), KERNEL(sum_first_##T, "*1", size, size, 8), \
    LIST_SCAN(add, T, size), LIST_SCAN(multiply, T, size), LIST_SCAN(minimum, T, size),  \
    LIST_SCAN(maximum, T, size)

#define LIST_FLOATING(T, size)                                                              \
    KERNEL(nansum_##T, "m", size, size), KERNEL(nanmin_##T, "m", size, size),               \
    KERNEL(nanmax_##T, "m", size, size), KERNEL(sum_distances_##T, "mp", size, size, size), \
    KERNEL(sum_deviations_##T, "m1", size, size, size)

const kernel_entry ISA_NAME(reductions)[] = {
    LIST_ORDERED(f32), LIST_ORDERED(f64),
    LIST_ORDERED(i64), LIST_ORDERED(i32), LIST_ORDERED(i16), LIST_ORDERED(i8),
    LIST_ORDERED(u64), LIST_ORDERED(u32), LIST_ORDERED(u16), LIST_ORDERED(u8),
    LIST_ARITHMETIC(f32, 4), LIST_ARITHMETIC(f64, 8), LIST_ARITHMETIC(i64, 8),
    LIST_FLOATING(f32, 4), LIST_FLOATING(f64, 8),
    {0},
};
