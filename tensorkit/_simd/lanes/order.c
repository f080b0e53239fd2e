/* Ordering across lanes. */
#include "kernel.h"

const kernel_entry ISA_NAME(order)[] = {{0}};
