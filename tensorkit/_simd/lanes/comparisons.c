/* Ordering floats. A compiler's vector comparisons raise the "invalid" flag for a NaN, and a raised
 * flag slows the machine down, so on x86 they are spelled out with the quiet predicates. */
#include "maps.h"

#if defined(X86)
enum { BLOCK = 32 };

/* Eight comparisons, as 32-bit masks. A step of 0 repeats one element. */
#define DEFINE_EIGHT(name, predicate)                                                            \
    INLINE __m256i name##_eight_f32(const f32 *x, int x_step, const f32 *y, int y_step)          \
    {                                                                                            \
        return (__m256i)_mm256_cmp_ps(x_step ? _mm256_loadu_ps(x) : _mm256_set1_ps(*x),          \
                                      y_step ? _mm256_loadu_ps(y) : _mm256_set1_ps(*y), predicate); \
    }                                                                                            \
    INLINE __m256i name##_eight_f64(const f64 *x, int x_step, const f64 *y, int y_step)          \
    {                                                                                            \
        __m256 four[2];                                                                          \
        for (int k = 0; k < 2; k++)                                                              \
            four[k] = (__m256)_mm256_cmp_pd(                                                     \
                x_step ? _mm256_loadu_pd(x + 4 * k) : _mm256_set1_pd(*x),                        \
                y_step ? _mm256_loadu_pd(y + 4 * k) : _mm256_set1_pd(*y), predicate);            \
        return _mm256_permute4x64_epi64((__m256i)_mm256_shuffle_ps(four[0], four[1], 0x88), 0xd8); \
    }

DEFINE_EIGHT(less, _CMP_LT_OQ)
DEFINE_EIGHT(less_equal, _CMP_LE_OQ)

INLINE void store_flags(u8 *out, const __m256i masks[4])
{
    const __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32(masks[0], masks[1]),
                                             _mm256_packs_epi32(masks[2], masks[3]));
    const __m256i ordered = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    _mm256_storeu_si256((__m256i *)out, _mm256_abs_epi8(ordered));
}

#define DEFINE(name, T, compare)                                                                 \
    INLINE ptrdiff_t name##_blocks_##T(u8 *out, const T *x, int x_step, const T *y, int y_step,  \
                                       ptrdiff_t length)                                         \
    {                                                                                            \
        const T x0 = *x, y0 = *y;                                                                \
        ptrdiff_t i = 0;                                                                         \
        for (; i + BLOCK <= length; i += BLOCK) {                                                \
            __m256i masks[4];                                                                    \
            for (int k = 0; k < 4; k++)                                                          \
                masks[k] = name##_eight_##T(x_step ? x + i + 8 * k : &x0, x_step,                \
                                            y_step ? y + i + 8 * k : &y0, y_step);               \
            store_flags(out + i, masks);                                                         \
        }                                                                                        \
        return i;                                                                                \
    }                                                                                            \
    static void name##_##T(const tile *t)                                                        \
    {                                                                                            \
        const view out = t->views[0], a = t->views[1], b = t->views[2];                          \
        for (ptrdiff_t l = 0, lanes = t->lanes; l < lanes; l++) {                                \
            u8 *to = &AT(u8, out, l, 0);                                                         \
            const T *x = &AT(T, a, l, 0), *y = &AT(T, b, l, 0);                                  \
            ptrdiff_t i = 0;                                                                     \
            if (out.step == 1 && a.step == sizeof(T) && b.step == sizeof(T))                     \
                i = name##_blocks_##T(to, x, 1, y, 1, out.length);                               \
            else if (out.step == 1 && a.step == sizeof(T) && b.step == 0)                        \
                i = name##_blocks_##T(to, x, 1, y, 0, out.length);                               \
            else if (out.step == 1 && a.step == 0 && b.step == sizeof(T))                        \
                i = name##_blocks_##T(to, x, 0, y, 1, out.length);                               \
            for (; i < out.length; i++)                                                          \
                AT(u8, out, l, i) = compare(AT(T, a, l, i), AT(T, b, l, i));                     \
        }                                                                                        \
    }
#else
#define DEFINE(name, T, compare) BINARY_KERNEL(name##_##T, u8, T, compare(x, y))
#endif

#define EACH_COMPARISON(X)                                                    \
    X(less, f32, __builtin_isless) X(less_equal, f32, __builtin_islessequal)  \
    X(less, f64, __builtin_isless) X(less_equal, f64, __builtin_islessequal)
#define LIST(name, T, compare) KERNEL(name##_##T, "ee", 1, sizeof(T), sizeof(T)),

EACH_COMPARISON(DEFINE)

const kernel_entry ISA_NAME(comparisons)[] = {EACH_COMPARISON(LIST){0}};
