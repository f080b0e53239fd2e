/* The width of a register tile, which is also that of every packed panel. */
#ifndef TENSORKIT_GEMM_SHAPE_H
#define TENSORKIT_GEMM_SHAPE_H

#include "vector.h"

/* Six rows of this many sums take three quarters of the registers. */
enum { TILE_VECTORS = VECTOR_REGISTERS / 8, TILE_BYTES = TILE_VECTORS * VECTOR_BYTES };

/* Sums stay in registers only if the loops over them are gone. Given a count, Clang would unroll
 * before inlining has made the bounds constant. */
#if defined(__clang__)
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 8")
#endif

#endif
