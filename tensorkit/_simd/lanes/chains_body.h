/* Included once per float type T. */
#define V NAME(vec)
#define WIDTH ((ptrdiff_t)(VECTOR_BYTES / sizeof(T)))
#define BLOCK (BLOCK_VECTORS * WIDTH)

INLINE V NAME(magnitude)(V a) { return (V)((Bits)a & ~(Bits)NAME(splat)(-0.0)); }

INLINE V NAME(root)(V a)
{
#if defined(X86)
    return PASTE(X86(sqrt), X86_SUFFIX)(a);
#else
    for (int e = 0; e < WIDTH; e++)
        a[e] = SQUARE_ROOT(a[e]);
    return a;
#endif
}

#define GAP(form) ((form) == VECTORS ? VECTOR_BYTES : (form) == NUMBER ? 0 : link->row)
#define OPERAND(form) \
    ((form) == NUMBER || (form) == NUMBERS_DOWN ? NAME(splat)(*(T *)(at + v * GAP(form))) \
                                                : *(V *)(at + v * GAP(form)))

#define DEFINE_FORM(name, expression, form)                                  \
    static ACTION(NAME(name##_##form), EACH(v) {                             \
        __attribute__((unused)) const V a = block[v], x = OPERAND(form);     \
        block[v] = expression;                                               \
    })
#define DEFINE_BINARY(name, expression)                                              \
    DEFINE_FORM(name, expression, VECTORS) DEFINE_FORM(name, expression, NUMBER)     \
    DEFINE_FORM(name, expression, VECTORS_DOWN) DEFINE_FORM(name, expression, NUMBERS_DOWN)
#define DEFINE_UNARY(name, expression) \
    static ACTION(NAME(name), EACH(v) { const V a = block[v]; block[v] = expression; })
#define DECLARE_FUNCTION(name, unused) void ISA_NAME(NAME(name##_link))(ACTION_PARAMETERS);

EACH_BINARY_LINK(DEFINE_BINARY)
EACH_UNARY_LINK(DEFINE_UNARY)
EACH_FUNCTION_LINK(DECLARE_FUNCTION)
static ACTION(NAME(store), EACH(v) *(V *)(at + v * GAP(VECTORS)) = block[v])
static ACTION(NAME(store_down), EACH(v) *(V *)(at + v * GAP(VECTORS_DOWN)) = block[v])
static ACTION(NAME(fetch), prefetch(at, 0, BLOCK_VECTORS * VECTOR_BYTES))
static ACTION(NAME(fetch_down), EACH(v) prefetch(at, v * GAP(VECTORS_DOWN), 1))
static void NAME(end)(ACTION_PARAMETERS) {}

