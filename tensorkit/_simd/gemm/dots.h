/* The product of a few rows with many columns, as dot products. Included once per type T. */

INLINE T TYPED(sum_lanes)(VEC vector)
{
    typedef VECTOR_OF(T, 16) Part;
    const union { VEC whole; Part parts[VECTOR_BYTES / 16]; } split = {vector};
    Part sum = split.parts[0];
    UNROLLED for (int part = 1; part < VECTOR_BYTES / 16; part++)
        sum += split.parts[part];
    UNROLLED for (size_t lane = 2; lane < 16 / sizeof(T); lane++)
        sum[lane % 2] += sum[lane];
    return sum[0] + sum[1];
}

INLINE void TYPED(store_dot)(const BlockProduct *p, ptrdiff_t row, ptrdiff_t column, VEC sums)
{
    T *c = (T *)(p->c.data + row * p->c.row_stride + column * p->c.column_stride);
    T sum = TYPED(sum_lanes)(sums);
    if (p->bias)
        sum += ((const T *)p->bias)[row];
    if (p->alpha)
        sum *= *(const T *)p->alpha;
    *c = p->beta ? sum + *(const T *)p->beta * *c : sum;
}

/* `rows` by DOT_COLUMNS dot products. */
INLINE void TYPED(dot_tile)(const BlockProduct *p, ptrdiff_t row, ptrdiff_t column, const int rows)
{
    const ptrdiff_t a_row = p->a.row_stride, b_column = p->b.column_stride;
    const char *a = p->a.data + row * a_row, *b = p->b.data + column * b_column;
    ptrdiff_t bytes = p->depth * (ptrdiff_t)sizeof(T);
    VEC sums[DOT_ROWS][DOT_COLUMNS] = {0};

    for (; bytes >= VECTOR_BYTES; bytes -= VECTOR_BYTES, a += VECTOR_BYTES, b += VECTOR_BYTES)
        UNROLLED for (int j = 0; j < DOT_COLUMNS; j++)
            UNROLLED for (int i = 0; i < rows; i++)
                sums[i][j] = TYPED(fma)(*(const VEC *)(a + i * a_row),
                                        *(const VEC *)(b + j * b_column), sums[i][j]);
    if (bytes)
        UNROLLED for (int j = 0; j < DOT_COLUMNS; j++)
            UNROLLED for (int i = 0; i < rows; i++)
                sums[i][j] = TYPED(fma)((VEC)load_prefix(a + i * a_row, bytes),
                                        (VEC)load_prefix(b + j * b_column, bytes),
                                        sums[i][j]);
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int j = 0; j < DOT_COLUMNS; j++)
            TYPED(store_dot)(p, row + i, column + j, sums[i][j]);
}

/* One dot product, on four sums to hide the latency of an addition. */
static void TYPED(dot)(const BlockProduct *p, ptrdiff_t row, ptrdiff_t column)
{
    const VEC *a = (const VEC *)(p->a.data + row * p->a.row_stride);
    const VEC *b = (const VEC *)(p->b.data + column * p->b.column_stride);
    ptrdiff_t bytes = p->depth * (ptrdiff_t)sizeof(T);
    VEC sums[4] = {0};

    for (; bytes >= 4 * VECTOR_BYTES; bytes -= 4 * VECTOR_BYTES)
        UNROLLED for (int v = 0; v < 4; v++)
            sums[v] = TYPED(fma)(*a++, *b++, sums[v]);
    for (; bytes >= VECTOR_BYTES; bytes -= VECTOR_BYTES)
        sums[0] = TYPED(fma)(*a++, *b++, sums[0]);
    if (bytes)
        sums[1] = TYPED(fma)((VEC)load_prefix((const char *)a, bytes),
                             (VEC)load_prefix((const char *)b, bytes), sums[1]);
    TYPED(store_dot)(p, row, column, (sums[0] + sums[1]) + (sums[2] + sums[3]));
}

/* The columns left over from the tiles add in another order. Blocks are cut at multiples of
 * `tile_columns`, so they are the same columns for any number of threads. */
static void TYPED(multiply_by_dots)(const BlockProduct *p)
{
    ptrdiff_t column = 0;
    for (; column + DOT_COLUMNS <= p->columns; column += DOT_COLUMNS)
        for (ptrdiff_t row = 0; row < p->rows; row += DOT_ROWS)
            if (p->rows - row == 1)
                TYPED(dot_tile)(p, row, column, 1);
            else if (p->rows - row == 2)
                TYPED(dot_tile)(p, row, column, 2);
            else
                TYPED(dot_tile)(p, row, column, DOT_ROWS);
    for (; column < p->columns; column++)
        for (ptrdiff_t row = 0; row < p->rows; row++)
            TYPED(dot)(p, row, column);
}
