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

#define FLAGS (((const Bits *)link->param)[v])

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

#define STORE(form) EACH(v) *(V *)(at + v * GAP(form)) = block[v]
static ACTION(NAME(store), STORE(VECTORS))
static ACTION(NAME(store_down), STORE(VECTORS_DOWN))

/* A chain's last link is nearly always a store, which then spares the jump to `end`. */
static ACTION(NAME(last_store), STORE(VECTORS); return)
static ACTION(NAME(last_store_past_cache), if ((size_t)at % LINE) {
    STORE(VECTORS);
} else {
    EACH(v) store_past_cache(at + v * GAP(VECTORS), (vec_i64)block[v]);
} return)
static void NAME(end)(ACTION_PARAMETERS) {}

#define LIST_BINARY(name, unused)                                                            \
    [LINK_##name] = {NAME(name##_VECTORS), NAME(name##_NUMBER), NAME(name##_VECTORS_DOWN),   \
                     NAME(name##_NUMBERS_DOWN)},
#define LIST_UNARY(name, unused) [LINK_##name] = {NAME(name)},
#define LIST_FUNCTION(name, unused) [LINK_##name] = {ISA_NAME(NAME(name##_link))},

typedef void NAME(action)(ACTION_PARAMETERS);

/* A link that lacks a form has no use for it, and takes its first. */
static NAME(action) *const NAME(actions)[N_LINK_KINDS][N_FORMS] = {
    EACH_BINARY_LINK(LIST_BINARY) EACH_UNARY_LINK(LIST_UNARY) EACH_FUNCTION_LINK(LIST_FUNCTION)
    [LINK_store] = {[VECTORS] = NAME(store), [VECTORS_DOWN] = NAME(store_down)},
};

static NAME(action) *NAME(action_of)(const chain_link *link, view rows, block_shape shape,
                                     int is_last, int starts_lines)
{
    const operand_form form = link->home >= 0   ? VECTORS
                              : shape == IN_ROW ? (rows.step ? VECTORS : NUMBER)
                              : rows.step       ? VECTORS_DOWN
                                                : (rows.lane ? NUMBERS_DOWN : NUMBER);
    if (link->kind == LINK_store && form == VECTORS && is_last)
        return link->home == PAST_CACHE && starts_lines ? NAME(last_store_past_cache)
                                                        : NAME(last_store);
    return NAME(actions)[link->kind][form] ?: NAME(actions)[link->kind][VECTORS];
}

/* Lays out the links before the sums for one piece. `spills` has the blocks that are set aside. */
static void NAME(plan_route)(route *r, const chain *c, piece part, block_shape shape, V *spills)
{
    const V *flags = spills;
    cursor *next = r->links;
    r->n_fetches = 0, r->source = (cursor){.data = (char *)spills};
    for (int i = 0; i < c->n_links && c->links[i].kind != LINK_sum; i++) {
        const chain_link *link = &c->links[i];
        const view v = link->home < 0 ? as_rows(c, operand_in(link, part))
                                      : (view){(char *)(spills + link->home * BLOCK_VECTORS)};
        cursor own = {NULL, v.data, v.lane, v.step, link->param};
        if (link->kind == LINK_flags) {
            flags = link->home < 0 ? flags : (const V *)v.data;
        } else if (link->kind == LINK_fetch) {
            own.data = (char *)((size_t)v.data + rows_fetched_ahead(c) * v.lane);
            if (v.lane && v.step && r->n_fetches < MAX_FETCHES) /* Else all lanes share it. */
                r->fetches[r->n_fetches++] = own;
        } else if (link->kind == LINK_load && v.step && next == r->links) {
            r->source = own;
        } else {
            const int is_last = i + 1 == c->n_links || link[1].kind == LINK_sum;
            own.action = (void (*)(void))NAME(action_of)(link, v, shape, is_last,
                                                         rows_start_lines(c, v, part));
            if (link->kind == LINK_where || link->kind == LINK_where_not)
                own.param = (ptrdiff_t)flags;
            *next = own, next += own.action != NULL;
        }
    }
    next->action = (void (*)(void))NAME(end);
}

/* Runs the links before the sums, on a piece's columns from `first` to `stop`. The last block each
 * way steps back to fit. */
INLINE void NAME(sweep)(const chain *c, piece part, ptrdiff_t rows, ptrdiff_t first, ptrdiff_t stop,
                        block_shape shape)
{
    V spills[MAX_SPILLS * BLOCK_VECTORS] __attribute__((aligned(LINE)));
    route r;
    EACH(v) spills[v] = (V){0}; /* The source of a chain that starts from a number. */
    NAME(plan_route)(&r, c, part, shape, spills);
    const ptrdiff_t height = shape == IN_ROW ? 1 : BLOCK_VECTORS, width = BLOCK / height;
    const ptrdiff_t gap = shape == IN_ROW ? VECTOR_BYTES : r.source.row;
    for (ptrdiff_t top = 0; top < rows; top += height)
        for (ptrdiff_t left = first; left < stop; left += width) {
            const ptrdiff_t row = at_most(top, rows - height), column = at_most(left, stop - width);
            for (const cursor *f = r.fetches; f < r.fetches + r.n_fetches; f++)
                for (ptrdiff_t down = row; down < row + height; down++)
                    prefetch(f->data, down * f->row + column * f->column, width * sizeof(T));
            const char *source = r.source.data + row * r.source.row + column * r.source.column;
            V block[BLOCK_VECTORS];
            EACH(v) block[v] = *(const V *)(source + v * gap);
            HAND_TO(r.links, block);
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
    finish_stores_past_cache(c);
    return 1;
}

#undef T
#undef Bits
#undef X86_SUFFIX
#undef SQUARE_ROOT
