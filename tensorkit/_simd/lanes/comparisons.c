/* Comparing numbers into flags of one byte, and selecting by such flags.
 *
 * On x86 they are spelled out, for two reasons. Compilers are slow at changing the width of an
 * element. And their vector comparisons raise the "invalid" flag for a NaN, which makes the machine
 * run the tile again. */
#include "maps.h"

#define EACH_FLOAT_COMPARISON(X, T, vector)                                        \
    X(less, T, __builtin_isless(x, y), vector(x, y, _CMP_LT_OQ), 0)                \
    X(less_equal, T, __builtin_islessequal(x, y), vector(x, y, _CMP_LE_OQ), 0)     \
    X(equal, T, x == y, vector(x, y, _CMP_EQ_OQ), 0)                               \
    X(not_equal, T, x != y, vector(x, y, _CMP_EQ_OQ), 1)

/* The name, the type, the scalar form, the vector form, and whether that gives the opposite. */
#define EACH_COMPARISON(X)                                                         \
    EACH_FLOAT_COMPARISON(X, f32, COMPARE_F32)                                     \
    EACH_FLOAT_COMPARISON(X, f64, COMPARE_F64)                                     \
    X(less, i64, x < y, _mm256_cmpgt_epi64(y, x), 0)                               \
    X(less_equal, i64, x <= y, _mm256_cmpgt_epi64(x, y), 1)                        \
    X(equal, i64, x == y, _mm256_cmpeq_epi64(x, y), 0)                             \
    X(not_equal, i64, x != y, _mm256_cmpeq_epi64(x, y), 1)                         \
    X(less, u64, x < y, _mm256_cmpgt_epi64(y ^ INT64_MIN, x ^ INT64_MIN), 0)       \
    X(less_equal, u64, x <= y, _mm256_cmpgt_epi64(x ^ INT64_MIN, y ^ INT64_MIN), 1)

#if defined(X86)
#define COMPARE_F32(x, y, predicate) (__m256i) _mm256_cmp_ps((__m256)x, (__m256)y, predicate)
#define COMPARE_F64(x, y, predicate) (__m256i) _mm256_cmp_pd((__m256d)x, (__m256d)y, predicate)

enum { BLOCK = 32 }; /* The flags in one vector. */

/* A step of 0 repeats one element. */
INLINE __m256i load(const char *at, ptrdiff_t step, int size)
{
    if (step)
        return _mm256_loadu_si256((const __m256i *)at);
    return size == 4 ? _mm256_broadcastd_epi32(_mm_loadu_si32(at))
                     : _mm256_broadcastq_epi64(_mm_loadu_si64(at));
}

/* One flag for each element of `size` vectors of masks. */
INLINE __m256i packed(__m256i masks[8], int size, int inverts)
{
    for (int k = 0; size == 8 && k < 4; k++)
        masks[k] = _mm256_packs_epi32(masks[2 * k], masks[2 * k + 1]);
    __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32(masks[0], masks[1]),
                                       _mm256_packs_epi32(masks[2], masks[3]));
    /* Packing stays inside each half of a vector. */
    if (size == 4)
        bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    else
        bytes = _mm256_shuffle_epi8(_mm256_permute4x64_epi64(bytes, 0xd8),
                                    _mm256_broadcastsi128_si256(_mm_setr_epi8(
                                        0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15)));
    return inverts ? _mm256_add_epi8(bytes, _mm256_set1_epi8(1)) : _mm256_abs_epi8(bytes);
}

#define DEFINE_COMPARISON(name, T, scalar, vector, inverts)                                    \
    INLINE ptrdiff_t name##_blocks_##T(u8 *out, const char *a, int a_step, const char *b,      \
                                       int b_step, ptrdiff_t length)                           \
    {                                                                                          \
        const __m256i x0 = load(a, 0, sizeof(T)), y0 = load(b, 0, sizeof(T));                  \
        ptrdiff_t i = 0;                                                                       \
        for (; i + BLOCK <= length; i += BLOCK) {                                              \
            __m256i masks[8];                                                                  \
            _Pragma("GCC unroll 8") for (int k = 0; k < (int)sizeof(T); k++) {                 \
                const ptrdiff_t at = i * sizeof(T) + k * sizeof(__m256i);                      \
                const __m256i x = a_step ? load(a + at, 1, 0) : x0;                            \
                const __m256i y = b_step ? load(b + at, 1, 0) : y0;                            \
                masks[k] = vector;                                                             \
            }                                                                                  \
            _mm256_storeu_si256((__m256i *)(out + i), packed(masks, sizeof(T), inverts));      \
        }                                                                                      \
        return i;                                                                              \
    }                                                                                          \
    static void name##_##T(const tile *t)                                                      \
    {                                                                                          \
        const view out = t->views[0], a = t->views[1], b = t->views[2];                        \
        const int has_blocks = out.step == 1 && out.length >= BLOCK;                           \
        for (ptrdiff_t l = 0, lanes = t->lanes; l < lanes; l++) {                              \
            u8 *to = &AT(u8, out, l, 0);                                                       \
            const char *xs = &AT(char, a, l, 0), *ys = &AT(char, b, l, 0);                     \
            ptrdiff_t i = 0;                                                                   \
            if (has_blocks && a.step == sizeof(T) && b.step == sizeof(T))                      \
                i = name##_blocks_##T(to, xs, 1, ys, 1, out.length);                           \
            else if (has_blocks && a.step == sizeof(T) && b.step == 0)                         \
                i = name##_blocks_##T(to, xs, 1, ys, 0, out.length);                           \
            else if (has_blocks && a.step == 0 && b.step == sizeof(T))                         \
                i = name##_blocks_##T(to, xs, 0, ys, 1, out.length);                           \
            for (; i < out.length; i++) {                                                      \
                const T x = AT(T, a, l, i), y = AT(T, b, l, i);                                \
                AT(u8, out, l, i) = scalar;                                                    \
            }                                                                                  \
        }                                                                                      \
    }