#define LIST_BINARY(name, unused)                                                            \
    [LINK_##name] = {NAME(name##_VECTORS), NAME(name##_NUMBER), NAME(name##_VECTORS_DOWN),   \
                     NAME(name##_NUMBERS_DOWN)},
#define LIST_UNARY(name, unused) [LINK_##name] = {NAME(name)},
#define LIST_FUNCTION(name, unused) [LINK_##name] = {ISA_NAME(NAME(name##_link))},

/* A link that lacks a form has no use for it, and takes its first. */
static void (*const NAME(actions)[N_LINK_KINDS][N_FORMS])(ACTION_PARAMETERS) = {
    EACH_BINARY_LINK(LIST_BINARY) EACH_UNARY_LINK(LIST_UNARY) EACH_FUNCTION_LINK(LIST_FUNCTION)
    [LINK_store] = {[VECTORS] = NAME(store), [VECTORS_DOWN] = NAME(store_down)},
    [LINK_fetch] = {[VECTORS] = NAME(fetch), [VECTORS_DOWN] = NAME(fetch_down)},
};

/* Runs the links before the sums, on a piece's columns from `first` to `stop`. The last block each
 * way steps back to fit. */
static void NAME(sweep)(const chain *c, piece part, ptrdiff_t rows, ptrdiff_t first, ptrdiff_t stop,
                        block_shape shape)
{
    V spills[MAX_SPILLS][BLOCK_VECTORS] __attribute__((aligned(64)));
    cursor cursors[MAX_LINKS + 1];
    int i = 0;
    for (; i < c->n_links && c->links[i].kind != LINK_sum; i++) {
        const chain_link *link = &c->links[i];
        operand_form form = VECTORS;
        if (link->home >= 0) {
            cursors[i] = (cursor){.data = (char *)spills[link->home], .param = link->param};
        } else {
            const view v = as_rows(c, operand_in(link, part));
            const ptrdiff_t ahead = link->kind == LINK_fetch ? rows_fetched_ahead(c) : 0;
            cursors[i] = (cursor){NULL, (char *)((size_t)v.data + ahead * v.lane), v.lane, v.step};
            form = shape == IN_ROW ? (v.step ? VECTORS : NUMBER)
                                   : (v.step ? VECTORS_DOWN : v.lane ? NUMBERS_DOWN : NUMBER);
        }
        form = NAME(actions)[link->kind][form] ? form : VECTORS;
        cursors[i].action = (void (*)(void))NAME(actions)[link->kind][form];
    }
    cursors[i].action = (void (*)(void))NAME(end);

    const ptrdiff_t height = shape == IN_ROW ? 1 : BLOCK_VECTORS, width = BLOCK / height;
    const V nothing[BLOCK_VECTORS] = {0};
    for (ptrdiff_t top = 0; top < rows; top += height)
        for (ptrdiff_t left = first; left < stop; left += width) {
            const ptrdiff_t row = at_most(top, rows - height), column = at_most(left, stop - width);
            HAND_TO(cursors, nothing);
        }
}

static void NAME(map_piece)(const chain *c, piece part)
{
    ptrdiff_t rows = c->across ? part.length : part.lanes;
    ptrdiff_t columns = c->across ? part.lanes : part.length;
    int rows_touch = 1;
    for (int i = 0; i < c->n_links && c->links[i].kind != LINK_sum; i++) {
        const view v = as_rows(c, c->links[i].operand);
        rows_touch &= c->links[i].home >= 0 || v.lane == columns * v.step;
    }
    if (rows_touch)
        columns *= rows, rows = 1;
    const ptrdiff_t in_rows = rows < BLOCK_VECTORS ? columns : columns / BLOCK * BLOCK;
    if (in_rows > 0)
        NAME(sweep)(c, part, rows, 0, in_rows, IN_ROW);
    if (in_rows < columns)
        NAME(sweep)(c, part, rows, in_rows, columns, IN_COLUMN);
}

/* Runs the chain on a piece, and leaves each sum in its view of `totals`. A long piece is halved
 * where NumPy's pairwise sum halves it. */
static void NAME(run_piece)(const chain *c, piece part, const view totals[], int n_sums)
{
    const ptrdiff_t bytes = part.lanes * part.length * sizeof(T);
    if (n_sums && part.length > (c->across ? LEAF : 4 * LEAF) && bytes > 2 * PIECE_BYTES) {
        const ptrdiff_t half = part.length / 16 * 8;
        T right[n_sums][part.lanes];
        view rights[MAX_SUMS];
        for (int s = 0; s < n_sums; s++)
            rights[s] = (view){(char *)right[s], sizeof(T), 0, 1};
        NAME(run_piece)(c, (piece){part.first_lane, part.lanes, part.start, half}, totals, n_sums);
        part.start += half, part.length -= half;
        NAME(run_piece)(c, part, rights, n_sums);
        for (int s = 0; s < n_sums; s++)
            for (ptrdiff_t l = 0; l < part.lanes; l++)
                AT(T, totals[s], l, 0) += right[s][l];
        return;
    }
    if (c->links[0].kind != LINK_sum)
        NAME(map_piece)(c, part);
    for (int i = 0; i < c->n_links; i++)
        if (c->links[i].kind == LINK_sum) {
            tile t = {part.lanes, 0, {*totals++}};
            for (int j = 1; i + j < c->n_links && c->links[i + j].kind == LINK_terms; j++)
                t.views[j] = operand_in(&c->links[i + j], part);
            c->links[i].sum(&t);
        }
}

static int NAME(suits_blocks)(const chain *c)
{
    const ptrdiff_t rows = c->across ? c->length : c->lanes;
    const ptrdiff_t columns = c->across ? c->lanes : c->length;
    for (const chain_link *link = c->links; link < c->links + c->n_links; link++) {
        const ptrdiff_t column = as_rows(c, link->operand).step;
        if (link->kind == LINK_sum)
            break;
        if (link->home < 0 && column != sizeof(T) && (column || link->kind == LINK_store))
            return 0;
    }
    return columns >= (rows < BLOCK_VECTORS ? BLOCK : WIDTH);
}

static int NAME(run_chain)(const chain *c)
{
    if (!NAME(suits_blocks)(c))
        return 0;
    /* Sums like four lanes side by side, and blocks in columns need eight. */
    const ptrdiff_t unit = c->length % BLOCK && c->length < 8 * BLOCK ? BLOCK_VECTORS : 4;
    const ptrdiff_t fitting = PIECE_BYTES / (c->length * (ptrdiff_t)sizeof(T));
    const ptrdiff_t group = c->across ? WIDEST_PIECE_BYTES / (ptrdiff_t)sizeof(T)
                                      : at_least(fitting / unit, 1) * unit;
    for (ptrdiff_t first = 0, lanes; first < c->lanes; first += lanes) {
        lanes = c->lanes - first < 2 * group ? c->lanes - first : group;
        const piece part = {first, lanes, 0, c->length};
        view totals[MAX_SUMS];
        int n_sums = 0;
        for (int i = 0; i < c->n_links; i++)
            if (c->links[i].kind == LINK_sum)
                totals[n_sums++] = operand_in(&c->links[i], part);
        NAME(run_piece)(c, part, totals, n_sums);
    }
    return 1;
}

#undef T
#undef Bits
#undef X86_SUFFIX
#undef SQUARE_ROOT
