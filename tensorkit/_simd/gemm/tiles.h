/* The register-tile product, included once per accumulator type T.
 *
 * Every element of c sees the same operations in the same order wherever its tile lies, so a
 * result does not depend on how the matrix was shared among threads. */

INLINE VEC TYPED(load)(const char *from, const int partly, ptrdiff_t prefix)
{
    return partly ? (VEC)load_prefix(from, prefix) : *(const VEC *)from;
}

INLINE void TYPED(add_outer_product)(VEC sums[TILE_ROWS][WIDE_VECTORS], const char *a,
                                     ptrdiff_t a_row, const char *b, const int rows,
                                     const int vectors, const int ragged, ptrdiff_t prefix)
{
    VEC right[WIDE_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++)
        right[v] = TYPED(load)(b + v * VECTOR_BYTES, ragged && v == vectors - 1, prefix);
    UNROLLED for (int i = 0; i < rows; i++) {
        const VEC left = TYPED(splat)(*(const T *)(a + i * a_row));
        UNROLLED for (int v = 0; v < vectors; v++)
            sums[i][v] = TYPED(fma)(left, right[v], sums[i][v]);
    }
}

/* One tile of `rows` by `vectors`, both constants. If `ragged`, the last vector is a `prefix`. */
INLINE void TYPED(tile)(const BlockProduct *p, ptrdiff_t row, const char *b, char *c,
                        const int rows, const int vectors, const int ragged, ptrdiff_t prefix)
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
    for (ptrdiff_t k = p->depth; k > 0; k--, a += a_column, b += b_row)
        TYPED(add_outer_product)(sums, a, a_row, b, rows, vectors, ragged, prefix);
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
                const VEC old = TYPED(load)(from, ragged && v == vectors - 1, prefix);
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

/* Tiles are kept out of line, so that their inner loops have every register to themselves. */
static NOINLINE void TYPED(whole_tile)(const BlockProduct *p, ptrdiff_t row, int rows,
                                       const char *b, char *c)
{
    UNROLLED for (int constant = TILE_ROWS; constant > 0; constant--)
        if (rows == constant)
            TYPED(tile)(p, row, b, c, constant, TILE_VECTORS, 0, 0);
}

/* Columns that come to `bytes`, which is less than a tile. */
static NOINLINE void TYPED(edge_tile)(const BlockProduct *p, ptrdiff_t row, int rows,
                                      const char *b, char *c, size_t bytes)
{
    const int whole = (int)((bytes - 1) / VECTOR_BYTES);
    UNROLLED for (int constant = TILE_ROWS; constant > 0; constant--)
        UNROLLED for (int vectors = 1; vectors <= TILE_VECTORS; vectors++)
            if (rows == constant && vectors == whole + 1)
                TYPED(tile)(p, row, b, c, constant, vectors, 1, bytes - whole * VECTOR_BYTES);
}

/* Each strip of a stays in L1 while b streams past. */
static void TYPED(multiply)(const BlockProduct *p)
{
    for (ptrdiff_t row = 0, rows; row < p->rows; row += rows) {
        const char *b = p->b.data;
        char *c = p->c.data + row * p->c.row_stride;
        size_t bytes = p->columns * sizeof(T);
        /* The last two strips share their rows evenly: 4 + 4 is faster than 6 + 2. */
        const ptrdiff_t left = p->rows - row;
        rows = left >= 2 * TILE_ROWS ? TILE_ROWS : left > TILE_ROWS ? (left + 1) / 2 : left;

        /* One row has too few sums in a tile to hide the latency of an addition. */
        if (rows == 1 && p->panel_stride == TILE_BYTES)
            for (; bytes >= WIDE_BYTES; bytes -= WIDE_BYTES, b += WIDE_BYTES, c += WIDE_BYTES)
                TYPED(tile)(p, row, b, c, 1, WIDE_VECTORS, 0, 0);
        for (; bytes >= TILE_BYTES; bytes -= TILE_BYTES, b += p->panel_stride, c += TILE_BYTES)
            TYPED(whole_tile)(p, row, (int)rows, b, c);
        if (bytes)
            TYPED(edge_tile)(p, row, (int)rows, b, c, bytes);
    }
}
