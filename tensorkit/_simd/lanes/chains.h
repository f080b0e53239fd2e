/* Chains: neighbouring instructions on floats of one type and length, run in one pass over a tile.
 *
 * An interpreter takes a block of vectors through every link while the block stays in registers.
 * Each link rounds as its instruction's kernel does. A chain may end in sums. It then goes a piece
 * of the tile at a time, and the sums' own kernels add up each piece while it is in the cache.
 *
 * A flag is a float with all of its bits set or none, and so it never leaves its chain.
 *
 * Some elements are computed twice, so a chain must not overwrite what it reads from outside. */
#ifndef TENSORKIT_LANES_CHAINS_H
#define TENSORKIT_LANES_CHAINS_H

#include "kernel.h"

enum { BLOCK_VECTORS = 8, MAX_LINKS = 96, MAX_SPILLS = 16, MAX_SUMS = 4 };

/* What a link makes of `a`, which is in the registers, and of its operand `x`. */
#define EACH_BINARY_LINK(X)                                                            \
    X(load, x) X(add, a + x) X(subtract, a - x) X(subtract_from, x - a)                \
    X(multiply, a * x) X(divide, a / x) X(divide_into, x / a)                          \
    X(maximum, FIRST_IF(a, >, x)) X(maximum_after, FIRST_IF(x, >, a))                  \
    X(minimum, FIRST_IF(a, <, x)) X(minimum_after, FIRST_IF(x, <, a))                  \
    X(less, (V)(a < x)) X(less_equal, (V)(a <= x)) X(equal, (V)(a == x))               \
    X(greater, (V)(a > x)) X(greater_equal, (V)(a >= x)) X(not_equal, (V)(a != x))     \
    X(logical_and, (V)((Bits)a & (Bits)x)) X(logical_or, (V)((Bits)a | (Bits)x))       \
    X(where, SELECT(FLAGS, a, x)) X(where_not, SELECT(FLAGS, x, a))
#define FIRST_IF(first, beats, second) \
    SELECT((first beats second) | (first != first), first, second)
#define EACH_UNARY_LINK(X)                                                                  \
    X(negative, -a) X(absolute, NAME(magnitude)(a)) X(square, a * a) X(sqrt, NAME(root)(a)) \
    X(isnan, (V)(a != a)) X(logical_not, (V) ~(Bits)a)                                      \
    X(cast_b8, (V)((Bits)a & (Bits)NAME(splat)(1)))

/* These are defined beside their kernels, in transcendentals.c. */
#define EACH_PLAIN_FUNCTION_LINK(X) \
    X(exp, ) X(log, ) X(tanh, ) X(expm1, ) X(log1p, ) X(sin, ) X(cos, ) X(erf, )
#define EACH_FUNCTION_LINK(X) EACH_PLAIN_FUNCTION_LINK(X) X(power, )

/* `flags` names the block that the next choice goes by. `fetch` asks memory for more of its
 * operand. `sum` calls a kernel on its operand, the result, and on the `terms` that follow it. */
#define EACH_LINK(X) \
    EACH_BINARY_LINK(X) EACH_UNARY_LINK(X) EACH_FUNCTION_LINK(X) \
    X(store, ) X(flags, ) X(fetch, ) X(sum, ) X(terms, )

#define LINK_NUMBER(name, unused) LINK_##name,
#define LINK_STRING(name, unused) #name,
enum { EACH_LINK(LINK_NUMBER) N_LINK_KINDS };
static const char *const link_names[] __attribute__((unused)) = {EACH_LINK(LINK_STRING)};

/* Where an operand is. From 0 up, it is a block that was set aside under that number. */
enum {
    IN_VIEW = -1,
    PAST_CACHE = -2, /* In its view too, but nothing will read it soon. */
    IN_PIECE = -3,   /* Only the chain's sums read it, so every piece reuses the view's start. */
};

typedef struct {
    int kind, home;
    ptrdiff_t param; /* Its instruction's. */
    lane_kernel sum;
    view operand;
} chain_link;

typedef struct {
    ptrdiff_t lanes, length;
    int across; /* Whether vectors run across the lanes. */
    int n_links;
    chain_link links[MAX_LINKS];
} chain;

/* Returns 0, having done nothing, if the tile is too small for a block or its views have gaps. */
typedef int (*chain_kernel)(const chain *);

typedef struct {
    chain_kernel of_f32, of_f64;
} chains_table;

#endif
