/* The contract between the lane machine and its kernels. One call handles one tile of lanes.
 *
 * A kernel is right for any strides. It is fast when its elements are contiguous, either along
 * each lane or across neighbouring lanes. */
#ifndef TENSORKIT_LANES_KERNEL_H
#define TENSORKIT_LANES_KERNEL_H

#include <stddef.h>

#include "isa.h"

enum { MAX_VIEWS = 6 };

/* Element i of lane l is at data + l * lane + i * step. */
typedef struct {
    char *data;
    ptrdiff_t lane, step, length;
} view;

typedef struct {
    ptrdiff_t lanes, param;
    view views[MAX_VIEWS]; /* The result, then the operands. */
} tile;

typedef void (*lane_kernel)(const tile *);

/* `lengths` tells the verifier how long each operand must be, given the result:
 *
 *   e  as long, or 1, and the kernel is elementwise: it may see lanes and elements swapped
 *   =  as long
 *   m  a multiple, of at most INT32_MAX
 *   p  as long as the operand before
 *   d  as long as the operand before, divided by the result's length
 *   1  exactly 1
 *   *  any length
 *
 * No view is empty. */
typedef struct {
    const char *name;
    lane_kernel run;
    const char *lengths;
    unsigned char itemsizes[MAX_VIEWS];
} kernel_entry;

/* Each family is an array that ends with a nameless entry. All ISAs list the same kernels. */
enum { MAX_FAMILIES = 16 };
typedef struct {
    const kernel_entry *families[MAX_FAMILIES];
} lanes_table;

#define AT(type, v, l, i) (*(type *)((v).data + (l) * (v).lane + (i) * (v).step))

static inline ptrdiff_t at_most(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }
static inline ptrdiff_t at_least(ptrdiff_t a, ptrdiff_t b) { return a > b ? a : b; }

/* Asks for `bytes` from `offset` past `at`. That need not be a valid address. */
static inline void prefetch(const void *at, ptrdiff_t offset, int bytes)
{
    for (int line = 0; line < bytes; line += 64)
        __builtin_prefetch((const void *)((size_t)at + offset + line), 0, 2);
}

/* In an elementwise kernel: the next tile follows the last row, or else each row. */
static inline ptrdiff_t bytes_to_next_tile(const tile *t, int operand)
{
    const view v = t->views[operand];
    const ptrdiff_t row = t->views[0].length * v.step;
    return v.lane == row ? t->lanes * row : row;
}

#define STRINGIFY(name) #name
#define KERNEL(name, lengths, ...) {STRINGIFY(name), name, lengths, {__VA_ARGS__}}

#endif
