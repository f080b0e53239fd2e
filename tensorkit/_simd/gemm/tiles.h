/* The register-tile product, included once per accumulator type T. Another way to multiply that
 * type includes it again, as ADD_PRODUCTS, with a TILE_NAME to end the names of its functions.
 *
 * Every element of c sees the same operations in the same order wherever its tile lies, so a
 * result does not depend on how the matrix was shared among threads. */

#ifndef TILE_NAME
#define TILE_NAME T
#define ADD_PRODUCTS TYPED(fma)
#endif
#define NAMED(name) PASTE(name, TILE_NAME)

INLINE VEC NAMED(load)(const Tile tile, const char *row, int v)
{
    const char *from = row + v * VECTOR_BYTES;
    return is_ragged(tile, v) ? (VEC)load_prefix(from, tile.prefix) : *(const VEC *)from;
}

INLINE void NAMED(store)(const Tile tile, char *row, int v, VEC value)
{
    if (is_ragged(tile, v))
        store_prefix(row + v * VECTOR_BYTES, (vec_u32)value, tile.prefix);
    else
        *(VEC *)(row + v * VECTOR_BYTES) = value;
}

INLINE void NAMED(add_outer_product)(const Tile tile, VEC sums[TILE_ROWS][WIDE_VECTORS],
                                     const char *a, ptrdiff_t a_row, const char *b)
{
    VEC right[WIDE_VECTORS];
    UNROLLED for (int v = 0; v < tile.vectors; v++)
        right[v] = NAMED(load)(tile, b, v);
    UNROLLED for (int i = 0; i < tile.rows; i++) {
        const VEC left = TYPED(splat)(*(const T *)(a + i * a_row));
        UNROLLED for (int v = 0; v < tile.vectors; v++)
            sums[i][v] = ADD_PRODUCTS(left, right[v], sums[i][v]);
    }
}

/* The tile that starts at `row` of a, and at `b` and `c`. */
INLINE void NAMED(tile)(const Tile tile, const BlockProduct *p, ptrdiff_t row, const char *b,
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
        UNROLLED for (int end = tile.vectors * VECTOR_BYTES; end > 0; end -= 64)
            __builtin_prefetch(c + i * c_row + end - 1, 1);
    }
    ptrdiff_t left = p->depth;
    if (tile.dense)
        for (; left >= STEPS_AT_ONCE; left -= STEPS_AT_ONCE) {
            __builtin_prefetch(a + tile.ahead, 0, 2);
            UNROLLED for (int k = 0; k < STEPS_AT_ONCE; k++)
                NAMED(add_outer_product)(tile, sums, a + k * sizeof(T), a_row, b + k * TILE_BYTES);
            a += STEPS_AT_ONCE * sizeof(T);
            b += STEPS_AT_ONCE * TILE_BYTES;
        }
    if (tile.shifted)
        for (ptrdiff_t k = 0; k < left; k++, a += sizeof(T))
            NAMED(add_outer_product)(tile, sums, a, a_row, b + tile.offsets[k]);
    else
        for (; left > 0; left--, a += a_column, b += b_row)
            NAMED(add_outer_product)(tile, sums, a, a_row, b);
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
                sums[i][v] = TYPED(fma)(beta, NAMED(load)(tile, c + i * c_row, v), sums[i][v]);
    }
    UNROLLED for (int i = 0; i < tile.rows; i++)
        UNROLLED for (int v = 0; v < tile.vectors; v++)
            NAMED(store)(tile, c + i * c_row, v, sums[i][v]);
}

/* Enough tiles, side by side, to cover `bytes`. */
INLINE void NAMED(tiles)(Tile tile, const BlockProduct *p, ptrdiff_t row, const char *b, char *c,
                         ptrdiff_t bytes)
{
    const ptrdiff_t width = tile.vectors * VECTOR_BYTES;
    const ptrdiff_t step = tile.shifted ? width : p->panel_stride;
    int turn = 0;
    do {
        /* The tiles take turns to fetch the rows of the next strip, which the hardware is slow to
         * start on. */
        tile.ahead = (tile.rows + turn) * p->a.row_stride;
        turn = turn + 1 < tile.rows ? turn + 1 : 0;
        NAMED(tile)(tile, p, row, b, c);
        b += step;
        c += width;
    } while (!tile.ragged && (bytes -= width) > 0);
}

