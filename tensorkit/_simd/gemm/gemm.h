/* The micro-kernels of matrix products and convolutions, for each type that they accumulate in.
 *
 * Strides are in bytes. Elements are aligned and in native byte order. Unless a kernel says
 * otherwise, it touches nothing outside the blocks that it is given. */
#ifndef TENSORKIT_GEMM_H
#define TENSORKIT_GEMM_H

#include <stddef.h>
#include <stdint.h>

#include "isa.h"

/* Unsigned arithmetic wraps, so it serves signed and narrower integers too. */
typedef enum { ACCUMULATE_F32, ACCUMULATE_F64, ACCUMULATE_U32, ACCUMULATE_U64 } Accumulator;

/* `multiply_shifted` may round a row up to a multiple of this many bytes. */
enum { SHIFTED_STEP = 512 };

typedef struct {
    char *data;
    ptrdiff_t row_stride, column_stride;
} Block;

/* c = alpha * (bias[:, None] + a @ b) + beta * c */
typedef struct {
    Block a, b, c;
    ptrdiff_t rows, depth, columns;
    ptrdiff_t panel_stride; /* From one `tile_columns` of b to the next. */
    const char *alpha;      /* NULL for 1. */
    const char *beta;       /* NULL for 0, and then c is not read. */
    const char *bias;       /* NULL for 0. */
} BlockProduct;

/* One axis of a copy. */
typedef struct {
    ptrdiff_t size, target_stride, source_stride;
} Axis;

typedef struct {
    char *target;
    const char *source;
    Axis outer, middle, inner;
} Copy;

typedef enum { UNSIGNED, SIGNED } Signedness;

/* A `multiply` whose operands hold several factors in each word of `depth`; see narrow.h. */
typedef struct {
    int bits; /* Of a factor. */
    Signedness a, b;
    void (*multiply)(const BlockProduct *);
} NarrowKernel;

typedef struct {
    ptrdiff_t itemsize, lanes, tile_rows, tile_columns;
    const char *one;
    /* Vectors run along the rows of b and c, which must be contiguous. */
    void (*multiply)(const BlockProduct *);
    /* Vectors run along the rows of a and the columns of b, which must be contiguous. */
    void (*multiply_by_dots)(const BlockProduct *);
    /* As `multiply`, with row k of b at `b.data + offsets[k]`. Overruns the rows of b and c. */
    void (*multiply_shifted)(const BlockProduct *, const ptrdiff_t *offsets);
    /* Fast if the target is contiguous along `inner`, and the source along `inner` or `middle`. */
    void (*copy)(const Copy *);
    /* Only ACCUMULATE_U32 has these. The first lists what this CPU runs, fastest first, and ends
     * with one of 0 bits. The second turns `count` words into `pairs` words, in place: the low
     * `bits` of word i are joined by word `pairs + i`, or by 0 if there is none. */
    const NarrowKernel *(*narrow_kernels)(void);
    void (*pair_up)(uint32_t *words, ptrdiff_t pairs, ptrdiff_t count, int bits);
} Kernels;

typedef struct {
    Kernels kernels[4]; /* By `Accumulator`. */
    void (*widen_halves)(float *out, const uint16_t *in, ptrdiff_t n);
    void (*narrow_floats)(uint16_t *out, const float *in, ptrdiff_t n);
} gemm_table;

#endif
