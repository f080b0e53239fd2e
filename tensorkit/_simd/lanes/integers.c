/* The integers and flags that the bodies of loops are made of. The rest are NumPy's own loops. */
#include <fenv.h>

#include "maps.h"

/* Any byte but 0 is true. */
#define EACH_LOGICAL(X)                                               \
    X(logical_and_b8, u8, u8, (x != 0) & (y != 0))                    \
    X(logical_or_b8, u8, u8, (x | y) != 0)                            \
    X(less_b8, u8, u8, (x == 0) & (y != 0))                           \
    X(less_equal_b8, u8, u8, (x == 0) | (y != 0))                     \
    X(not_equal_b8, u8, u8, (x == 0) != (y == 0))

#define EACH_COMPARISON(X, T)                                         \
    X(less_##T, u8, T, x < y) X(less_equal_##T, u8, T, x <= y)        \
    X(equal_##T, u8, T, x == y) X(not_equal_##T, u8, T, x != y)

#define EACH_BINARY(X)                                                                     \
    EACH_LOGICAL(X) EACH_COMPARISON(X, u8)                                                 \
    X(add_i64, i64, i64, x + y) X(subtract_i64, i64, i64, x - y)                           \
    X(multiply_i64, i64, i64, x * y) X(bitwise_and_i64, i64, i64, x & y)                   \
    X(minimum_i64, i64, i64, x < y ? x : y) X(maximum_i64, i64, i64, x > y ? x : y)

EACH_BINARY(BINARY_KERNEL)
UNARY_KERNEL(logical_not_b8, u8, u8, x == 0)
UNARY_KERNEL(absolute_i64, i64, i64, x < 0 ? -x : x)

/* Rounds down, and raises the errors that NumPy does. */
INLINE i64 divided(i64 x, i64 y, int wants_remainder)
{
    if (y == 0 || (y == -1 && x == INT64_MIN)) {
        if (y == 0 || !wants_remainder)
            feraiseexcept(y ? FE_OVERFLOW : FE_DIVBYZERO);
        return y && !wants_remainder ? x : 0;
    }
    const i64 quotient = x / y, remainder = x % y, overshot = remainder && (remainder ^ y) < 0;
    return wants_remainder ? remainder + overshot * y : quotient - overshot;
}

BINARY_KERNEL(shift_right, i64, i64, x >> y)
BINARY_KERNEL(any_floor_divide, i64, i64, divided(x, y, 0))
BINARY_KERNEL(any_remainder, i64, i64, divided(x, y, 1))

/* A power of two, as in `n // 2` and `n % 2`, needs no division. */
INLINE void divide(const tile *t, int wants_remainder)
{
    const view divisor = t->views[2];
    const i64 y = AT(i64, divisor, 0, 0);
    if (divisor.step || (divisor.lane && t->lanes > 1) || y <= 0 || (y & (y - 1)))
        return (wants_remainder ? any_remainder : any_floor_divide)(t);
    i64 operand = wants_remainder ? y - 1 : __builtin_ctzll(y);
    tile simpler = *t;
    simpler.views[2].data = (char *)&operand;
    (wants_remainder ? bitwise_and_i64 : shift_right)(&simpler);
}

/* For one number in each lane. On long vectors, NumPy's division by a constant is faster. */
static void scalar_floor_divide_i64(const tile *t) { divide(t, 0); }
static void scalar_remainder_i64(const tile *t) { divide(t, 1); }

#define LIST(name, Out, In, expression) KERNEL(name, "ee", sizeof(Out), sizeof(In), sizeof(In)),

const kernel_entry ISA_NAME(integers)[] = {
    EACH_BINARY(LIST)
    KERNEL(logical_not_b8, "e", 1, 1),
    KERNEL(absolute_i64, "e", 8, 8),
    KERNEL(scalar_floor_divide_i64, "ee", 8, 8, 8),
    KERNEL(scalar_remainder_i64, "ee", 8, 8, 8),
    {0},
};
