/* The interpreter of chains; see chains.h. */
#include <math.h>

#include "links.h"

/* A piece of one operand leaves room in L1 for a few more. A sum is cut no finer than NumPy's. */
enum { PIECE_BYTES = 8192, WIDEST_PIECE_BYTES = 8192, LEAF = 128 };

/* Along lanes, that is the next tile. Across them, each row of an array is a trip to memory. */
INLINE ptrdiff_t rows_fetched_ahead(const chain *c) { return c->across ? 4 : c->lanes; }

/* The rows of a tile are its lanes, or in a chain that runs across them, its elements. A block is
 * neighbouring vectors of one row, or else one vector from each of neighbouring rows. */
typedef enum { IN_ROW, IN_COLUMN } block_shape;

/* How the operand of a block lies: as vectors or as numbers to repeat, and a row apart or not. */
typedef enum { VECTORS, NUMBER, VECTORS_DOWN, NUMBERS_DOWN, N_FORMS } operand_form;

typedef struct {
    ptrdiff_t first_lane, lanes, start, length;
} piece;

INLINE view operand_in(const chain_link *link, piece part)
{
    view v = link->operand;
    if (link->home == IN_VIEW)
        v.data += part.first_lane * v.lane + part.start * v.step;
    v.length = at_most(v.length, part.length);
    return v;
}

/* With `lane` the distance between rows, and `step` that between columns. */
INLINE view as_rows(const chain *c, view v)
{
    return c->across ? (view){v.data, v.step, v.lane, v.length} : v;
}

#define NAME(name) PASTE(name, T)
#define EACH(v) _Pragma("GCC unroll 8") for (int v = 0; v < BLOCK_VECTORS; v++)

#define T f32
#define Bits vec_i32
#define X86_SUFFIX ps
#define SQUARE_ROOT sqrtf
#include "chains_body.h"

#define T f64
#define Bits vec_i64
#define X86_SUFFIX pd
#define SQUARE_ROOT sqrt
#include "chains_body.h"

const chains_table ISA_NAME(chains) = {run_chain_f32, run_chain_f64};
