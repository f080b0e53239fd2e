/* Sorting, ranking and selection.
 *
 * Numbers are ordered as signed integer keys. Short lanes go through a network side by side, and
 * long ones through NumPy's sort one at a time. */
#include "order.h"

#include <math.h>

#include "kernel.h"
#include "registers.h"

#define UNROLLED _Pragma("GCC unroll 32")
#define LARGEST_i32 INT32_MAX
#define LARGEST_i64 INT64_MAX

/* A network pads its rows to a multiple of eight, and adds one. */
enum { NETWORK_ROWS = LONGEST_NETWORK + 1, WORDS = VECTOR_BYTES / sizeof(i64) };

/* Tuned on benchmarks/bench_named.py. */
enum { BLOCK = 256, SHORT_BLOCK = 32, SHORTEST_SAMPLED = 512, MOST_SAMPLED_RANKS = 10 };
enum { SHORTEST_SKIPPED_RUN = 64, SHORTEST_CHECKED = 32, MOST_SAMPLES = 1024 };

#if defined(X86)
typedef __typeof__(X86(set1_epi32)(0)) x86_integers;
INLINE vec_i32 smaller_i32(vec_i32 a, vec_i32 b)
{
    return (vec_i32)X86(min_epi32)((x86_integers)a, (x86_integers)b);
}
INLINE vec_i32 larger_i32(vec_i32 a, vec_i32 b)
{
    return (vec_i32)X86(max_epi32)((x86_integers)a, (x86_integers)b);
}
#else
INLINE vec_i32 smaller_i32(vec_i32 a, vec_i32 b) { return SELECT(a > b, b, a); }
INLINE vec_i32 larger_i32(vec_i32 a, vec_i32 b) { return SELECT(a > b, a, b); }
#endif
INLINE vec_i64 smaller_i64(vec_i64 a, vec_i64 b) { return a ^ ((a ^ b) & (a > b)); }
INLINE vec_i64 larger_i64(vec_i64 a, vec_i64 b) { return b ^ ((a ^ b) & (a > b)); }

#define KEY i32
#include "order_network.h"
#define KEY i64
#include "order_network.h"

typedef VECTOR_OF(i32, VECTOR_BYTES / 2) half_i32;

/* Whether an element of each of `lanes` neighbouring lanes makes one piece of `bytes`. */
INLINE int is_row(view x, ptrdiff_t lanes, int size, int bytes)
{
    return x.lane == size && lanes * size == bytes;
}

INLINE int is_contiguous(view x, int size) { return x.step == size || x.length == 1; }

/* For rows that are not one piece. */
static void gather_row(void *row, view x, ptrdiff_t first, ptrdiff_t lanes, ptrdiff_t i, int size)
{
    memset(row, 0, VECTOR_BYTES);
    for (ptrdiff_t l = 0; l < lanes; l++)
        if (size == 4)
            memcpy((i32 *)row + l, &AT(char, x, first + l, i), 4);
        else
            memcpy((i64 *)row + l, &AT(char, x, first + l, i), 8);
}

INLINE void store_row(vec_i64 row, view x, ptrdiff_t first, ptrdiff_t lanes, ptrdiff_t i, int size)
{
    if (is_row(x, lanes, size, VECTOR_BYTES)) {
        *(vec_i64 *)&AT(char, x, first, i) = row;
        return;
    }
    const vec_i64 copy = row;
    for (ptrdiff_t l = 0; l < lanes; l++)
        memcpy(&AT(char, x, first + l, i), (const char *)&copy + l * size, size);
}

/* Where to read element `i` of `lanes` lanes as `bytes` in a row: in place, or else in `spare`. */
INLINE const void *find_row(void *spare, view x, ptrdiff_t first, ptrdiff_t lanes, ptrdiff_t i,
                            int size, int bytes)
{
    if (is_row(x, lanes, size, bytes))
        return &AT(char, x, first, i);
    gather_row(spare, x, first, lanes, i, size);
    return spare;
}

/* To argsort is to sort words that hold a key above a position, which keeps ties in order.
 * These are the bits that the positions of `n` elements take. */
INLINE i64 position_mask(ptrdiff_t n) { return (i64)(UINT64_MAX >> __builtin_clzll(n)); }

/* Small int64 differ only in the bits that a position takes, unless their keys are first moved up.
 * This is how far those of some neighbouring lanes can go. */
static int spare_bits(view x, ptrdiff_t first, ptrdiff_t lanes)
{
    i64 used = 1;
    for (ptrdiff_t l = first; l < first + lanes; l++)
        for (ptrdiff_t i = 0; i < x.length; i++)
            used |= AT(i64, x, l, i) ^ AT(i64, x, l, i) >> 63;
    return __builtin_clzll(used) - 1;
}

/* Where to take sample `i` of those `gap` apart. They wander, since data may be periodic. */
INLINE ptrdiff_t sampled_at(ptrdiff_t i, ptrdiff_t gap)
{
    return i * gap + ((u32)(i * 0x9e3779b9u) * (u64)gap >> 32);
}

