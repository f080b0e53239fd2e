#include "fill.h"
#include "vector.h"

static void repeat(u8 *out, ptrdiff_t n, u64 pattern)
{
    const vec_u64 vector = pattern + (vec_u64){0};
    ptrdiff_t i = 0;
#pragma GCC unroll 4
    for (; i + VECTOR_BYTES <= n; i += VECTOR_BYTES)
        *(vec_u64 *)(out + i) = vector;
    memcpy(out + i, &vector, (size_t)(n - i));
}

const fill_table ISA_NAME(fill) = {repeat};