/* Turns `rows` into a constant. */
INLINE void NAMED(tiles_of)(int rows, const Tile tile, const BlockProduct *p, ptrdiff_t row,
                            const char *b, char *c, ptrdiff_t bytes)
{
    if (TILE_ROWS >= 6 && rows == 6)
        NAMED(tiles)(with_rows(tile, 6), p, row, b, c, bytes);
    else if (TILE_ROWS >= 5 && rows == 5)
        NAMED(tiles)(with_rows(tile, 5), p, row, b, c, bytes);
    else if (rows == 4)
        NAMED(tiles)(with_rows(tile, 4), p, row, b, c, bytes);
    else if (rows == 3)
        NAMED(tiles)(with_rows(tile, 3), p, row, b, c, bytes);
    else if (rows == 2)
        NAMED(tiles)(with_rows(tile, 2), p, row, b, c, bytes);
    else
        NAMED(tiles)(with_rows(tile, 1), p, row, b, c, bytes);
}

/* The next four are kept out of line, so that their inner loops have every register. */
static NOINLINE void NAMED(whole_tiles)(const BlockProduct *p, ptrdiff_t row, int rows,
                                        const char *b, char *c, size_t bytes)
{
    NAMED(tiles_of)(rows, (Tile){.vectors = TILE_VECTORS}, p, row, b, c, bytes);
}

static NOINLINE void NAMED(dense_tiles)(const BlockProduct *p, ptrdiff_t row, const char *b,
                                        char *c, size_t bytes)
{
    UNROLLED for (int i = 0; i < TILE_ROWS; i++) /* A tile fetches the lines in which it ends. */
        __builtin_prefetch(c + i * p->c.row_stride, 1);
    NAMED(tiles)((Tile){TILE_ROWS, TILE_VECTORS, .dense = 1}, p, row, b, c, bytes);
}

static NOINLINE void NAMED(shifted_tiles)(const BlockProduct *p, ptrdiff_t row, int rows,
                                          const ptrdiff_t *offsets)
{
    NAMED(tiles_of)(rows, (Tile){.shifted = 1, .offsets = offsets}, p, row, p->b.data,
                    p->c.data + row * p->c.row_stride, p->columns * sizeof(T));
}

/* Columns that come to `bytes`, which is less than a tile. */
static NOINLINE void NAMED(edge_tile)(const BlockProduct *p, ptrdiff_t row, int rows,
                                      const char *b, char *c, size_t bytes)
{
    const int whole = (int)((bytes - 1) / VECTOR_BYTES), prefix = (int)bytes - whole * VECTOR_BYTES;
    if (TILE_VECTORS == 4 && whole == 3)
        NAMED(tiles_of)(rows, ragged_tile(4, prefix), p, row, b, c, bytes);
    else if (TILE_VECTORS == 4 && whole == 2)
        NAMED(tiles_of)(rows, ragged_tile(3, prefix), p, row, b, c, bytes);
    else if (whole == 1)
        NAMED(tiles_of)(rows, ragged_tile(2, prefix), p, row, b, c, bytes);
    else
        NAMED(tiles_of)(rows, ragged_tile(1, prefix), p, row, b, c, bytes);
}

static void NAMED(multiply_shifted)(const BlockProduct *p, const ptrdiff_t *offsets)
{
    for (ptrdiff_t row = 0; row < p->rows;) {
        const int rows = strip_height(p->rows - row, TILE_ROWS);
        NAMED(shifted_tiles)(p, row, rows, offsets);
        row += rows;
    }
}

/* Each strip of a stays in L1 while b streams past. */
static void NAMED(multiply)(const BlockProduct *p)
{
    const int dense = p->a.column_stride == sizeof(T) && p->b.row_stride == TILE_BYTES;
    for (ptrdiff_t row = 0; row < p->rows;) {
        const int rows = strip_height(p->rows - row, TILE_ROWS);
        const char *b = p->b.data;
        char *c = p->c.data + row * p->c.row_stride;
        size_t bytes = p->columns * sizeof(T);

        /* One row has too few sums in a tile to hide the latency of an addition. */
        if (rows == 1 && p->panel_stride == TILE_BYTES)
            for (; bytes >= WIDE_BYTES; bytes -= WIDE_BYTES, b += WIDE_BYTES, c += WIDE_BYTES)
                NAMED(tile)((Tile){1, WIDE_VECTORS}, p, row, b, c);
        const size_t edge = bytes % TILE_BYTES, whole = bytes - edge;
        if (whole && dense && rows == TILE_ROWS)
            NAMED(dense_tiles)(p, row, b, c, whole);
        else if (whole)
            NAMED(whole_tiles)(p, row, rows, b, c, whole);
        b += (ptrdiff_t)(whole / TILE_BYTES) * p->panel_stride;
        if (edge)
            NAMED(edge_tile)(p, row, rows, b, c + whole, edge);
        row += rows;
    }
}

#undef TILE_NAME
#undef ADD_PRODUCTS
