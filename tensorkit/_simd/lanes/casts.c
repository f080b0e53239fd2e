/* Conversions between dtypes, as C and therefore NumPy do them. Half floats go through f32. */
#include "half.h"
#include "maps.h"

typedef u8 b8;

/* Between integers only the source's sign matters, so those targets are named as unsigned. */
#define FROM_INTEGER(X, In, value)                                                       \
    X(In, b8, x != 0) X(In, u8, (u8)value) X(In, u16, (u16)value) X(In, u32, (u32)value) \
    X(In, u64, (u64)value) X(In, f32, (f32)value) X(In, f64, (f64)value)

#define FROM_FLOAT(X, In)                                                              \
    X(In, b8, x != 0) X(In, u8, (u8)(i32)x) X(In, u16, (u16)(i32)x) X(In, i32, (i32)x) \
    X(In, u32, (u32)x) X(In, i64, (i64)x) X(In, u64, (u64)x)

#define EACH_CAST(X)                                                                 \
    FROM_INTEGER(X, b8, (x != 0)) FROM_INTEGER(X, i8, x) FROM_INTEGER(X, u8, x)      \
    FROM_INTEGER(X, i16, x) FROM_INTEGER(X, u16, x) FROM_INTEGER(X, i32, x)          \
    FROM_INTEGER(X, u32, x) FROM_INTEGER(X, i64, x) FROM_INTEGER(X, u64, x)          \
    FROM_FLOAT(X, f32) FROM_FLOAT(X, f64) X(f32, f64, x) X(f64, f32, (f32)x)         \
    X(f64, f16, float_to_half(rounded_to_odd(x)))

/* Keeps the fact that bits were lost, so that rounding again gives the nearest half. */
INLINE f32 rounded_to_odd(f64 x)
{
    const u64 lost = ((u64)1 << 29) - 1;
    union { f64 value; u64 bits; } wide = {x};
    wide.bits = (wide.bits | ((wide.bits & lost) + lost)) & ~lost;
    return (f32)wide.value;
}

#define DEFINE(In, Out, expression) UNARY_KERNEL(cast_##In##_##Out, Out, In, expression)
#define LIST(In, Out, expression) KERNEL(cast_##In##_##Out, "e", sizeof(Out), sizeof(In)),

EACH_CAST(DEFINE)

static void cast_f16_f32(const tile *t)
{
    const view out = t->views[0], in = t->views[1];
    const ptrdiff_t run = out.step == sizeof(f32) && in.step == sizeof(f16) ? out.length : 1;
    for (ptrdiff_t l = 0; l < t->lanes; l++)
        for (ptrdiff_t i = 0; i < out.length; i += run)
            halves_to_floats(&AT(f32, out, l, i), &AT(f16, in, l, i), run);
}

static void cast_f32_f16(const tile *t)
{
    const view out = t->views[0], in = t->views[1];
    const ptrdiff_t run = out.step == sizeof(f16) && in.step == sizeof(f32) ? out.length : 1;
    for (ptrdiff_t l = 0; l < t->lanes; l++)
        for (ptrdiff_t i = 0; i < out.length; i += run)
            floats_to_halves(&AT(f16, out, l, i), &AT(f32, in, l, i), run);
}

const kernel_entry ISA_NAME(casts)[] = {
    EACH_CAST(LIST)
    KERNEL(cast_f16_f32, "e", 4, 2),
    KERNEL(cast_f32_f16, "e", 2, 4),
    {0},
};
