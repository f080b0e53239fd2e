/* Weighted sums of a lane's elements: correlation, and the product with a small matrix. */
#include "kernel.h"
#include "vector.h"

/* Vectors of results held in registers: enough to cover the latency of a multiply-add. */
enum { BLOCK = 8, BUFFERED_TAPS = 1024 };

INLINE vec_i64 splat_i64(i64 x) { return x - (vec_i64){0}; }
INLINE vec_i64 fma_i64(vec_i64 a, vec_i64 b, vec_i64 c) { return a * b + c; }

#define NAME(name) PASTE(name, T)

#define T f32
#include "filters_body.h"
#define T f64
#include "filters_body.h"
#define T i64
#include "filters_body.h"

#define LIST(T, size) \
    KERNEL(correlate_##T, "**", size, size, size), KERNEL(matvec_##T, "md", size, size, size)

const kernel_entry ISA_NAME(filters)[] = {LIST(f32, 4), LIST(f64, 8), LIST(i64, 8), {0}};
