/* This instruction set's table of window reductions. */
#include "windows.h"

#include "gemm/gemm.h"
#include "gemm/partial.h"
#include "gemm/shape.h"

enum {
    PIXEL_VECTORS = PIXEL_BYTES / VECTOR_BYTES,
    WINDOWS_AT_ONCE = 8 / PIXEL_VECTORS, /* Enough sums to hide the latency of an addition. */
};

#if defined(X86) /* These give their second operand if either is NaN. */
#define MAX_f32 X86(max_ps)
#define MAX_f64 X86(max_pd)
#endif

#if defined(X86)
#define SHORTEST_FILTERED_ROW VECTOR_BYTES
#else /* Without masked loads, the strips at both ends of a row are slow. */
#define SHORTEST_FILTERED_ROW (VECTOR_BYTES * 12)
#endif

typedef struct {
    int stride;
    int padded;     /* Whether it reaches past an end of the rows. */
    ptrdiff_t left; /* In pixels. The other fields are constants once inlined. */
} Strip;

/* Hardware does not follow a walk down strips, so each step of it prefetches as much as it uses of
 * what lies after the band. That is usually the next band. */
typedef struct {
    const char *pixels, *out;
} Lookahead;

INLINE Lookahead past_band(const Filter *f)
{
    const ptrdiff_t below = f->top + f->rows * f->stride;
    return (Lookahead){f->pixels + below * f->row_stride, f->out + f->rows * f->out_stride};
}

INLINE void look_ahead(Lookahead *ahead, const int stride)
{
    UNROLLED for (int line = 0; line < VECTOR_BYTES * stride * stride; line += 64)
        __builtin_prefetch(ahead->pixels + line, 0, 2);
    __builtin_prefetch(ahead->out, 1, 2);
    ahead->pixels += VECTOR_BYTES * stride * stride;
    ahead->out += VECTOR_BYTES;
}

/* Walks over the windows, row after row. */
typedef struct {
    const char *corner;
    ptrdiff_t left_in_row;
} Cursor;

INLINE const char *next_corner(const Windows *w, Cursor *cursor)
{
    if (cursor->left_in_row == 0) {
        cursor->corner += w->row_stride - w->columns * w->column_stride;
        cursor->left_in_row = w->columns;
    }
    cursor->left_in_row--;
    cursor->corner += w->column_stride;
    return cursor->corner - w->column_stride;
}

#define T f32
#define INDICES vec_i32
#include "windows_filter.h"
#include "windows_reduce.h"
#undef INDICES
#undef T

#define T f64
#define INDICES vec_i64
#include "windows_filter.h"
#include "windows_reduce.h"
#undef INDICES
#undef T

const windows_table ISA_NAME(windows) = {
    .reduce = {[ACCUMULATE_F32] = reduce_f32, [ACCUMULATE_F64] = reduce_f64},
    .filter = {[ACCUMULATE_F32] = filter_f32, [ACCUMULATE_F64] = filter_f64},
    .shortest_filtered_row = SHORTEST_FILTERED_ROW,
};
