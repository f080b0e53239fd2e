/* exp, log and tanh, within 3 ulp. Coefficients are Chebyshev fits, highest power first. */
#include <math.h>

#include "links.h"

/* (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2. */
static const f32 exp_series_f32[] = {
    0.00139269266f, 0.00836377387f, 0.0416665501f, 0.166665734f, 0.5f,
};
static const f64 exp_series_f64[] = {
    2.5101346928350339e-08, 2.7621338669142925e-07, 2.7557266418612302e-06,
    2.4801518641395993e-05, 0.00019841269864380513, 0.0013888888918939168,
    0.0083333333333297926,  0.041666666666620639,   0.16666666666666669,
    0.50000000000000011,
};

/* (2 atanh(s) / s - 2) / s^2, in s^2, for |s| <= (sqrt(2) - 1) / (sqrt(2) + 1). */
static const f32 log_series_f32[] = {0.295903174f, 0.39988551f, 0.666666856f};
static const f64 log_series_f64[] = {
    0.14630031364122861, 0.15330617306743305, 0.18182922513515942, 0.22222210674238516,
    0.28571428628810996, 0.39999999999893221, 0.66666666666666696,
};

/* A polynomial is one long chain of dependent steps, more than a CPU looks ahead. So each step is
 * written for `n` vectors side by side: a block of a chain, or in a kernel this many. */
enum { AT_ONCE = 4 };
#define EACH(v) _Pragma("GCC unroll 8") for (int v = 0; v < n; v++)

/* What is subtracted from the argument first: nothing, one number for each row, or a row. */
typedef enum { NO_SHIFT, ONE_SHIFT, EACH_SHIFT } shifting;

/* LN2_HIGH has so few bits that its product with any exponent is exact. */
#define T f32
#define Bits vec_i32
#define Unsigned vec_u32
#define MANTISSA_BITS 23
#define SMALLEST_NORMAL 0x1p-126f
#define LARGEST_ORDINARY_EXPONENT 86
#define LN2_HIGH 0x1.62ep-1f
#define LN2_LOW 3.1946184945309415e-05f
#include "transcendentals_body.h"

#define T f64
#define Bits vec_i64
#define Unsigned vec_u64
#define MANTISSA_BITS 52
#define SMALLEST_NORMAL 0x1p-1022
#define LARGEST_ORDINARY_EXPONENT 707
#define LN2_HIGH 0x1.62e42feep-1
#define LN2_LOW 1.9082149292705877e-10
#include "transcendentals_body.h"

#define LIST(name, unused) KERNEL(name##_f32, "e", 4, 4), KERNEL(name##_f64, "e", 8, 8),

const kernel_entry ISA_NAME(transcendentals)[] = {
    EACH_FUNCTION_LINK(LIST)
    KERNEL(subtract_exp_f32, "ee", 4, 4, 4), KERNEL(subtract_exp_f64, "ee", 8, 8, 8),
    {0},
};
