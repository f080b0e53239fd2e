/* Selection by equality for order_body.h, which takes one pass where a mask would take two. */

typedef VECTOR_OF(T, VECTOR_BYTES) NAME(numbers);

INLINE void NAME(where_equal_vectors)(const tile *t, ptrdiff_t l, ptrdiff_t count)
{
    /* An operand that repeats one element is read from a vector of it, which it never leaves. */
    NAME(numbers) repeated[4], *out = (NAME(numbers) *)&AT(T, t->views[0], l, 0);
    const NAME(numbers) *at[4];
    ptrdiff_t moves[4];
    UNROLLED for (int v = 0; v < 4; v++) {
        const T *first = &AT(T, t->views[v + 1], l, 0);
        moves[v] = t->views[v + 1].step != 0;
        repeated[v] = NAME(splat)(*first);
        at[v] = moves[v] ? (const NAME(numbers) *)first : repeated + v;
    }
    _Pragma("GCC unroll 2") for (ptrdiff_t i = 0; i < count; i++) {
        const NAME(numbers) a = *at[0], b = *at[1], x = *at[2], y = *at[3];
        out[i] = SELECT(a == b, x, y);
        UNROLLED for (int v = 0; v < 4; v++)
            at[v] += moves[v];
    }
}

static void NAME(where_equal)(const tile *t)
{
    const view out = t->views[0], a = t->views[1], b = t->views[2];
    int dense = out.step == sizeof(T);
    for (int v = 1; v <= 4; v++)
        dense &= t->views[v].step == sizeof(T) || t->views[v].step == 0;
    const ptrdiff_t vectors = dense ? out.length / WIDTH : 0;
    for (ptrdiff_t l = 0; l < t->lanes; l++) {
        NAME(where_equal_vectors)(t, l, vectors);
        for (ptrdiff_t i = vectors * WIDTH; i < out.length; i++)
            AT(T, out, l, i) = AT(T, t->views[AT(T, a, l, i) == AT(T, b, l, i) ? 3 : 4], l, i);
    }
}
