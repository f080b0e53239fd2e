/* What the micro-kernels share: the width of a register tile, and the means to write one. */
#ifndef TENSORKIT_GEMM_SHAPE_H
#define TENSORKIT_GEMM_SHAPE_H

#include "vector.h"

/* For the headers that are included once per type T. */
#define TYPED(name) PASTE(name, T)
#define VEC TYPED(vec)

/* Also the width of a packed panel. Six rows of sums take three quarters of the registers. */
enum { TILE_VECTORS = VECTOR_REGISTERS / 8, TILE_BYTES = TILE_VECTORS * VECTOR_BYTES };

/* Sums stay in registers only if the loops over them are gone. Given a count, Clang would unroll
 * before inlining has made the bounds constant. */
#if defined(__clang__)
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif

/* The last two strips of tiles share their rows evenly: 4 + 4 is faster than 6 + 2. */
INLINE int strip_height(ptrdiff_t left, int most)
{
    return (int)(left >= 2 * most ? most : left > most ? (left + 1) / 2 : left);
}

#endif
