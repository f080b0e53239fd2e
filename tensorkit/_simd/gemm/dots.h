/* The product of a few rows with many columns, as dot products. Included once per type T. */

#define PART TYPED(part)
#define PART_LANES (16 / sizeof(T))
typedef VECTOR_OF(T, 16) PART;

INLINE PART TYPED(fold)(VEC vector)
{
    const union { VEC whole; PART parts[VECTOR_BYTES / 16]; } split = {vector};
    PART sum = split.parts[0];
    UNROLLED for (int part = 1; part < VECTOR_BYTES / 16; part++)
        sum += split.parts[part];
    return sum;
}

/* The sums of neighbouring lanes: those of `a`, and then those of `b`. */
INLINE PART TYPED(add_neighbours)(PART a, PART b)
{
    PART even, odd;
    UNROLLED for (size_t lane = 0; lane < PART_LANES; lane++) {
        even[lane] = (2 * lane < PART_LANES ? a : b)[2 * lane % PART_LANES];
        odd[lane] = (2 * lane < PART_LANES ? a : b)[2 * lane % PART_LANES + 1];
    }
    return even + odd;
}

/* Sums each vector across its lanes. Together, they take a third of the shuffles. */
INLINE void TYPED(sum_lanes)(T totals[DOT_COLUMNS], const VEC vectors[DOT_COLUMNS])
{
    PART parts[DOT_COLUMNS];
    UNROLLED for (int j = 0; j < DOT_COLUMNS; j++)
        parts[j] = TYPED(fold)(vectors[j]);
    UNROLLED for (size_t merged = 2; merged <= PART_LANES; merged *= 2)
        UNROLLED for (size_t j = 0; j * merged < DOT_COLUMNS; j++)
            parts[j] = TYPED(add_neighbours)(parts[2 * j], parts[2 * j + 1]);
    UNROLLED for (int j = 0; j < DOT_COLUMNS; j++)
        totals[j] = parts[j / PART_LANES][j % PART_LANES];
}

INLINE void TYPED(store_dots)(const BlockProduct *p, ptrdiff_t row, ptrdiff_t column, T *dots,
                              const int count)
{
    char *c = p->c.data + row * p->c.row_stride + column * p->c.column_stride;
    if (p->bias || p->alpha || p->beta)
        UNROLLED for (int j = 0; j < count; j++) {
            if (p->bias)
                dots[j] += ((const T *)p->bias)[row];
            if (p->alpha)
                dots[j] *= *(const T *)p->alpha;
            if (p->beta)
                dots[j] += *(const T *)p->beta * *(T *)(c + j * p->c.column_stride);
        }
    UNROLLED for (int j = 0; j < count; j++)
        *(T *)(c + j * p->c.column_stride) = dots[j];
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
    UNROLLED for (int i = 0; i < rows; i++) {
        T dots[DOT_COLUMNS];
        TYPED(sum_lanes)(dots, sums[i]);
        TYPED(store_dots)(p, row + i, column, dots, DOT_COLUMNS);
    }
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
    PART total = TYPED(fold)((sums[0] + sums[1]) + (sums[2] + sums[3]));
    UNROLLED for (size_t merged = 2; merged <= PART_LANES; merged *= 2)
        total = TYPED(add_neighbours)(total, total);
    TYPED(store_dots)(p, row, column, (T[]){total[0]}, 1);
}

/* The columns left over from the tiles add in another order. Blocks are cut at multiples of
 * `tile_columns`, so they are the same columns for any number of threads. */
static void TYPED(multiply_by_dots)(const BlockProduct *p)
{
    ptrdiff_t column = 0;
    if (p->rows == 1) /* Short dot products would feel the cost of the loop over rows. */
        for (; column + DOT_COLUMNS <= p->columns; column += DOT_COLUMNS)
            TYPED(dot_tile)(p, 0, column, 1);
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

#undef PART
#undef PART_LANES
