/* Windows that keep channels apart: depthwise convolution and pooling, in float32 and float64.
 *
 * Vectors run across channels, so they are full and aligned at any stride and on any size of image.
 * A "pixel" below is PIXEL_BYTES of neighbouring channels. Strides are in bytes. */
#ifndef TENSORKIT_WINDOWS_H
#define TENSORKIT_WINDOWS_H

#include <stddef.h>

#include "isa.h"

enum { PIXEL_BYTES = 64 };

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

typedef struct {
    void (*reduce[2])(const Windows *); /* By `Accumulator`. */
} windows_table;

#endif
