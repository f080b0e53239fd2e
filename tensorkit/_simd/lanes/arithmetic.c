/* The hot elementwise operations on floats. The rest are NumPy's own loops. */
#include <math.h>

#include "maps.h"

#define DEFINE_ARITHMETIC(T, square_root, magnitude)                                     \
    INLINE T larger_##T(T x, T y) { const T m = x > y ? x : y; return x != x ? x : m; }  \
    INLINE T smaller_##T(T x, T y) { const T m = x < y ? x : y; return x != x ? x : m; } \
    BINARY_KERNEL(add_##T, T, T, x + y)                                                  \
    BINARY_KERNEL(subtract_##T, T, T, x - y)                                             \
    BINARY_KERNEL(multiply_##T, T, T, x * y)                                             \
    BINARY_KERNEL(divide_##T, T, T, x / y)                                               \
    BINARY_KERNEL(maximum_##T, T, T, larger_##T(x, y))                                   \
    BINARY_KERNEL(minimum_##T, T, T, smaller_##T(x, y))                                  \
    UNARY_KERNEL(isnan_##T, u8, T, x != x)                                               \
    UNARY_KERNEL(negative_##T, T, T, -x)                                                 \
    UNARY_KERNEL(absolute_##T, T, T, magnitude(x))                                       \
    UNARY_KERNEL(sqrt_##T, T, T, square_root(x))

#define LIST_ARITHMETIC(T, size)                                                              \
    KERNEL(add_##T, "ee", size, size, size), KERNEL(subtract_##T, "ee", size, size, size),    \
    KERNEL(multiply_##T, "ee", size, size, size), KERNEL(divide_##T, "ee", size, size, size), \
    KERNEL(maximum_##T, "ee", size, size, size), KERNEL(minimum_##T, "ee", size, size, size), \
    KERNEL(isnan_##T, "e", 1, size), KERNEL(negative_##T, "e", size, size),                   \
    KERNEL(absolute_##T, "e", size, size), KERNEL(sqrt_##T, "e", size, size)

DEFINE_ARITHMETIC(f32, sqrtf, fabsf)
DEFINE_ARITHMETIC(f64, sqrt, fabs)

const kernel_entry ISA_NAME(arithmetic)[] = {
    LIST_ARITHMETIC(f32, 4),
    LIST_ARITHMETIC(f64, 8),
    {0},
};
