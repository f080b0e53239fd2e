/* This instruction set's table of window reductions. */
#include "windows.h"

#include "gemm/gemm.h"
#include "gemm/shape.h"

enum {
    PIXEL_VECTORS = PIXEL_BYTES / VECTOR_BYTES,
    WINDOWS_AT_ONCE = 8 / PIXEL_VECTORS, /* Enough sums to hide the latency of an addition. */
};

#if defined(X86) /* These give their second operand if either is NaN. */
#define MAX_f32 X86(max_ps)
#define MAX_f64 X86(max_pd)
#endif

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
#include "windows_reduce.h"
#undef T

#define T f64
#include "windows_reduce.h"
#undef T

const windows_table ISA_NAME(windows) = {
    .reduce = {[ACCUMULATE_F32] = reduce_f32, [ACCUMULATE_F64] = reduce_f64},
};
