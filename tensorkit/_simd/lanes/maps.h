/* Elementwise kernels, written as a scalar expression that the compiler vectorises.
 *
 * A result may be exactly one of its operands, and overlaps them in no other way. */
#ifndef TENSORKIT_LANES_MAPS_H
#define TENSORKIT_LANES_MAPS_H

#include "kernel.h"
#include "vector.h"

#if defined(__clang__)
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep") _Pragma("GCC unroll 2")
#endif

/* Defines `name`, which stores `expression` of `x`. */
#define UNARY_KERNEL(name, Out, In, expression)                                              \
    static void name(const tile *t)                                                          \
    {                                                                                        \
        const view out = t->views[0], in = t->views[1];                                      \
        const ptrdiff_t lanes = t->lanes;                                                    \
        if (out.step == sizeof(Out) && in.step == sizeof(In))                                \
            for (ptrdiff_t l = 0; l < lanes; l++) {                                          \
                Out *to = &AT(Out, out, l, 0);                                               \
                const In *xs = &AT(In, in, l, 0);                                            \
                INDEPENDENT for (ptrdiff_t i = 0; i < out.length; i++) {                     \
                    const In x = xs[i];                                                      \
                    to[i] = expression;                                                      \
                }                                                                            \
            }                                                                                \
        else                                                                                 \
            for (ptrdiff_t l = 0; l < lanes; l++)                                            \
                for (ptrdiff_t i = 0; i < out.length; i++) {                                 \
                    const In x = AT(In, in, l, i);                                           \
                    AT(Out, out, l, i) = expression;                                         \
                }                                                                            \
    }

/* Defines `name`, which stores `expression` of `x` and `y`, and if `led` of a first operand `w`.
 * Constant steps of 0 and 1 turn the one loop into its broadcasting and contiguous forms. */
#define MAP_KERNEL(name, Out, Lead, In, led, expression)                                     \
    INLINE void name##_rows(const tile *t, int x_step, int y_step)                           \
    {                                                                                        \
        const view out = t->views[0], lead = t->views[led];                                  \
        const view a = t->views[1 + led], b = t->views[2 + led];                             \
        for (ptrdiff_t l = 0, lanes = t->lanes; l < lanes; l++) {                            \
            Out *to = &AT(Out, out, l, 0);                                                   \
            const Lead *ws = &AT(Lead, lead, l, 0);                                          \
            const In *xs = &AT(In, a, l, 0), *ys = &AT(In, b, l, 0), x0 = *xs, y0 = *ys;     \
            INDEPENDENT for (ptrdiff_t i = 0; i < out.length; i++) {                         \
                const Lead w __attribute__((unused)) = led ? ws[i] : 0;                      \
                const In x = x_step ? xs[i] : x0, y = y_step ? ys[i] : y0;                   \
                to[i] = expression;                                                          \
            }                                                                                \
        }                                                                                    \
    }                                                                                        \
    static void name(const tile *t)                                                          \
    {                                                                                        \
        const view out = t->views[0], lead = t->views[led];                                  \
        const view a = t->views[1 + led], b = t->views[2 + led];                             \
        const int dense = out.step == sizeof(Out) && (!led || lead.step == sizeof(Lead));    \
        if (dense && a.step == sizeof(In) && b.step == sizeof(In))                           \
            name##_rows(t, 1, 1);                                                            \
        else if (dense && a.step == sizeof(In) && b.step == 0)                               \
            name##_rows(t, 1, 0);                                                            \
        else if (dense && a.step == 0 && b.step == sizeof(In))                               \
            name##_rows(t, 0, 1);                                                            \
        else if (dense && led && a.step == 0 && b.step == 0)                                 \
            name##_rows(t, 0, 0);                                                            \
        else                                                                                 \
            for (ptrdiff_t l = 0, lanes = t->lanes; l < lanes; l++)                          \
                for (ptrdiff_t i = 0; i < out.length; i++) {                                 \
                    const Lead w __attribute__((unused)) = led ? AT(Lead, lead, l, i) : 0;   \
                    const In x = AT(In, a, l, i), y = AT(In, b, l, i);                       \
                    AT(Out, out, l, i) = expression;                                         \
                }                                                                            \
    }

#define BINARY_KERNEL(name, Out, In, expression) MAP_KERNEL(name, Out, u8, In, 0, expression)
#define TERNARY_KERNEL(name, Lead, T, expression) MAP_KERNEL(name, T, Lead, T, 1, expression)

#endif
