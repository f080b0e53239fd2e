/* Filling memory. Within the last-level cache, wide stores are twice as fast as narrow ones. */
#ifndef TENSORKIT_FILL_H
#define TENSORKIT_FILL_H

#include <stddef.h>
#include <stdint.h>

#include "isa.h"

typedef struct {
    /* Repeats the bytes of `pattern` over the `n` bytes at `out`. */
    void (*repeat)(uint8_t *out, ptrdiff_t n, uint64_t pattern);
} fill_table;

DECLARE_ISA_TABLES(fill)

#endif
