#include "kernel.h"

#define EACH_FAMILY(X)                                                        \
    X(arithmetic) X(casts) X(comparisons) X(copies) X(counts) X(elements)     \
    X(filters) X(gathers) X(integers) X(order) X(reductions) X(transcendentals)

#define DECLARE(family) extern const kernel_entry ISA_NAME(family)[];
#define LIST(family) ISA_NAME(family),

EACH_FAMILY(DECLARE)

const lanes_table ISA_NAME(lanes) = {{EACH_FAMILY(LIST)}};
