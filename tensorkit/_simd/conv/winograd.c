/* Winograd's F(4 x 4, 3 x 3), on the points 0, +-NEAR, +-FAR and infinity. These lose several
 * times less accuracy than the customary 0, +-1 and +-2, in as many operations. */
#include "winograd.h"

#include "gemm/shape.h"

#define NEAR 0.625f
#define FAR 1.5f
#define NEAR2 (NEAR * NEAR)
#define FAR2 (FAR * FAR)

#define AT(data, offset) (*(vec_f32 *)((data) + (offset)))

INLINE vec_f32 scale_add(f32 scale, vec_f32 x, vec_f32 sum)
{
    return fma_f32(splat_f32(scale), x, sum);
}

/* Evaluates a polynomial at the points, over their Lagrange denominators. */
INLINE void kernel_points(vec_f32 out[6], const vec_f32 g[3])
{
    const f32 near = 1 / (2 * NEAR2 * (NEAR2 - FAR2)), far = 1 / (2 * FAR2 * (FAR2 - NEAR2));
    const vec_f32 near_even = scale_add(near * NEAR2, g[2], near * g[0]);
    const vec_f32 far_even = scale_add(far * FAR2, g[2], far * g[0]);
    out[0] = 1 / (NEAR2 * FAR2) * g[0];
    out[1] = scale_add(near * NEAR, g[1], near_even);
    out[2] = scale_add(-near * NEAR, g[1], near_even);
    out[3] = scale_add(far * FAR, g[1], far_even);
    out[4] = scale_add(-far * FAR, g[1], far_even);
    out[5] = g[2];
}

INLINE void input_points(vec_f32 out[6], const vec_f32 d[6])
{
    const vec_f32 near_even = scale_add(-FAR2, d[2], d[4]), near_odd = scale_add(-FAR2, d[1], d[3]);
    const vec_f32 far_even = scale_add(-NEAR2, d[2], d[4]), far_odd = scale_add(-NEAR2, d[1], d[3]);
    out[0] = scale_add(NEAR2 * FAR2, d[0], scale_add(-(NEAR2 + FAR2), d[2], d[4]));
    out[1] = scale_add(NEAR, near_odd, near_even);
    out[2] = scale_add(-NEAR, near_odd, near_even);
    out[3] = scale_add(FAR, far_odd, far_even);
    out[4] = scale_add(-FAR, far_odd, far_even);
    out[5] = scale_add(NEAR2 * FAR2, d[1], scale_add(-(NEAR2 + FAR2), d[3], d[5]));
}

INLINE void outputs_of_points(vec_f32 out[4], const vec_f32 m[6])
{
    const vec_f32 near_even = m[1] + m[2], near_odd = m[1] - m[2];
    const vec_f32 far_even = m[3] + m[4], far_odd = m[3] - m[4];
    out[0] = m[0] + near_even + far_even;
    out[1] = scale_add(FAR, far_odd, NEAR * near_odd);
    out[2] = scale_add(FAR2, far_even, NEAR2 * near_even);
    out[3] = scale_add(FAR2 * FAR, far_odd, scale_add(NEAR2 * NEAR, near_odd, m[5]));
}

typedef void Transform(vec_f32 *out, const vec_f32 *in);

/* A square of pixels. */
typedef struct {
    char *data;
    int side;
    ptrdiff_t row_stride, column_stride;
} Square;

/* Applies `transform` down the columns of `from`, and then along the rows. `bias` may be NULL. */
INLINE void transform_square(Transform *transform, const Square to, const Square from,
                             const char *bias)
{
    vec_f32 halfway[TILE_VECTORS][6][6], in[6], out[6];
    for (int j = 0; j < from.side; j++)
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
            const char *column = from.data + j * from.column_stride + v * VECTOR_BYTES;
            UNROLLED for (int i = 0; i < from.side; i++)
                in[i] = AT(column, i * from.row_stride);
            transform(out, in);
            UNROLLED for (int i = 0; i < to.side; i++)
                halfway[v][i][j] = out[i];
        }
    for (int i = 0; i < to.side; i++)
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
            transform(out, halfway[v][i]);
            UNROLLED for (int j = 0; j < to.side; j++) {
                if (bias)
                    out[j] += AT(bias, v * VECTOR_BYTES);
                AT(to.data + i * to.row_stride, j * to.column_stride + v * VECTOR_BYTES) = out[j];
            }
        }
}

INLINE Square spectrum(Spectra spectra, ptrdiff_t item)
{
    char *data = spectra.data + item * spectra.item_stride;
    return (Square){data, 6, 6 * spectra.point_stride, spectra.point_stride};
}

static void transform_kernels(Spectra out, const char *kernels, ptrdiff_t count)
{
    for (ptrdiff_t item = 0; item < count; item++, kernels += 9 * TILE_BYTES)
        transform_square(kernel_points, spectrum(out, item),
                         (Square){(char *)kernels, 3, 3 * TILE_BYTES, TILE_BYTES}, NULL);
}

static void transform_inputs(Spectra out, const char *rows, ptrdiff_t row_stride, ptrdiff_t count)
{
    for (ptrdiff_t item = 0; item < count; item++, rows += 4 * TILE_BYTES)
        transform_square(input_points, spectrum(out, item),
                         (Square){(char *)rows, 6, row_stride, TILE_BYTES}, NULL);
}

static void transform_outputs(char *rows, ptrdiff_t row_stride, Spectra in, const char *bias,
                              ptrdiff_t count)
{
    for (ptrdiff_t item = 0; item < count; item++, rows += 4 * TILE_BYTES)
        transform_square(outputs_of_points, (Square){rows, 4, row_stride, TILE_BYTES},
                         spectrum(in, item), bias);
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

static i32 raise_peak(i32 peak, const char *values, ptrdiff_t count)
{
    for (ptrdiff_t i = 0; i < count; i++) {
        i32 bits;
        memcpy(&bits, values + i * sizeof bits, sizeof bits);
        bits &= INT32_MAX;
        peak = bits > peak ? bits : peak;
    }
    return peak;
}

const winograd_table ISA_NAME(winograd) = {
    .transform_kernels = transform_kernels,
    .transform_inputs = transform_inputs,
    .transform_outputs = transform_outputs,
    .add_squares_by_pixel = add_squares_by_pixel,
    .add_squares_by_channel = add_squares_by_channel,
    .raise_peak = raise_peak,
};
