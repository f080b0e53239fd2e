/* Selection from long lanes, for order_body.h. It takes a pass or two over a lane, and
 * at the worst as long as sorting it. */

/* Sorts into `kept` the keys from `low` to `high`, and counts them and those below. */
static ptrdiff_t NAME(keep_between)(view x, ptrdiff_t l, KEY low, KEY high, KEY *kept,
                                    ptrdiff_t *below)
{
    const ptrdiff_t n = x.length;
    ptrdiff_t count = 0;
    *below = 0;
    for (ptrdiff_t first = 0; first < n; first += BLOCK) {
        const int size = (int)at_most(n - first, BLOCK);
        KEY keys[BLOCK], keep[BLOCK], smaller = 0;
        const KEY *bits = NAME(find_block)(keys, x, l, first, size);
        for (int i = 0; i < size; i++) {
            keys[i] = TO_KEY(bits[i]);
            keep[i] = (keys[i] >= low) & (keys[i] <= high);
            smaller += keys[i] < low;
        }
        *below += smaller;
        _Pragma("GCC unroll 4") for (int i = 0; i < size; i++) {
            kept[count] = keys[i]; /* Overwritten unless it is kept: no branch. */
            count += keep[i];
        }
    }
    PASTE(numpy, KEY).sort(kept, count, NULL);
    return count;
}

/* Two keys from a sample, between which the key of `rank` all but surely lies. */
static void NAME(bracket)(view x, ptrdiff_t l, ptrdiff_t rank, KEY *sample, KEY *low, KEY *high)
{
    const ptrdiff_t n = x.length, gap = (ptrdiff_t)cbrt((f64)n), size = n / gap;
    for (ptrdiff_t i = 0; i < size; i++) {
        const KEY bits = NAME(bits_at)(x, l, sampled_at(i, gap));
        sample[i] = TO_KEY(bits);
    }
    PASTE(numpy, KEY).sort(sample, size, NULL);
    const f64 share = (f64)rank / n, margin = sampling_margin(share, size);
    const ptrdiff_t from = share * size - margin, to = share * size + margin;
    *low = from <= 0 ? ~KEY_MAX : sample[from];
    *high = to >= size ? KEY_MAX : sample[to];
}

static void NAME(select_along)(const tile *t)
{
    const view out = t->views[0], ranks = t->views[1], x = t->views[2];
    const ptrdiff_t n = x.length;
    const int samples = n >= SHORTEST_SAMPLED && out.length <= MOST_SAMPLED_RANKS;
    KEY *kept = (KEY *)t->views[3].data;
    for (ptrdiff_t l = 0; l < t->lanes; l++) {
        ptrdiff_t below = 0, count = 0;
        for (ptrdiff_t i = 0; i < out.length; i++) {
            const ptrdiff_t rank = at_least(at_most(AT(i64, ranks, l, i), n - 1), 0);
            for (int guess = samples; rank < below || rank >= below + count; guess = 0) {
                KEY low = ~KEY_MAX, high = KEY_MAX;
                if (guess)
                    NAME(bracket)(x, l, rank, kept, &low, &high);
                count = NAME(keep_between)(x, l, low, high, kept, &below);
            }
            AT(KEY, out, l, i) = FROM_KEY(kept[rank - below]);
        }
    }
}

/* The positions of the few best elements. The scratch is twice as long as the result. */
static void NAME(top_along)(const tile *t)
{
    const view out = t->views[0], x = t->views[1];
    const ptrdiff_t n = x.length, k = at_most(at_most(out.length, n), t->views[2].length / 2);
    const int descending = t->param == DESCENDING;
    candidate *heap = (candidate *)t->views[2].data;
    for (ptrdiff_t l = 0; k && l < t->lanes; l++) {
        for (ptrdiff_t i = k - 1; i >= 0; i--) {
            const KEY key = NAME(tying_key)(NAME(bits_at)(x, l, i), descending);
            sift_down(heap, k, i, (candidate){key, i});
        }
        /* Nothing worse than all of the last k can stay, which spares the heap a rising lane. */
        KEY bound = ~KEY_MAX;
        for (ptrdiff_t i = n - k; i < n; i++) {
            const KEY key = NAME(tying_key)(NAME(bits_at)(x, l, i), descending);
            bound = key > bound ? key : bound;
        }
        for (ptrdiff_t first = k; first < n; first += SHORT_BLOCK) {
            const int size = (int)at_most(n - first, SHORT_BLOCK);
            const KEY worst = bound < heap->key ? bound + 1 : (KEY)heap->key;
            KEY keys[SHORT_BLOCK];
            const KEY *bits = NAME(find_block)(keys, x, l, first, size);
            u32 better = 0;
            for (int i = 0; i < size; i++) {
                keys[i] = NAME(tying_key)(bits[i], descending);
                better |= (u32)(keys[i] < worst) << i;
            }
            for (; better; better &= better - 1) {
                const int i = __builtin_ctz(better);
                if (keys[i] < heap->key)
                    sift_down(heap, k, 0, (candidate){keys[i], first + i});
            }
        }
        for (ptrdiff_t size = k - 1; size >= 0; size--) {
            AT(i64, out, l, size) = heap->position;
            sift_down(heap, size, 0, heap[size]);
        }
    }
}
