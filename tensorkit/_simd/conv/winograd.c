/* Winograd's convolutions, on the points 0, +-NEAR, +-FAR and infinity. These lose several
 * times less accuracy than the customary 0, +-1 and +-2, in as many operations. */
#include "winograd.h"

#include "gemm/shape.h"

#define NEAR 0.625f
#define FAR 1.5f
#define NEAR2 (NEAR * NEAR)
#define FAR2 (FAR * FAR)

enum { TILE_ROWS = 6 };

#define AT(data, offset) (*(vec_f32 *)((data) + (offset)))

INLINE vec_f32 scale_add(f32 scale, vec_f32 x, vec_f32 sum)
{
    return fma_f32(splat_f32(scale), x, sum);
}

/* Evaluates a polynomial at `point` and at its negative, times `scale`. */
INLINE void evaluate(vec_f32 out[2], const vec_f32 *g, int taps, f32 point, f32 scale)
{
    const f32 square = point * point;
    vec_f32 even = scale_add(scale * square, g[2], scale * g[0]), odd = g[1];
    if (taps >= 4)
        odd = scale_add(square, g[3], odd);
    if (taps == 5)
        even = scale_add(scale * square * square, g[4], even);
    out[0] = scale_add(scale * point, odd, even);
    out[1] = scale_add(-scale * point, odd, even);
}

/* The kernel's polynomial at the points, over their Lagrange denominators. */
INLINE void kernel_points(vec_f32 out[6], const vec_f32 *g, int taps)
{
    out[0] = 1 / (NEAR2 * FAR2) * g[0];
    evaluate(out + 1, g, taps, NEAR, 1 / (2 * NEAR2 * (NEAR2 - FAR2)));
    evaluate(out + 3, g, taps, FAR, 1 / (2 * FAR2 * (FAR2 - NEAR2)));
    out[5] = g[taps - 1];
}

INLINE void input_points(vec_f32 out[6], const vec_f32 d[6], int taps)
{
    (void)taps;
    const vec_f32 near_even = scale_add(-FAR2, d[2], d[4]), near_odd = scale_add(-FAR2, d[1], d[3]);
    const vec_f32 far_even = scale_add(-NEAR2, d[2], d[4]), far_odd = scale_add(-NEAR2, d[1], d[3]);
    out[0] = scale_add(NEAR2 * FAR2, d[0], scale_add(-(NEAR2 + FAR2), d[2], d[4]));
    out[1] = scale_add(NEAR, near_odd, near_even);
    out[2] = scale_add(-NEAR, near_odd, near_even);
    out[3] = scale_add(FAR, far_odd, far_even);
    out[4] = scale_add(-FAR, far_odd, far_even);
    out[5] = scale_add(NEAR2 * FAR2, d[1], scale_add(-(NEAR2 + FAR2), d[3], d[5]));
}

INLINE void outputs_of_points(vec_f32 out[4], const vec_f32 m[6], int taps)
{
    const vec_f32 near_even = m[1] + m[2], near_odd = m[1] - m[2];
    const vec_f32 far_even = m[3] + m[4], far_odd = m[3] - m[4];
    out[0] = m[0] + near_even + far_even;
    if (taps == 5) {
        out[1] = scale_add(FAR, far_odd, scale_add(NEAR, near_odd, m[5]));
        return;
    }
    out[1] = scale_add(FAR, far_odd, NEAR * near_odd);
    if (taps == 4) {
        out[2] = scale_add(FAR2, far_even, scale_add(NEAR2, near_even, m[5]));
        return;
    }
    out[2] = scale_add(FAR2, far_even, NEAR2 * near_even);
    out[3] = scale_add(FAR2 * FAR, far_odd, scale_add(NEAR2 * NEAR, near_odd, m[5]));
}

typedef void Transform(vec_f32 *out, const vec_f32 *in, int taps);

/* A square of pixels. */
typedef struct {
    char *data;
    int side;
    ptrdiff_t row_stride, column_stride;
} Square;

