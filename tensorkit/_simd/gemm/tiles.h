/* The register-tile product, included once per accumulator type T. It multiplies the elements of a
 * and b by ADD_PRODUCTS.
 *
 * Every element of c sees the same operations in the same order wherever its tile lies, so a
 * result does not depend on how the matrix was shared among threads. */

INLINE VEC TYPED(load)(const Tile tile, const char *row, int v)
{
    const char *from = row + v * VECTOR_BYTES;
    return is_ragged(tile, v) ? (VEC)load_prefix(from, tile.prefix) : *(const VEC *)from;
}

INLINE void TYPED(store)(const Tile tile, char *row, int v, VEC value)
{
    if (is_ragged(tile, v))
        store_prefix(row + v * VECTOR_BYTES, (vec_u32)value, tile.prefix);
    else
        *(VEC *)(row + v * VECTOR_BYTES) = value;
}

INLINE void TYPED(add_outer_product)(const Tile tile, VEC sums[TILE_ROWS][WIDE_VECTORS],
                                     const char *a, ptrdiff_t a_row, const char *b)
{
    VEC right[WIDE_VECTORS];
    UNROLLED for (int v = 0; v < tile.vectors; v++)
        right[v] = TYPED(load)(tile, b, v);
    UNROLLED for (int i = 0; i < tile.rows; i++) {
        const VEC left = TYPED(splat)(*(const T *)(a + i * a_row));
        UNROLLED for (int v = 0; v < tile.vectors; v++)
            sums[i][v] = ADD_PRODUCTS(left, right[v], sums[i][v]);
    }
}

/* The tile that starts at `row` of a, and at `b` and `c`. */
INLINE void TYPED(tile)(const Tile tile, const BlockProduct *p, ptrdiff_t row, const char *b,
                        char *c)
{
    const ptrdiff_t a_row = p->a.row_stride, a_column = p->a.column_stride;
    const ptrdiff_t b_row = p->b.row_stride, c_row = p->c.row_stride;
    const char *a = p->a.data + row * a_row;
    VEC sums[TILE_ROWS][WIDE_VECTORS];

    UNROLLED for (int i = 0; i < tile.rows; i++) {
        const VEC start = TYPED(splat)(p->bias ? ((const T *)p->bias)[row + i] : 0);
        UNROLLED for (int v = 0; v < tile.vectors; v++)
            sums[i][v] = start;
        __builtin_prefetch(c + i * c_row + tile.vectors * VECTOR_BYTES - 1, 1);
    }
    if (tile.shifted)
        for (ptrdiff_t k = 0; k < p->depth; k++, a += sizeof(T))
            TYPED(add_outer_product)(tile, sums, a, a_row, b + tile.offsets[k]);
    else
        for (ptrdiff_t k = p->depth; k > 0; k--, a += a_column, b += b_row)
            TYPED(add_outer_product)(tile, sums, a, a_row, b);
    if (p->alpha) {
        const VEC alpha = TYPED(splat)(*(const T *)p->alpha);
        UNROLLED for (int i = 0; i < tile.rows; i++)
            UNROLLED for (int v = 0; v < tile.vectors; v++)
                sums[i][v] *= alpha;
    }
    if (p->beta) {
        const VEC beta = TYPED(splat)(*(const T *)p->beta);
        UNROLLED for (int i = 0; i < tile.rows; i++)
            UNROLLED for (int v = 0; v < tile.vectors; v++)
                sums[i][v] = TYPED(fma)(beta, TYPED(load)(tile, c + i * c_row, v), sums[i][v]);
    }
    UNROLLED for (int i = 0; i < tile.rows; i++)
        UNROLLED for (int v = 0; v < tile.vectors; v++)
            TYPED(store)(tile, c + i * c_row, v, sums[i][v]);
}

/* Enough tiles, side by side, to cover `bytes`. */
INLINE void TYPED(tiles)(const Tile tile, const BlockProduct *p, ptrdiff_t row, const char *b,
                         char *c, ptrdiff_t bytes)
{
    const ptrdiff_t width = tile.vectors * VECTOR_BYTES;
    const ptrdiff_t step = tile.shifted ? width : p->panel_stride;
    do {
        TYPED(tile)(tile, p, row, b, c);
        b += step;
        c += width;
    } while (!tile.ragged && (bytes -= width) > 0);
}

