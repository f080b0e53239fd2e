/* Windows that keep channels apart: depthwise convolution and pooling, in float32 and float64.
 *
 * In `reduce`, vectors run across channels, so they are full and aligned at any stride and on any
 * size of image. Its "pixel" is PIXEL_BYTES of neighbouring channels. In `filter`, they run along
 * the rows of one channel, which then needs no transposing. Strides are in bytes. */
#ifndef TENSORKIT_WINDOWS_H
#define TENSORKIT_WINDOWS_H

#include <stddef.h>

#include "isa.h"

enum {
    PIXEL_BYTES = 64,
    FILTER_TAPS = 3, /* On a side. Larger kernels repay the transposing. */
};

typedef enum { WEIGHTED_SUM, AVERAGE, MAXIMUM } Reduction;

typedef struct {
    Reduction reduction;
    char *out; /* `rows` by `columns` pixels, end to end. */
    const char *pixels;
    ptrdiff_t rows, columns, row_stride, column_stride; /* The strides are between windows. */
    ptrdiff_t taps;
    const ptrdiff_t *offsets; /* Of each tap, from its window's corner. */
    const char *weights;      /* For a weighted sum: a pixel for each tap, then one of biases. */
} Windows;

/* Weighted sums over one plane with contiguous rows. Offsets along a row must fit 31 bits. */
typedef struct {
    char *out;
    ptrdiff_t rows, columns, out_stride;
    const char *pixels;
    ptrdiff_t height, width, row_stride;
    ptrdiff_t top, left; /* The first window's corner, which is negative in the padding. */
    ptrdiff_t stride;    /* In pixels, along both axes: 1 or 2. */
    const char *weights;
    const char *bias; /* NULL for 0. */
} Filter;

typedef struct {
    /* Both are indexed by `Accumulator`. */
    void (*reduce[2])(const Windows *);
    void (*filter[2])(const Filter *);
    ptrdiff_t shortest_filtered_row; /* Of `out`, in bytes. */
} windows_table;

#endif