/* Applies `transform` down the columns of `from`, and then along the rows. `bias` may be NULL. */
INLINE void transform_square(Transform *transform, const Square to, const Square from,
                             const char *bias, int taps)
{
    vec_f32 halfway[TILE_VECTORS][6][6], in[6], out[6];
    for (int j = 0; j < from.side; j++)
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
            const char *column = from.data + j * from.column_stride + v * VECTOR_BYTES;
            UNROLLED for (int i = 0; i < from.side; i++)
                in[i] = AT(column, i * from.row_stride);
            transform(out, in, taps);
            UNROLLED for (int i = 0; i < to.side; i++)
                halfway[v][i][j] = out[i];
        }
    for (int i = 0; i < to.side; i++)
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
            transform(out, halfway[v][i], taps);
            UNROLLED for (int j = 0; j < to.side; j++) {
                if (bias)
                    out[j] += AT(bias, v * VECTOR_BYTES);
                AT(to.data + i * to.row_stride, j * to.column_stride + v * VECTOR_BYTES) = out[j];
            }
        }
}

INLINE Square square_at(const char *data, int side, ptrdiff_t row_stride)
{
    return (Square){(char *)data, side, row_stride, TILE_BYTES};
}

INLINE Square spectrum(Spectra spectra, ptrdiff_t item)
{
    char *data = spectra.data + item * spectra.item_stride;
    return (Square){data, 6, 6 * spectra.point_stride, spectra.point_stride};
}

/* The next two branch on `taps` to make it a constant. */
static void transform_kernels(Spectra out, const char *kernels, ptrdiff_t count, int taps)
{
    for (ptrdiff_t item = 0; item < count; item++, kernels += taps * taps * TILE_BYTES)
        if (taps == 3)
            transform_square(kernel_points, spectrum(out, item),
                             square_at(kernels, 3, 3 * TILE_BYTES), NULL, 3);
        else if (taps == 4)
            transform_square(kernel_points, spectrum(out, item),
                             square_at(kernels, 4, 4 * TILE_BYTES), NULL, 4);
        else
            transform_square(kernel_points, spectrum(out, item),
                             square_at(kernels, 5, 5 * TILE_BYTES), NULL, 5);
}

static void transform_outputs(char *rows, ptrdiff_t row_stride, Spectra in, const char *bias,
                              ptrdiff_t count, int taps)
{
    for (ptrdiff_t item = 0; item < count; item++, rows += (7 - taps) * TILE_BYTES)
        if (taps == 3)
            transform_square(outputs_of_points, square_at(rows, 4, row_stride), spectrum(in, item),
                             bias, 3);
        else if (taps == 4)
            transform_square(outputs_of_points, square_at(rows, 3, row_stride), spectrum(in, item),
                             bias, 4);
        else
            transform_square(outputs_of_points, square_at(rows, 2, row_stride), spectrum(in, item),
                             bias, 5);
}

static void transform_inputs(Spectra out, const char *rows, ptrdiff_t row_stride, ptrdiff_t count,
                             int taps)
{
    for (ptrdiff_t item = 0; item < count; item++, rows += (7 - taps) * TILE_BYTES)
        transform_square(input_points, spectrum(out, item), square_at(rows, 6, row_stride), NULL,
                         taps);
}

INLINE i32 raised(i32 peak, const char *values, ptrdiff_t i)
{
    i32 bits;
    memcpy(&bits, values + i * sizeof bits, sizeof bits);
    bits &= INT32_MAX;
    return bits > peak ? bits : peak;
}

static i32 raise_peak(i32 peak, const char *values, ptrdiff_t count)
{
    enum { AT_ONCE = 4 * VECTOR_BYTES / sizeof peak };
    i32 peaks[AT_ONCE];
    for (int i = 0; i < AT_ONCE; i++)
        peaks[i] = peak;
    ptrdiff_t done = 0;
    for (; done + AT_ONCE <= count; done += AT_ONCE)
        for (int i = 0; i < AT_ONCE; i++)
            peaks[i] = raised(peaks[i], values, done + i);
    for (; done < count; done++)
        peak = raised(peak, values, done);
    for (int i = 0; i < AT_ONCE; i++)
        peak = raised(peak, (const char *)peaks, i);
    return peak;
}

