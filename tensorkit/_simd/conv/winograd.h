/* The transforms of Winograd's convolutions, in float32.
 *
 * A tile has 6 x 6 inputs. The kernel has 3 to 5 `taps` on a side, and the outputs `7 - taps`.
 *
 * Each works on a panel of channels, as wide as a tile of the product, so vectors run across
 * channels. A "pixel" below is one value for each channel of the panel. Strides are in bytes. */
#ifndef TENSORKIT_WINOGRAD_H
#define TENSORKIT_WINOGRAD_H

#include <stddef.h>
#include <stdint.h>

#include "isa.h"

enum { WINOGRAD_INPUTS = 6, WINOGRAD_POINTS = 36 };

/* Pixels in the transformed domain: for each of the 36 points, a series of items. */
typedef struct {
    char *data;
    ptrdiff_t point_stride, item_stride;
} Spectra;

typedef struct {
    /* Each kernel is `taps * taps` pixels. */
    void (*transform_kernels)(Spectra out, const char *kernels, ptrdiff_t count, int taps);
    /* The tiles overlap along 6 rows of pixels. */
    void (*transform_inputs)(Spectra out, const char *rows, ptrdiff_t row_stride, ptrdiff_t count,
                             int taps);
    /* The tiles abut along `7 - taps` rows of pixels. `bias` is one pixel. */
    void (*transform_outputs)(char *rows, ptrdiff_t row_stride, Spectra in, const char *bias,
                              ptrdiff_t count, int taps);
    /* At each point, multiplies `count` inputs of `depth` channels by `depth` kernels, whose items
     * abut, as do those of the sums. Returns `peak`, raised by the sums. `depth` is not 0. */
    int32_t (*multiply)(int32_t peak, Spectra sums, Spectra inputs, Spectra kernels,
                        ptrdiff_t count, ptrdiff_t depth, int adding);
    /* Both add the squares of `count` pixels: to one sum for each pixel, or for each channel. */
    void (*add_squares_by_pixel)(float *sums, const char *pixels, ptrdiff_t count);
    void (*add_squares_by_channel)(float *sums, const char *pixels, ptrdiff_t count);
    /* The greater of `peak` and the largest magnitude, as bits: NaN ranks highest. */
    int32_t (*raise_peak)(int32_t peak, const char *values, ptrdiff_t count);
} winograd_table;

#endif