/* How far from its own `share` of `size` sorted samples a rank all but surely stays. */
INLINE f64 sampling_margin(f64 share, ptrdiff_t size)
{
    return 3 * sqrt(size * share * (1 - share)) + 4;
}

/* Moves to the front at least the `wanted` smallest of `n` words, and returns how many it kept.
 * Words that differ only in their positions are kept together. */
static ptrdiff_t keep_smallest(i64 *words, ptrdiff_t n, ptrdiff_t wanted)
{
    if (n < SHORTEST_SAMPLED || wanted > n / 2)
        return n;
    i64 sample[MOST_SAMPLES];
    const ptrdiff_t size = at_most(n / 16, MOST_SAMPLES);
    for (ptrdiff_t i = 0; i < size; i++)
        sample[i] = words[sampled_at(i, n / size)];
    numpy_i64.sort(sample, size, NULL);
    const f64 share = (f64)wanted / n;
    const ptrdiff_t rank = share * size + sampling_margin(share, size);
    const i64 bound = sample[at_most(rank, size - 1)] | position_mask(n);
    ptrdiff_t count = 0;
    for (ptrdiff_t i = 0; i < n; i++)
        count += words[i] <= bound;
    if (count < wanted)
        return n;
    for (ptrdiff_t i = 0, kept = 0; i < n; i++) {
        words[kept] = words[i]; /* Overwritten unless it is kept: no branch. */
        kept += words[i] <= bound;
    }
    return count;
}

/* Once its lane is settled, a word is a position, and this bit if it ties with the one before. */
#define TIED INT64_MIN

INLINE void store_rank(view out, ptrdiff_t l, i64 position, i64 rank, ptrdiff_t method)
{
    if (method == RANK_AVERAGE)
        AT(f64, out, l, position) = rank;
    else
        AT(i64, out, l, position) = rank;
}

static void store_ranks(view out, ptrdiff_t l, const i64 *words, ptrdiff_t method)
{
    for (ptrdiff_t start = 0, stop, dense = 1; start < out.length; start = stop, dense++) {
        for (stop = start + 1; stop < out.length && words[stop] & TIED;)
            stop++;
        const i64 shared = method == RANK_MIN ? start + 1 : method == RANK_MAX ? stop : dense;
        for (ptrdiff_t i = start; i < stop; i++)
            if (method == RANK_AVERAGE)
                AT(f64, out, l, words[i] & ~TIED) = (start + 1 + stop) * 0.5;
            else
                AT(i64, out, l, words[i] & ~TIED) = method == RANK_ORDINAL ? i + 1 : shared;
    }
}

/* The best elements so far are a heap, with the worst of them on top. */
typedef struct {
    i64 key, position;
} candidate;

INLINE int is_worse(candidate a, candidate b)
{
    return (a.key > b.key) | ((a.key == b.key) & (a.position > b.position));
}

static void sift_down(candidate *heap, ptrdiff_t size, ptrdiff_t at, candidate moved)
{
    for (ptrdiff_t child; (child = 2 * at + 1) < size; at = child) {
        child += is_worse(heap[at_most(child + 1, size - 1)], heap[child]);
        if (!is_worse(heap[child], moved))
            break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
}

#define T f32
#define KEY i32
#define INFINITE_BITS 0x7f800000
#include "order_body.h"

#define T f64
#define KEY i64
#define INFINITE_BITS 0x7ff0000000000000
#include "order_body.h"

#define T i32
#define KEY i32
#include "order_body.h"

#define T i64
#define KEY i64
#include "order_body.h"

#define T u64
#define KEY i64
#include "order_body.h"

/* The last operand of a kernel that goes along lanes is contiguous scratch. */
#define LIST(T)                                                        \
    KERNEL(sort_across_##T, "=", sizeof(T), sizeof(T)),                \
    KERNEL(sort_along_##T, "", sizeof(T)),                             \
    KERNEL(argsort_across_##T, "*", 8, sizeof(T)),                     \
    KERNEL(argsort_along_##T, "*p", 8, sizeof(T), 8),                  \
    KERNEL(select_along_##T, "=*p", sizeof(T), 8, sizeof(T), sizeof(T)), \
    KERNEL(top_along_##T, "*m", 8, sizeof(T), 8),                      \
    KERNEL(window_middles_##T, "*", sizeof(T), sizeof(T)),             \
    KERNEL(longest_run_##T, "*", 8, sizeof(T))

const kernel_entry ISA_NAME(order)[] = {
    LIST(f32), LIST(f64), LIST(i32), LIST(i64), LIST(u64),
    KERNEL(where_equal_f32, "eeee", 4, 4, 4, 4, 4),
    KERNEL(where_equal_f64, "eeee", 8, 8, 8, 8, 8),
    {0},
};
