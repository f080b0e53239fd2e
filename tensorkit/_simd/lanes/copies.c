/* Moving elements between arrays and tiles. Either side may be unaligned. */
#include "kernel.h"
#include "registers.h"

/* Writes BLOCK_ROWS(size) rows of BLOCK_COLUMNS(size) from as many columns of `in`. */
#define BLOCK_ROWS(size) (16 / (size))

#if defined(X86)
#define WIDE_COLUMNS(size) (32 / (size))

/* Loading halves straight into place leaves only shuffles that stay inside a half. */
INLINE __m256 load_halves(const char *low, const char *high)
{
    return _mm256_loadu2_m128((const f32 *)high, (const f32 *)low);
}

INLINE void transpose_wide(char *out, ptrdiff_t row, const char *in, ptrdiff_t column, int size)
{
    if (size == 8) {
        const __m256d a = (__m256d)load_halves(in, in + 2 * column);
        const __m256d b = (__m256d)load_halves(in + column, in + 3 * column);
        _mm256_storeu_pd((f64 *)out, _mm256_unpacklo_pd(a, b));
        _mm256_storeu_pd((f64 *)(out + row), _mm256_unpackhi_pd(a, b));
        return;
    }
    __m256 v[4];
    for (int i = 0; i < 4; i++)
        v[i] = load_halves(in + i * column, in + (i + 4) * column);
    const __m256 low01 = _mm256_unpacklo_ps(v[0], v[1]), low23 = _mm256_unpacklo_ps(v[2], v[3]);
    const __m256 high01 = _mm256_unpackhi_ps(v[0], v[1]), high23 = _mm256_unpackhi_ps(v[2], v[3]);
    _mm256_storeu_ps((f32 *)out, _mm256_shuffle_ps(low01, low23, 0x44));
    _mm256_storeu_ps((f32 *)(out + row), _mm256_shuffle_ps(low01, low23, 0xee));
    _mm256_storeu_ps((f32 *)(out + 2 * row), _mm256_shuffle_ps(high01, high23, 0x44));
    _mm256_storeu_ps((f32 *)(out + 3 * row), _mm256_shuffle_ps(high01, high23, 0xee));
}
#else
#define WIDE_COLUMNS(size) BLOCK_ROWS(size)
#define transpose_wide transpose_square
#endif

typedef VECTOR_OF(i32, 16) quad;
typedef VECTOR_OF(i64, 16) pair;

INLINE void transpose_square(char *out, ptrdiff_t row, const char *in, ptrdiff_t column, int size)
{
    pair v[4];
    for (int i = 0; i < BLOCK_ROWS(size); i++)
        v[i] = *(const pair *)(in + i * column);
    if (size == 4) {
        const quad a = (quad)v[0], b = (quad)v[1], c = (quad)v[2], d = (quad)v[3];
        v[0] = (pair)SHUFFLE(quad, a, b, 0, 4, 1, 5);
        v[1] = (pair)SHUFFLE(quad, c, d, 0, 4, 1, 5);
        v[2] = (pair)SHUFFLE(quad, a, b, 2, 6, 3, 7);
        v[3] = (pair)SHUFFLE(quad, c, d, 2, 6, 3, 7);
    }
    for (int i = 0; i < BLOCK_ROWS(size); i += 2) {
        *(pair *)(out + i * row) = SHUFFLE(pair, v[i], v[i + 1], 0, 2);
        *(pair *)(out + (i + 1) * row) = SHUFFLE(pair, v[i], v[i + 1], 1, 3);
    }
}

typedef VECTOR_OF(u8, 16) sixteen;

/* Interleaving the first eight rows with the last, four times over, transposes 16 x 16 bytes. */
INLINE void transpose_bytes(char *out, ptrdiff_t row, const char *in, ptrdiff_t column)
{
    sixteen v[16], mixed[16];
    for (int i = 0; i < 16; i++)
        v[i] = *(const sixteen *)(in + i * column);
    for (int round = 0; round < 4; round++) {
        for (int i = 0; i < 8; i++) {
            mixed[2 * i] = SHUFFLE(sixteen, v[i], v[i + 8], 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21,
                                   6, 22, 7, 23);
            mixed[2 * i + 1] = SHUFFLE(sixteen, v[i], v[i + 8], 8, 24, 9, 25, 10, 26, 11, 27, 12, 28,
                                       13, 29, 14, 30, 15, 31);
        }
        memcpy(v, mixed, sizeof v);
    }
    for (int i = 0; i < 16; i++)
        *(sixteen *)(out + i * row) = v[i];
}

/* The last block of each dimension overlaps the one before, instead of being a smaller one. */
INLINE void transpose_block(const view out, const view in, ptrdiff_t rows, ptrdiff_t row,
                            ptrdiff_t column, int size, int wide)
{
    row = at_most(row, rows - BLOCK_ROWS(size));
    column = at_most(column, out.length - (wide ? WIDE_COLUMNS(size) : BLOCK_ROWS(size)));
    char *to = out.data + row * out.lane + column * size;
    const char *from = in.data + row * size + column * in.step;
    if (size == 1)
        transpose_bytes(to, out.lane, from, in.step);
    else if (wide)
        transpose_wide(to, out.lane, from, in.step, size);
    else
        transpose_square(to, out.lane, from, in.step, size);
}

