/* Elementary functions, constant powers and erf, within 3 ulp.
 *
 * Coefficients are near-minimax fits, highest first. */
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

/* (sin(r) - r) / r^3, in r^2, for |r| <= pi / 4. */
static const f32 sin_series_f32[] = {-0.00019515959f, 0.008332169f, -0.16666655f};
static const f64 sin_series_f64[] = {
    1.5896170362089836e-10, -2.5050747641922257e-08, 2.7557313627135255e-06,
    -0.00019841269829627437, 0.008333333333322196, -0.16666666666666632,
};

/* (cos(r) - 1) / r^2, likewise. */
static const f32 cos_series_f32[] = {2.4388768e-05f, -0.0013886746f, 0.041666623f, -0.5f};
static const f64 cos_series_f64[] = {
    -1.1354051316949962e-11, 2.087559932827142e-09, -2.7557313267383626e-07, 2.4801587284738447e-05,
    -0.0013888888888863395, 0.041666666666666484, -0.5,
};

/* erf(x) / x - 1, in x^2, for |x| <= 1. */
static const f32 erf_series_f32[] = {
    7.8889396e-05f, -0.00080207875f, 0.005189529f, -0.02685444f, 0.112836f, -0.37612626f,
    0.12837917f,
};
static const f64 erf_series_f64[] = {
    5.96063719972642e-11, -1.1374926144679288e-09, 1.4660320751157241e-08, -1.6350394986939695e-07,
    1.646100835603297e-06, -1.4925595764238202e-05, 0.00012055331132609308, -0.0008548326981415561,
    0.005223977624828248, -0.026866170645077854, 0.11283791670954885, -0.3761263890318375,
    0.1283791670955126,
};

/* log(1 - erf(x)), in x - 1, from 1 to where erf rounds to 1. Fitted for the error of erf. */
static const f32 erf_tail_series_f32[] = {
    0.00018561762f, -0.0018263126f, 0.009891071f, -0.04150078f, -0.8431183f, -2.6389668f,
    -1.8496056f,
};
static const f64 erf_tail_series_f64[] = {
    1.7368320926786842e-11, -3.6191772657293633e-10, 3.192396186734413e-09, -1.3799333642810953e-08,
    7.711785863329248e-09, 2.976006002955827e-07, -2.256685320907566e-06, 9.79407004217844e-06,
    -2.7286836330680378e-05, 2.6341539428803926e-05, 0.00023730009480219674, -0.0019778972125295766,
    0.010033824549088601, -0.04156109796654492, -0.8431072563621943, -2.638967514234725,
    -1.8496055099332485,
};

/* A polynomial is one long chain of dependent steps, more than a CPU looks ahead. So each step is
 * written for `n` vectors side by side: a block of a chain, or in a kernel this many. */
enum { AT_ONCE = 4 };
#define EACH(v) _Pragma("GCC unroll 8") for (int v = 0; v < n; v++)

/* LN2_HIGH has so few bits that its product with any exponent is exact. So have the first two
 * parts of pi / 2, for the quarter turns in any angle up to the largest. */
#define T f32
#define Bits vec_i32
#define Unsigned vec_u32
#define MANTISSA_BITS 23
#define SMALLEST_NORMAL 0x1p-126f
#define LARGEST_ORDINARY_EXPONENT 86
#define LN2_HIGH 0x1.62ep-1f
#define LN2_LOW 3.1946184945309415e-05f
#define TINY 0x1p-30f
#define LARGEST_ANGLE 0x1p13f
#define HALF_PI_HIGH 0x1.92p0f
#define HALF_PI_MIDDLE 0x1.fb8p-12f
#define HALF_PI_LOW (-1.6292068e-07f)
#define ERF_IS_ONE_FROM 4
#include "transcendentals_body.h"

#define T f64
#define Bits vec_i64
#define Unsigned vec_u64
#define MANTISSA_BITS 52
#define SMALLEST_NORMAL 0x1p-1022
#define LARGEST_ORDINARY_EXPONENT 707
#define LN2_HIGH 0x1.62e42feep-1
#define LN2_LOW 1.9082149292705877e-10
#define TINY 0x1p-200
#define LARGEST_ANGLE 0x1p26
#define HALF_PI_HIGH 0x1.921fb58p0
#define HALF_PI_MIDDLE (-0x1.dde974p-27)
#define HALF_PI_LOW 6.123233995736766e-17
#define ERF_IS_ONE_FROM 6
#include "transcendentals_body.h"

#define LIST(name, unused) KERNEL(name##_f32, "e", 4, 4), KERNEL(name##_f64, "e", 8, 8),

const kernel_entry ISA_NAME(transcendentals)[] = {EACH_FUNCTION_LINK(LIST) {0}};