INLINE ptrdiff_t select_vectors(char *out, const u8 *flags, const char *a, int a_step,
                                const char *b, int b_step, ptrdiff_t length, int size)
{
    const __m256i x0 = load(a, 0, size), y0 = load(b, 0, size), zero = _mm256_setzero_si256();
    const ptrdiff_t width = sizeof(__m256i) / size;
    ptrdiff_t i = 0;
    _Pragma("GCC unroll 4") for (; i + width <= length; i += width) {
        const __m256i is_clear =
            size == 4 ? _mm256_cmpeq_epi32(_mm256_cvtepu8_epi32(_mm_loadu_si64(flags + i)), zero)
                      : _mm256_cmpeq_epi64(_mm256_cvtepu8_epi64(_mm_loadu_si32(flags + i)), zero);
        const __m256i x = a_step ? load(a + i * size, 1, 0) : x0;
        const __m256i y = b_step ? load(b + i * size, 1, 0) : y0;
        _mm256_storeu_si256((__m256i *)(out + i * size), _mm256_blendv_epi8(x, y, is_clear));
    }
    return i;
}

INLINE void select_by_flags(const tile *t, int size)
{
    const view out = t->views[0], flags = t->views[1], a = t->views[2], b = t->views[3];
    const int has_vectors = out.step == size && flags.step == 1 && out.length >= 8
                            && (!a.step || a.step == size) && (!b.step || b.step == size);
    for (ptrdiff_t l = 0, lanes = t->lanes; l < lanes; l++) {
        char *to = &AT(char, out, l, 0);
        const char *xs = &AT(char, a, l, 0), *ys = &AT(char, b, l, 0);
        const u8 *set = &AT(u8, flags, l, 0);
        ptrdiff_t i = 0;
        if (has_vectors && a.step)
            i = b.step ? select_vectors(to, set, xs, 1, ys, 1, out.length, size)
                       : select_vectors(to, set, xs, 1, ys, 0, out.length, size);
        else if (has_vectors)
            i = b.step ? select_vectors(to, set, xs, 0, ys, 1, out.length, size)
                       : select_vectors(to, set, xs, 0, ys, 0, out.length, size);
        for (; i < out.length; i++)
            memmove(to + i * out.step, set[i * flags.step] ? xs + i * a.step : ys + i * b.step, size);
    }
}

static void where_4(const tile *t) { select_by_flags(t, 4); }
static void where_8(const tile *t) { select_by_flags(t, 8); }
#else
#define DEFINE_COMPARISON(name, T, scalar, vector, inverts) BINARY_KERNEL(name##_##T, u8, T, scalar)
TERNARY_KERNEL(where_4, u8, u32, w ? x : y)
TERNARY_KERNEL(where_8, u8, u64, w ? x : y)
#endif

EACH_COMPARISON(DEFINE_COMPARISON)
TERNARY_KERNEL(where_1, u8, u8, w ? x : y)
TERNARY_KERNEL(where_2, u8, u16, w ? x : y)

#define LIST(name, T, ...) KERNEL(name##_##T, "ee", 1, sizeof(T), sizeof(T)),

const kernel_entry ISA_NAME(comparisons)[] = {
    EACH_COMPARISON(LIST)
    KERNEL(where_1, "eee", 1, 1, 1, 1),
    KERNEL(where_2, "eee", 2, 1, 2, 2),
    KERNEL(where_4, "eee", 4, 1, 4, 4),
    KERNEL(where_8, "eee", 8, 1, 8, 8),
    {0},
};