/* Works in squares of one cache line a side, so that each line is finished while it is hot. */
INLINE void transpose(const view out, const view in, ptrdiff_t rows, int size, int wide)
{
    const ptrdiff_t line = 64 / size, columns = wide ? WIDE_COLUMNS(size) : BLOCK_ROWS(size);
    if (rows <= out.length)
        for (ptrdiff_t first = 0; first < out.length; first += line)
            for (ptrdiff_t r = 0; r < rows; r += BLOCK_ROWS(size))
                for (ptrdiff_t c = first; c < first + line; c += columns)
                    transpose_block(out, in, rows, r, c, size, wide);
    else
        for (ptrdiff_t first = 0; first < rows; first += line)
            for (ptrdiff_t c = 0; c < out.length; c += columns)
                for (ptrdiff_t r = first; r < first + line; r += BLOCK_ROWS(size))
                    transpose_block(out, in, rows, r, c, size, wide);
}

enum { ROWS_AHEAD = 6, LONGEST_PREFETCHED_ROW = 2048 };

/* Rows far apart defeat the hardware prefetcher, so the next ones are asked for by hand. */
INLINE void copy_rows(const view out, const view in, ptrdiff_t rows, ptrdiff_t bytes)
{
    for (ptrdiff_t r = 0; r < rows; r++) {
        char *to = out.data + r * out.lane;
        const char *from = in.data + r * in.lane;
        if (bytes < VECTOR_BYTES || bytes > LONGEST_PREFETCHED_ROW) {
            memcpy(to, from, bytes);
            continue;
        }
        const ptrdiff_t ahead = r + ROWS_AHEAD < rows ? ROWS_AHEAD : 0;
        for (ptrdiff_t i = 0; i < bytes; i += VECTOR_BYTES) {
            const ptrdiff_t at = at_most(i, bytes - VECTOR_BYTES);
            __builtin_prefetch(from + ahead * in.lane + at);
            __builtin_prefetch(to + ahead * out.lane + at, 1);
            *(vec_i32 *)(to + at) = *(const vec_i32 *)(from + at);
        }
    }
}

INLINE void copy(const tile *t, int size)
{
    const view out = t->views[0], in = t->views[1];
    const ptrdiff_t rows = t->lanes;
    const int transposes = size != 2 && out.step == size && in.lane == size
                           && at_most(rows, out.length) >= BLOCK_ROWS(size);
    if (out.step == size && in.step == size)
        copy_rows(out, in, rows, out.length * size);
    else if (transposes && size > 1 && out.length >= WIDE_COLUMNS(size))
        transpose(out, in, rows, size, 1);
    else if (transposes)
        transpose(out, in, rows, size, 0);
    else
        for (ptrdiff_t r = 0; r < rows; r++) {
            char *to = &AT(char, out, r, 0);
            const char *from = &AT(char, in, r, 0);
            if (out.step == size && in.step == 0) {
                u64 element = 0;
                memcpy(&element, from, size);
                for (ptrdiff_t i = 0; i < out.length; i++)
                    memcpy(to + i * size, &element, size);
            } else {
                _Pragma("GCC unroll 4") for (ptrdiff_t i = 0; i < out.length; i++)
                    memcpy(to + i * out.step, from + i * in.step, size);
            }
        }
}

INLINE void swap_bytes(const tile *t, int size)
{
    const view out = t->views[0], in = t->views[1];
    for (ptrdiff_t l = 0, lanes = t->lanes; l < lanes; l++)
        for (ptrdiff_t i = 0; i < out.length; i++) {
            char bytes[8];
            for (int b = 0; b < size; b++)
                bytes[b] = (&AT(char, in, l, i))[size - 1 - b];
            memcpy(&AT(char, out, l, i), bytes, size);
        }
}

INLINE void copy_last(const tile *t, int size)
{
    const view out = t->views[0], in = t->views[1];
    for (ptrdiff_t l = 0, lanes = t->lanes; l < lanes; l++)
        memcpy(&AT(char, out, l, 0), &AT(char, in, l, in.length - 1), size);
}

#define EACH_SIZE(X) X(1) X(2) X(4) X(8)
#define DEFINE(size)                                                \
    static void copy_##size(const tile *t) { copy(t, size); }       \
    static void swap_##size(const tile *t) { swap_bytes(t, size); } \
    static void last_##size(const tile *t) { copy_last(t, size); }
#define LIST(size)                                                              \
    KERNEL(copy_##size, "e", size, size), KERNEL(swap_##size, "e", size, size), \
    KERNEL(last_##size, "m", size, size),

EACH_SIZE(DEFINE)

const kernel_entry ISA_NAME(copies)[] = {EACH_SIZE(LIST){0}};
