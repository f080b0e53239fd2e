/* A weighted sum of shifted copies of one signal. Included once per accumulator type T. */

static void TYPED(filter)(const Filter *f)
{
    const VEC bias = TYPED(splat)(f->bias ? *(const T *)f->bias : 0);
    for (ptrdiff_t at = 0; at < f->length * (ptrdiff_t)sizeof(T); at += WIDE_BYTES) {
        VEC sums[WIDE_VECTORS];
        UNROLLED for (int v = 0; v < WIDE_VECTORS; v++)
            sums[v] = bias;
        for (ptrdiff_t tap = 0; tap < f->taps; tap++) {
            const VEC weight = TYPED(splat)(((const T *)f->weights)[tap]);
            const VEC *source = (const VEC *)(f->source + f->offsets[tap] + at);
            UNROLLED for (int v = 0; v < WIDE_VECTORS; v++)
                sums[v] = TYPED(fma)(weight, source[v], sums[v]);
        }
        UNROLLED for (int v = 0; v < WIDE_VECTORS; v++)
            ((VEC *)(f->out + at))[v] = sums[v];
    }
}
