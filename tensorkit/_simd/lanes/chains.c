/* The interpreter of chains; see chains.h. */
#include <math.h>

#include "links.h"

/* A piece of one operand leaves room in L1 for a few more. A sum is cut no finer than NumPy's. */
enum { PIECE_BYTES = 8192, WIDEST_PIECE_BYTES = 8192, LEAF = 128, LINE = 64 };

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

/* The links of a chain, laid out for one piece. Each jump to a link takes as long as an addition
 * of two blocks, so the loop over the blocks does the fetches and the first load itself. */
enum { MAX_FETCHES = 4 };
typedef struct {
    int n_fetches;
    cursor fetches[MAX_FETCHES], source, links[MAX_LINKS + 1];
} route;

INLINE view operand_in(const chain_link *link, piece part)
{
    view v = link->operand;
    if (link->home != IN_PIECE)
        v.data += part.first_lane * v.lane + part.start * v.step;
    v.length = at_most(v.length, part.length);
    return v;
}

/* With `lane` the distance between rows, and `step` that between columns. */
INLINE view as_rows(const chain *c, view v)
{
    return c->across ? (view){v.data, v.step, v.lane, v.length} : v;
}

/* Whether every row starts a cache line. */
INLINE int rows_start_lines(const chain *c, view rows, piece part)
{
    const ptrdiff_t count = c->across ? part.length : part.lanes;
    return ((size_t)rows.data | (count > 1 ? (size_t)rows.lane : 0)) % LINE == 0;
}

/* Whole cache lines that are written in this way are not read from memory first. */
INLINE void store_past_cache(char *at, vec_i64 x)
{
#if defined(X86)
    __m256i parts[VECTOR_BYTES / 32];
    memcpy(parts, &x, sizeof x);
    for (int p = 0; p < VECTOR_BYTES / 32; p++)
        _mm256_stream_si256((__m256i *)at + p, parts[p]);
#else
    *(vec_i64 *)at = x;
#endif
}

/* Without this, another thread might see such stores late. */
INLINE void finish_stores_past_cache(const chain *c)
{
#if defined(X86)
    for (int i = 0; i < c->n_links; i++)
        if (c->links[i].home == PAST_CACHE)
            _mm_sfence();
#endif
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
