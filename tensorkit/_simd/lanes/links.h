/* How the links of a chain hand a block on. Each is a function that takes the block as eight
 * arguments and ends by calling the next, so the block stays in registers and the call is a jump.
 *
 * The macros are for a file that defines `V`, its vector type. */
#ifndef TENSORKIT_LANES_LINKS_H
#define TENSORKIT_LANES_LINKS_H

#include "chains.h"
#include "registers.h"

/* A link, laid out for one piece of a tile. The distances are in bytes. */
typedef struct {
    void (*action)(void);
    char *data;
    ptrdiff_t row, column, param;
} cursor;

#define ACTION_PARAMETERS                                                                  \
    const cursor *link, ptrdiff_t row, ptrdiff_t column, V a0, V a1, V a2, V a3, V a4, V a5, \
        V a6, V a7

#define HAND_TO(next, block)                                                                  \
    ((void (*)(ACTION_PARAMETERS))(next)->action)(next, row, column, block[0], block[1],      \
                                                  block[2], block[3], block[4], block[5],     \
                                                  block[6], block[7])

/* Defines a link whose statements work on the array `block`, with their operand `at` hand. */
#define ACTION(name, ...)                                                             \
    void name(ACTION_PARAMETERS)                                                      \
    {                                                                                 \
        V block[BLOCK_VECTORS] = {a0, a1, a2, a3, a4, a5, a6, a7};                    \
        __attribute__((unused)) char *const at =                                      \
            link->data + row * link->row + column * link->column;                     \
        __VA_ARGS__;                                                                  \
        HAND_TO(link + 1, block);                                                     \
    }

#endif