/* Ignores NaN, which matters only if it reaches an output. */
INLINE vec_f32 larger_magnitude(vec_f32 peak, vec_f32 value)
{
    value = (vec_f32)((vec_i32)value & INT32_MAX);
#if defined(X86)
    return X86(max_ps)(value, peak);
#else
    const vec_i32 wins = value > peak;
    return (vec_f32)((wins & (vec_i32)value) | (~wins & (vec_i32)peak));
#endif
}

/* GEMM's tiles would spend much of so short a product on what it does not need. */
INLINE void multiply_tile(const int rows, char *c, const char *a, ptrdiff_t a_row, const char *b,
                          ptrdiff_t depth, int adding, vec_f32 *peak)
{
    vec_f32 sums[TILE_ROWS][TILE_VECTORS];
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++)
            sums[i][v] = splat_f32(0);
    do {
        vec_f32 right[TILE_VECTORS];
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++)
            right[v] = AT(b, v * VECTOR_BYTES);
        UNROLLED for (int i = 0; i < rows; i++)
            UNROLLED for (int v = 0; v < TILE_VECTORS; v++)
                sums[i][v] = scale_add(*(const f32 *)(a + i * a_row), right[v], sums[i][v]);
        a += sizeof(f32);
        b += TILE_BYTES;
    } while (--depth);
    vec_f32 largest = splat_f32(0);
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++, c += VECTOR_BYTES) {
            if (adding)
                sums[i][v] += AT(c, 0);
            AT(c, 0) = sums[i][v];
            largest = larger_magnitude(largest, sums[i][v]);
        }
    *peak = larger_magnitude(*peak, largest);
}

static i32 multiply(i32 peak, Spectra sums, Spectra inputs, Spectra kernels, ptrdiff_t count,
                    ptrdiff_t depth, int adding)
{
    const ptrdiff_t a_row = inputs.item_stride;
    vec_f32 largest = splat_f32(0);
    for (int point = 0; point < WINOGRAD_POINTS; point++) {
        const char *a = inputs.data + point * inputs.point_stride;
        const char *b = kernels.data + point * kernels.point_stride;
        char *c = sums.data + point * sums.point_stride;
        for (ptrdiff_t left = count; left > 0;) {
            const int rows = strip_height(left, TILE_ROWS);
            UNROLLED for (int height = TILE_ROWS; height > 0; height--)
                if (rows == height) /* Which makes it a constant. */
                    multiply_tile(height, c, a, a_row, b, depth, adding, &largest);
            left -= rows;
            a += rows * a_row;
            c += rows * TILE_BYTES;
        }
    }
    return raise_peak(peak, (const char *)&largest, sizeof largest / sizeof(f32));
}

static void add_squares_by_pixel(f32 *sums, const char *pixels, ptrdiff_t count)
{
    typedef VECTOR_OF(f32, 16) four;
    for (ptrdiff_t i = 0; i < count; i++, pixels += TILE_BYTES) {
        union { vec_f32 whole; four parts[VECTOR_BYTES / 16]; } squares = {{0}};
        UNROLLED for (int v = 0; v < TILE_BYTES; v += VECTOR_BYTES)
            squares.whole = fma_f32(AT(pixels, v), AT(pixels, v), squares.whole);
        four sum = squares.parts[0];
        UNROLLED for (int part = 1; part < VECTOR_BYTES / 16; part++)
            sum += squares.parts[part];
        sum += (four){sum[2], sum[3], sum[2], sum[3]};
        sums[i] += sum[0] + sum[1];
    }
}

static void add_squares_by_channel(f32 *restrict sums, const char *pixels, ptrdiff_t count)
{
    vec_f32 squares[TILE_VECTORS];
    memcpy(squares, sums, sizeof squares);
    for (ptrdiff_t i = 0; i < count; i++)
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++, pixels += VECTOR_BYTES)
            squares[v] = AT(pixels, 0) * AT(pixels, 0) + squares[v];
    memcpy(sums, squares, sizeof squares);
}

const winograd_table ISA_NAME(winograd) = {
    .transform_kernels = transform_kernels,
    .transform_inputs = transform_inputs,
    .transform_outputs = transform_outputs,
    .multiply = multiply,
    .add_squares_by_pixel = add_squares_by_pixel,
    .add_squares_by_channel = add_squares_by_channel,
    .raise_peak = raise_peak,
};
