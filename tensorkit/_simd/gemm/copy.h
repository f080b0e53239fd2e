/* Strided copies, included once per element size as the float type T.
 *
 * A run that is not a whole number of vectors ends with one that overlaps the one before. */

#define QUAD TYPED(quad)

INLINE void TYPED(move)(char *to, const char *from, ptrdiff_t stride, const Move move)
{
    if (move == MOVE_VECTOR) {
        *(VEC *)to = *(const VEC *)from;
    } else if (move == MOVE_QUAD) {
        *(QUAD *)to = *(const QUAD *)from;
    } else if (move == MOVE_GATHERED) {
        T values[4];
        UNROLLED for (int i = 0; i < 4; i++)
            memcpy(&values[i], from + i * stride, sizeof(T));
        *(QUAD *)to = (QUAD){values[0], values[1], values[2], values[3]};
    } else if (move == MOVE_ALTERNATE) {
        const QUAD low = *(const QUAD *)from, high = *(const QUAD *)(from + 3 * sizeof(T));
        *(QUAD *)to = (QUAD){low[0], low[2], high[1], high[3]};
    } else {
        memcpy(to, from, sizeof(T));
    }
}

/* Copies every run along `inner`, in moves of `step` elements. */
INLINE void TYPED(copy_runs)(const Copy *copy, const Move move, const ptrdiff_t step,
                             const ptrdiff_t to_stride, const ptrdiff_t stride)
{
    const Copy c = *copy;
    const ptrdiff_t last = c.inner.size - step;
    for (ptrdiff_t i = 0; i < c.outer.size; i++) {
        char *to = c.target + i * c.outer.target_stride;
        const char *from = c.source + i * c.outer.source_stride;
        for (ptrdiff_t j = 0; j < c.middle.size; j++) {
            /* Packing reads short runs, which the hardware is slow to follow. */
            if (move == MOVE_VECTOR)
                __builtin_prefetch(from + 4 * c.outer.source_stride, 0, 2);
            for (ptrdiff_t k = 0; k < last; k += step)
                TYPED(move)(to + k * to_stride, from + k * stride, stride, move);
            TYPED(move)(to + last * to_stride, from + last * stride, stride, move);
            to += c.middle.target_stride;
            from += c.middle.source_stride;
        }
    }
}

/* Reads the source `rows` rows at a time, as `block` does. */
INLINE void TYPED(transpose)(const Copy *copy, Transpose *block, const int rows)
{
    const Copy c = *copy;
    const ptrdiff_t size = sizeof(T), to_stride = c.middle.target_stride;
    const ptrdiff_t stride = c.inner.source_stride, last = c.middle.size - 4;
    for (ptrdiff_t i = 0; i < c.outer.size; i++)
        for (ptrdiff_t next_row = 0; next_row < c.inner.size; next_row += rows) {
            const ptrdiff_t row = MIN(next_row, c.inner.size - rows);
            char *to = c.target + i * c.outer.target_stride + row * size;
            const char *from = c.source + i * c.outer.source_stride + row * stride;
            for (ptrdiff_t j = 0; j < last; j += 4)
                block(to + j * to_stride, to_stride, from + j * size, stride);
            block(to + last * to_stride, to_stride, from + last * size, stride);
        }
}

static void TYPED(copy)(const Copy *c)
{
    const ptrdiff_t size = sizeof(T), lanes = VECTOR_BYTES / size, stride = c->inner.source_stride;
    const int vectors = c->inner.target_stride == size && c->inner.size >= 4;
    const int transposing = vectors && c->middle.source_stride == size && c->middle.size >= 4;
    if (vectors && stride == size && c->inner.size >= lanes)
        TYPED(copy_runs)(c, MOVE_VECTOR, lanes, size, size);
    else if (vectors && stride == size)
        TYPED(copy_runs)(c, MOVE_QUAD, 4, size, size);
    else if (vectors && stride == 0)
        TYPED(copy_runs)(c, MOVE_GATHERED, 4, size, 0);
    else if (vectors && stride == 2 * size)
        TYPED(copy_runs)(c, MOVE_ALTERNATE, 4, size, 2 * size);
    else if (transposing && c->inner.size >= 8)
        TYPED(transpose)(c, TYPED(transpose8), 8);
    else if (transposing)
        TYPED(transpose)(c, TYPED(transpose4), 4);
    else if (vectors)
        TYPED(copy_runs)(c, MOVE_GATHERED, 4, size, stride);
    else if (c->inner.size > 0)
        TYPED(copy_runs)(c, MOVE_ELEMENT, 1, c->inner.target_stride, stride);
}

#undef QUAD
