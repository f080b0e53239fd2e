/* Included once per element type T. Kernels that a type's table leaves out are not compiled. */
#define V NAME(wide)
#define WIDTH ((ptrdiff_t)(VECTOR_BYTES / sizeof(T)))
#define STRIP ((ptrdiff_t)(STRIP_BYTES / sizeof(T)))
#define KERNEL_FUNCTION static __attribute__((unused)) void

typedef VECTOR_OF(T, VECTOR_BYTES) V;

/* A NaN on either side is the minimum and the maximum. */
INLINE T NAME(combine)(operation op, T a, T b)
{
    if (op == ADD || op == MULTIPLY)
        return op == ADD ? a + b : a * b;
    const T chosen = (op == MINIMUM ? a < b : a > b) ? a : b;
    return IS_NAN(a) ? a : chosen;
}

INLINE V NAME(combine_vectors)(operation op, V a, V b)
{
    if (op == ADD || op == MULTIPLY)
        return op == ADD ? a + b : a * b;
#if IS_FLOAT && defined(X86)
    const V chosen = (op == MINIMUM ? PASTE(X86(min), X86_SUFFIX)(a, b)
                                    : PASTE(X86(max), X86_SUFFIX)(a, b));
    return SELECT(a != a, a, chosen);
#elif IS_FLOAT
    return SELECT((op == MINIMUM ? a < b : a > b) | (a != a), a, b);
#else
    return SELECT(op == MINIMUM ? a < b : a > b, a, b);
#endif
}

#include "reductions_across.h"
#include "reductions_along.h"

INLINE void NAME(reduce)(const tile *t, operation op, terms kind)
{
    const view out = t->views[0];
    for (ptrdiff_t part = 0; part < out.length; part++)
        for (ptrdiff_t first = 0; first < t->lanes; first += STRIP) {
            const ptrdiff_t lanes = at_most(t->lanes - first, STRIP);
            const view x = part_of(t->views[1], first, part, out.length);
            const view y = part_of(t->views[HAS_Y(kind) ? 2 : 1], first, part, out.length);
            T results[STRIP];
            /* A product keeps NumPy's order, one factor after another. */
            const int dense = x.step == sizeof(T) && (y.step == sizeof(T) || kind == DEVIATIONS);
            if (dense && x.length >= 8 && op != MULTIPLY)
                NAME(reduce_along)(results, x, y, lanes, op, kind);
            else if (op == ADD)
                NAME(sum_across)(results, x, y, lanes, kind);
            else if (op == MULTIPLY)
                NAME(fold_across)(results, x, x, lanes, op, kind, 0);
            else
                NAME(extremes_across)(results, x, lanes, op, kind);
            /* NumPy's sums start from +0. */
            if (out.lane == sizeof(T))
                for (ptrdiff_t l = 0; l < lanes; l++)
                    (&AT(T, out, first, part))[l] = op == ADD ? 0 + results[l] : results[l];
            else
                for (ptrdiff_t l = 0; l < lanes; l++)
                    AT(T, out, first + l, part) = op == ADD ? 0 + results[l] : results[l];
        }
}

KERNEL_FUNCTION NAME(sum)(const tile *t) { NAME(reduce)(t, ADD, ELEMENTS); }
KERNEL_FUNCTION NAME(dot)(const tile *t) { NAME(reduce)(t, ADD, PRODUCTS); }
KERNEL_FUNCTION NAME(sum_distances)(const tile *t) { NAME(reduce)(t, ADD, DISTANCES); }
KERNEL_FUNCTION NAME(sum_deviations)(const tile *t) { NAME(reduce)(t, ADD, DEVIATIONS); }
KERNEL_FUNCTION NAME(prod)(const tile *t) { NAME(reduce)(t, MULTIPLY, ELEMENTS); }
KERNEL_FUNCTION NAME(min)(const tile *t) { NAME(reduce)(t, MINIMUM, ELEMENTS); }
KERNEL_FUNCTION NAME(max)(const tile *t) { NAME(reduce)(t, MAXIMUM, ELEMENTS); }
KERNEL_FUNCTION NAME(nansum)(const tile *t) { NAME(reduce)(t, ADD, NUMBERS); }
KERNEL_FUNCTION NAME(nanmin)(const tile *t) { NAME(reduce)(t, MINIMUM, NUMBERS); }
KERNEL_FUNCTION NAME(nanmax)(const tile *t) { NAME(reduce)(t, MAXIMUM, NUMBERS); }

KERNEL_FUNCTION NAME(sum_first)(const tile *t)
{
    for (ptrdiff_t l = 0; l < t->lanes; l++) {
        view x = part_of(t->views[1], l, 0, 1);
        x.length = at_most(x.length, AT(i64, t->views[2], l, 0));
        T total = 0;
        if (x.length >= 8 && x.step == sizeof(T))
            NAME(reduce_along)(&total, x, x, 1, ADD, ELEMENTS);
        else if (x.length > 0)
            NAME(sum_across)(&total, x, x, 1, ELEMENTS);
        AT(T, t->views[0], l, 0) = 0 + total;
    }
}

INLINE void NAME(find_extreme)(const tile *t, operation op)
{
    const view out = t->views[0];
    for (ptrdiff_t part = 0; part < out.length; part++)
        for (ptrdiff_t first = 0; first < t->lanes; first += STRIP) {
            const ptrdiff_t lanes = at_most(t->lanes - first, STRIP);
            const view x = part_of(t->views[1], first, part, out.length);
            i32 positions[STRIP];
            if (x.step == sizeof(T) && x.length >= 8)
                NAME(find_along)(positions, x, lanes, op);
            else
                NAME(find_across)(positions, x, lanes, op);
            for (ptrdiff_t l = 0; l < lanes; l++)
                AT(i64, out, first + l, part) = positions[l];
        }
}

KERNEL_FUNCTION NAME(argmin)(const tile *t) { NAME(find_extreme)(t, MINIMUM); }
KERNEL_FUNCTION NAME(argmax)(const tile *t) { NAME(find_extreme)(t, MAXIMUM); }

#define DEFINE_SCAN(name, op)                                                             \
    KERNEL_FUNCTION NAME(name##_either)(const tile *t, int resumes)                       \
    {                                                                                     \
        NAME(scan)(t, op, resumes);                                                       \
    }                                                                                     \
    KERNEL_FUNCTION NAME(name)(const tile *t) { NAME(name##_either)(t, 0); }              \
    KERNEL_FUNCTION NAME(name##_from)(const tile *t) { NAME(name##_either)(t, 1); }
DEFINE_SCAN(add_scan, ADD)
DEFINE_SCAN(multiply_scan, MULTIPLY)
DEFINE_SCAN(minimum_scan, MINIMUM)
DEFINE_SCAN(maximum_scan, MAXIMUM)

#undef T
#undef X86_SUFFIX
