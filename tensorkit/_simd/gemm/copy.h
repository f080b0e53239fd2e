/* Strided copies, included once per element size as the float type T.
 *
 * A run that is not a whole number of vectors ends with one that overlaps the one before. */

typedef VECTOR_OF(T, 4 * sizeof(T)) TYPED(Quad);
#define QUAD TYPED(Quad)

INLINE void TYPED(move)(char *to, const char *from, const Move move)
{
    if (move == MOVE_VECTOR) {
        *(VEC *)to = *(const VEC *)from;
    } else if (move == MOVE_QUAD) {
        *(QUAD *)to = *(const QUAD *)from;
    } else if (move == MOVE_ALTERNATE) {
        const QUAD low = *(const QUAD *)from, high = *(const QUAD *)(from + 3 * sizeof(T));
        *(QUAD *)to = (QUAD){low[0], low[2], high[1], high[3]};
    } else {
        memcpy(to, from, sizeof(T));
    }
}

/* Copies every run along `inner`, in moves of `step` elements. */
INLINE void TYPED(copy_runs)(const Copy *copy, const Move move, const ptrdiff_t step,
                             const ptrdiff_t target_stride, const ptrdiff_t source_stride)
{
    const Copy c = *copy;
    const ptrdiff_t last = c.inner.size - step;
    for (ptrdiff_t i = 0; i < c.outer.size; i++) {
        char *to = c.target + i * c.outer.target_stride;
        const char *from = c.source + i * c.outer.source_stride;
        for (ptrdiff_t j = 0; j < c.middle.size; j++) {
            for (ptrdiff_t k = 0; k < last; k += step)
                TYPED(move)(to + k * target_stride, from + k * source_stride, move);
            TYPED(move)(to + last * target_stride, from + last * source_stride, move);
            to += c.middle.target_stride;
            from += c.middle.source_stride;
        }
    }
}

INLINE void TYPED(transpose_tile)(char *to, ptrdiff_t to_stride, const char *from, ptrdiff_t from_stride)
{
    const QUAD a = *(const QUAD *)from, b = *(const QUAD *)(from + from_stride);
    const QUAD c = *(const QUAD *)(from + 2 * from_stride), d = *(const QUAD *)(from + 3 * from_stride);
    const QUAD ab_even = {a[0], b[0], a[2], b[2]}, ab_odd = {a[1], b[1], a[3], b[3]};
    const QUAD cd_even = {c[0], d[0], c[2], d[2]}, cd_odd = {c[1], d[1], c[3], d[3]};
    *(QUAD *)to = (QUAD){ab_even[0], ab_even[1], cd_even[0], cd_even[1]};
    *(QUAD *)(to + to_stride) = (QUAD){ab_odd[0], ab_odd[1], cd_odd[0], cd_odd[1]};
    *(QUAD *)(to + 2 * to_stride) = (QUAD){ab_even[2], ab_even[3], cd_even[2], cd_even[3]};
    *(QUAD *)(to + 3 * to_stride) = (QUAD){ab_odd[2], ab_odd[3], cd_odd[2], cd_odd[3]};
}

static void TYPED(transpose)(const Copy *copy)
{
    const Copy c = *copy;
    const ptrdiff_t size = sizeof(T), to_stride = c.middle.target_stride, from_stride = c.inner.source_stride;
    for (ptrdiff_t i = 0; i < c.outer.size; i++)
        for (ptrdiff_t next_k = 0; next_k < c.inner.size; next_k += 4) {
            const ptrdiff_t k = MIN(next_k, c.inner.size - 4), last = c.middle.size - 4;
            char *to = c.target + i * c.outer.target_stride + k * size;
            const char *from = c.source + i * c.outer.source_stride + k * from_stride;
            for (ptrdiff_t j = 0; j < last; j += 4)
                TYPED(transpose_tile)(to + j * to_stride, to_stride, from + j * size, from_stride);
            TYPED(transpose_tile)(to + last * to_stride, to_stride, from + last * size, from_stride);
        }
}

static void TYPED(copy)(const Copy *c)
{
    const ptrdiff_t size = sizeof(T), lanes = VECTOR_BYTES / size, stride = c->inner.source_stride;
    const int vectors = c->inner.target_stride == size && c->inner.size >= 4;
    if (vectors && stride == size && c->inner.size >= lanes)
        TYPED(copy_runs)(c, MOVE_VECTOR, lanes, size, size);
    else if (vectors && stride == size)
        TYPED(copy_runs)(c, MOVE_QUAD, 4, size, size);
    else if (vectors && stride == 2 * size)
        TYPED(copy_runs)(c, MOVE_ALTERNATE, 4, size, 2 * size);
    else if (vectors && c->middle.source_stride == size && c->middle.size >= 4)
        TYPED(transpose)(c);
    else if (c->inner.size > 0)
        TYPED(copy_runs)(c, MOVE_ELEMENT, 1, c->inner.target_stride, stride);
}

#undef QUAD
