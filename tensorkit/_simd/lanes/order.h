/* What the ordering kernels share with the module that they are linked into. */
#ifndef TENSORKIT_LANES_ORDER_H
#define TENSORKIT_LANES_ORDER_H

#include <stdint.h>

/* Longer lanes would push a network's rows out of the cache, and off a thread's stack. */
enum { LONGEST_NETWORK = 2048 };

/* The parameters of the argsort and rank kernels. */
enum {
    ASCENDING, DESCENDING, TIES_AS_NUMPY,
    RANK_AVERAGE, RANK_MIN, RANK_MAX, RANK_DENSE, RANK_ORDINAL,
};

typedef struct {
    int (*sort)(void *elements, intptr_t count, void *unused);
    int (*argsort)(void *elements, intptr_t *order, intptr_t count, void *unused);
} numpy_sorts;

/* NumPy's default sorts, which the module looks up when it is imported. */
extern numpy_sorts numpy_f32, numpy_f64, numpy_i32, numpy_i64, numpy_u64;

#endif
