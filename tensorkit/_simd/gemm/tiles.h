/* The register-tile product, included once per accumulator type T.
 *
 * Every element of c sees the same operations in the same order wherever its tile lies, so a
 * result does not depend on how the matrix was shared among threads. */

/* One tile of `rows` by `vectors`, both constants. If `ragged`, the last vector is a `prefix`. */
INLINE void TYPED(tile)(const BlockProduct *p, ptrdiff_t row, const char *b, char *c,
                        const int rows, const int vectors, const int ragged, Prefix prefix)
{
    const ptrdiff_t a_row = p->a.row_stride, a_column = p->a.column_stride;
    const ptrdiff_t b_row = p->b.row_stride, c_row = p->c.row_stride;
    const char *a = p->a.data + row * a_row;
    VEC sums[TILE_ROWS][WIDE_VECTORS];

    UNROLLED for (int i = 0; i < rows; i++) {
        const VEC start = TYPED(splat)(p->bias ? ((const T *)p->bias)[row + i] : 0);
        UNROLLED for (int v = 0; v < vectors; v++)
            sums[i][v] = start;
        __builtin_prefetch(c + i * c_row + vectors * VECTOR_BYTES - 1, 1);
    }
    for (ptrdiff_t k = p->depth; k > 0; k--, a += a_column, b += b_row) {
        VEC right[WIDE_VECTORS];
        UNROLLED for (int v = 0; v < vectors; v++) {
            const char *from = b + v * VECTOR_BYTES;
            right[v] = ragged && v == vectors - 1 ? (VEC)load_prefix(from, prefix) : *(const VEC *)from;
        }
        UNROLLED for (int i = 0; i < rows; i++) {
            const VEC left = TYPED(splat)(*(const T *)(a + i * a_row));
            UNROLLED for (int v = 0; v < vectors; v++)
                sums[i][v] = TYPED(fma)(left, right[v], sums[i][v]);
        }
    }
    if (p->alpha) {
        const VEC alpha = TYPED(splat)(*(const T *)p->alpha);
        UNROLLED for (int i = 0; i < rows; i++)
            UNROLLED for (int v = 0; v < vectors; v++)
                sums[i][v] *= alpha;
    }
    if (p->beta) {
        const VEC beta = TYPED(splat)(*(const T *)p->beta);
        UNROLLED for (int i = 0; i < rows; i++)
            UNROLLED for (int v = 0; v < vectors; v++) {
                const char *from = c + i * c_row + v * VECTOR_BYTES;
                const VEC old = ragged && v == vectors - 1 ? (VEC)load_prefix(from, prefix) : *(const VEC *)from;
                sums[i][v] = TYPED(fma)(beta, old, sums[i][v]);
            }
    }
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int v = 0; v < vectors; v++) {
            char *to = c + i * c_row + v * VECTOR_BYTES;
            if (ragged && v == vectors - 1)
                store_prefix(to, (vec_u32)sums[i][v], prefix);
            else
                *(VEC *)to = sums[i][v];
        }
}

/* All the columns of `rows` rows. Those rows of a stay in L1 while b streams past. */
INLINE void TYPED(strip)(const BlockProduct *p, ptrdiff_t row, const int rows)
{
    const char *b = p->b.data;
    char *c = p->c.data + row * p->c.row_stride;
    ptrdiff_t bytes = p->columns * (ptrdiff_t)sizeof(T);

    /* One row has too few sums in a tile to hide the latency of an addition. */
    if (rows == 1 && p->panel_stride == TILE_BYTES)
        for (; bytes >= WIDE_BYTES; bytes -= WIDE_BYTES, b += WIDE_BYTES, c += WIDE_BYTES)
            TYPED(tile)(p, row, b, c, rows, WIDE_VECTORS, 0, prefix_of(0));
    for (; bytes >= TILE_BYTES; bytes -= TILE_BYTES, b += p->panel_stride, c += TILE_BYTES)
        TYPED(tile)(p, row, b, c, rows, TILE_VECTORS, 0, prefix_of(0));
    UNROLLED for (int vectors = 1; vectors <= TILE_VECTORS; vectors++) {
        const ptrdiff_t last = bytes - (vectors - 1) * VECTOR_BYTES;
        if (0 < last && last <= VECTOR_BYTES)
            TYPED(tile)(p, row, b, c, rows, vectors, 1, prefix_of(last));
    }
}

static void TYPED(multiply)(const BlockProduct *p)
{
    for (ptrdiff_t row = 0, rows; row < p->rows; row += rows) {
        /* The last two strips share their rows evenly: 4 + 4 is faster than 6 + 2. */
        const ptrdiff_t left = p->rows - row;
        rows = left >= 2 * TILE_ROWS ? TILE_ROWS : left > TILE_ROWS ? (left + 1) / 2 : left;
        UNROLLED for (int constant = TILE_ROWS; constant > 0; constant--)
            if (rows == constant)
                TYPED(strip)(p, row, constant);
    }
}
