/* This instruction set's table of micro-kernels. Each header is included once per type T. */
#include "gemm.h"

#include "half.h"
#include "narrow.h"
#include "partial.h"
#include "shape.h"
#include "transpose.h"

#define NOINLINE __attribute__((noinline))
#define MIN(a, b) ((a) < (b) ? (a) : (b))

enum {
    FLOAT_ROWS = 6,
    INTEGER_ROWS = 4, /* Without a fused multiply-add, the products need registers too. */
    WIDE_VECTORS = 8,
    WIDE_BYTES = WIDE_VECTORS * VECTOR_BYTES,
    STEPS_AT_ONCE = 4, /* Along the depth, for each prefetch. */
    DOT_ROWS = 3,
    DOT_COLUMNS = 4,
};
_Static_assert(SHIFTED_STEP % WIDE_BYTES == 0, "a wide tile would overrun its buffers");
_Static_assert(TILE_BYTES / 8 % DOT_COLUMNS == 0, "blocks would cut a tile of dot products");

/* The shape of a register tile. All but `prefix`, `offsets` and `ahead` are constants
 * once inlined. */
typedef struct {
    int rows, vectors;
    int ragged, prefix; /* If ragged, the last vector has only `prefix` bytes. */
    int shifted;        /* If shifted, the rows of b are at `offsets`. */
    const ptrdiff_t *offsets;
    int dense;       /* If dense, the rows of a and the panels of b are contiguous. */
    ptrdiff_t ahead; /* From a dense tile's a to the row that it prefetches. */
} Tile;

INLINE int is_ragged(const Tile tile, int v) { return tile.ragged && v == tile.vectors - 1; }

INLINE Tile ragged_tile(int vectors, int prefix)
{
    return (Tile){.vectors = vectors, .ragged = 1, .prefix = prefix};
}

/* Fewer shifted rows take more vectors, to have enough sums to hide an addition's latency. */
INLINE Tile with_rows(Tile tile, int rows)
{
    tile.rows = rows;
    if (tile.shifted)
        tile.vectors = rows <= 2 ? WIDE_VECTORS / rows : TILE_VECTORS;
    return tile;
}

typedef enum { MOVE_VECTOR, MOVE_QUAD, MOVE_ALTERNATE, MOVE_GATHERED, MOVE_ELEMENT } Move;

INLINE vec_u32 splat_u32(u32 x) { return x + (vec_u32){0}; }
INLINE vec_u64 splat_u64(u64 x) { return x + (vec_u64){0}; }
INLINE vec_u32 fma_u32(vec_u32 a, vec_u32 b, vec_u32 c) { return a * b + c; }
INLINE vec_u64 fma_u64(vec_u64 a, vec_u64 b, vec_u64 c) { return a * b + c; }

#define TILE_ROWS FLOAT_ROWS
#define T f32
#include "copy.h"
#include "dots.h"
#include "tiles.h"
#undef T

#define T f64
#include "copy.h"
#include "dots.h"
#include "tiles.h"
#undef T
#undef TILE_ROWS

#define TILE_ROWS INTEGER_ROWS
#define T u64
#include "dots.h"
#include "tiles.h"
#undef T

#define T u32
#include "dots.h"
#include "tiles.h"

#define TILE_NAME pairs
#define ADD_PRODUCTS add_products_of_pairs
#include "tiles.h"
#undef TILE_ROWS

#define TILE_ROWS FLOAT_ROWS /* These instructions are fused too. */
#include "dot_instructions.h"
#undef T

static const NarrowKernel *narrow_kernels(void)
{
    static const NarrowKernel with_dots[] = {DOT_KERNELS{16, SIGNED, SIGNED, multiply_pairs}, {0}};
    static const NarrowKernel without[] = {{16, SIGNED, SIGNED, multiply_pairs}, {0}};
    static const NarrowKernel *_Atomic chosen; /* Asking the CPU may take microseconds. */
    if (!chosen)
        chosen = has_dot_instructions() ? with_dots : without;
    return chosen;
}

#define KERNELS(type, rows, copy_function, ...)            \
    {                                                      \
        .itemsize = sizeof(type),                          \
        .lanes = VECTOR_BYTES / sizeof(type),              \
        .tile_rows = rows,                                 \
        .tile_columns = TILE_BYTES / sizeof(type),         \
        .one = (const char *)(const type[]){1},            \
        .multiply = multiply_##type,                       \
        .multiply_by_dots = multiply_by_dots_##type,       \
        .multiply_shifted = multiply_shifted_##type,       \
        .copy = copy_function,                             \
        __VA_ARGS__                                        \
    }

const gemm_table ISA_NAME(gemm) = {
    .kernels = {
        [ACCUMULATE_F32] = KERNELS(f32, FLOAT_ROWS, copy_f32),
        [ACCUMULATE_F64] = KERNELS(f64, FLOAT_ROWS, copy_f64),
        [ACCUMULATE_U32] = KERNELS(u32, INTEGER_ROWS, copy_f32,
                                   .narrow_kernels = narrow_kernels, .pair_up = pair_up),
        [ACCUMULATE_U64] = KERNELS(u64, INTEGER_ROWS, copy_f64),
    },
    .widen_halves = halves_to_floats,
    .narrow_floats = floats_to_halves,
};