/* Turns `rows` into a constant. */
INLINE void TYPED(tiles_of)(int rows, const Tile tile, const BlockProduct *p, ptrdiff_t row,
                            const char *b, char *c, ptrdiff_t bytes)
{
    if (TILE_ROWS >= 6 && rows == 6)
        TYPED(tiles)(with_rows(tile, 6), p, row, b, c, bytes);
    else if (TILE_ROWS >= 5 && rows == 5)
        TYPED(tiles)(with_rows(tile, 5), p, row, b, c, bytes);
    else if (rows == 4)
        TYPED(tiles)(with_rows(tile, 4), p, row, b, c, bytes);
    else if (rows == 3)
        TYPED(tiles)(with_rows(tile, 3), p, row, b, c, bytes);
    else if (rows == 2)
        TYPED(tiles)(with_rows(tile, 2), p, row, b, c, bytes);
    else
        TYPED(tiles)(with_rows(tile, 1), p, row, b, c, bytes);
}

/* The next three are kept out of line, so that their inner loops have every register. */
static NOINLINE void TYPED(whole_tiles)(const BlockProduct *p, ptrdiff_t row, int rows,
                                        const char *b, char *c, size_t bytes)
{
    TYPED(tiles_of)(rows, (Tile){.vectors = TILE_VECTORS}, p, row, b, c, bytes);
}

static NOINLINE void TYPED(shifted_tiles)(const BlockProduct *p, ptrdiff_t row, int rows,
                                          const ptrdiff_t *offsets)
{
    TYPED(tiles_of)(rows, (Tile){.shifted = 1, .offsets = offsets}, p, row, p->b.data,
                    p->c.data + row * p->c.row_stride, p->columns * sizeof(T));
}

/* Columns that come to `bytes`, which is less than a tile. */
static NOINLINE void TYPED(edge_tile)(const BlockProduct *p, ptrdiff_t row, int rows,
                                      const char *b, char *c, size_t bytes)
{
    const int whole = (int)((bytes - 1) / VECTOR_BYTES), prefix = (int)bytes - whole * VECTOR_BYTES;
    if (TILE_VECTORS == 4 && whole == 3)
        TYPED(tiles_of)(rows, ragged_tile(4, prefix), p, row, b, c, bytes);
    else if (TILE_VECTORS == 4 && whole == 2)
        TYPED(tiles_of)(rows, ragged_tile(3, prefix), p, row, b, c, bytes);
    else if (whole == 1)
        TYPED(tiles_of)(rows, ragged_tile(2, prefix), p, row, b, c, bytes);
    else
        TYPED(tiles_of)(rows, ragged_tile(1, prefix), p, row, b, c, bytes);
}

/* The last two strips share their rows evenly: 4 + 4 is faster than 6 + 2. */
INLINE int TYPED(strip_height)(ptrdiff_t left)
{
    return (int)(left >= 2 * TILE_ROWS ? TILE_ROWS : left > TILE_ROWS ? (left + 1) / 2 : left);
}

static void TYPED(multiply_shifted)(const BlockProduct *p, const ptrdiff_t *offsets)
{
    for (ptrdiff_t row = 0; row < p->rows;) {
        const int rows = TYPED(strip_height)(p->rows - row);
        TYPED(shifted_tiles)(p, row, rows, offsets);
        row += rows;
    }
}

/* Each strip of a stays in L1 while b streams past. */
static void TYPED(multiply)(const BlockProduct *p)
{
    for (ptrdiff_t row = 0; row < p->rows;) {
        const int rows = TYPED(strip_height)(p->rows - row);
        const char *b = p->b.data;
        char *c = p->c.data + row * p->c.row_stride;
        size_t bytes = p->columns * sizeof(T);

        /* One row has too few sums in a tile to hide the latency of an addition. */
        if (rows == 1 && p->panel_stride == TILE_BYTES)
            for (; bytes >= WIDE_BYTES; bytes -= WIDE_BYTES, b += WIDE_BYTES, c += WIDE_BYTES)
                TYPED(tile)((Tile){1, WIDE_VECTORS}, p, row, b, c);
        const size_t edge = bytes % TILE_BYTES, whole = bytes - edge;
        if (whole)
            TYPED(whole_tiles)(p, row, rows, b, c, whole);
        b += (ptrdiff_t)(whole / TILE_BYTES) * p->panel_stride;
        if (edge)
            TYPED(edge_tile)(p, row, rows, b, c + whole, edge);
        row += rows;
    }
}
