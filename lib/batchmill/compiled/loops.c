/* The CPU's hot loops. Each names the Python code that defines its result, and the tests hold the two equal.
 *
 * A loop takes one struct of 64-bit fields, which `loops.run` packs. An array comes with its size, and offsets may come
 * from a damaged file, so a loop checks every bound before it relies on it.
 */

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

_Static_assert(sizeof(void *) == 8 && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "needs 64 bits, little-endian");

enum { DONE, OUT_OF_BOUNDS, NO_MEMORY };

typedef struct { uint8_t *at; int64_t bytes; } Bytes;
typedef struct { int64_t *at; int64_t bytes; } Longs;

#define LENGTH(array) ((array).bytes / (int64_t)sizeof *(array).at)
#define REQUIRE(condition) if (!(condition)) return OUT_OF_BOUNDS
#define INLINE static inline __attribute__((always_inline))
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define WITH_WIDE_VECTORS __attribute__((target_clones("avx2", "default"))) /* chosen when the library is loaded */
#else
#define WITH_WIDE_VECTORS
#endif

static bool is_product(int64_t total, int64_t rows, int64_t width) {
    int64_t product;
    return width >= 0 && !__builtin_mul_overflow(rows, width, &product) && product == total;
}

/* Writing past the processor's caches. A large output would not stay there, and its old bytes then need no reading. */

#define STREAMED_BYTES (4 << 20) /* the least size of such an output */
#define STREAMED_RUN 1024        /* and of a piece of it */

INLINE void copy_streaming(void *target, const void *source, int64_t size) {
    uint8_t *to = target;
    const uint8_t *from = source;
    int64_t done = 0;
#ifdef __SSE2__
    done = -(uintptr_t)to & 63;
    done = done < size ? done : size;
    memcpy(to, from, done);
    for (; done + 64 <= size; done += 64)
        for (int64_t place = done; place < done + 64; place += 16)
            _mm_stream_si128((__m128i *)(to + place), _mm_loadu_si128((const __m128i *)(from + place)));
#endif
    memcpy(to + done, from + done, size - done);
}

/* Only after this are other threads sure to see what was streamed. */
INLINE void end_streaming(void) {
#ifdef __SSE2__
    _mm_sfence();
#endif
}

/* Gathering. See `Picks` in columns/picks.py, and ops/large_rows.py. */

#define PREFETCHED_RUNS 12

typedef struct {
    Longs sources;       /* for each run, the address of the array that holds it, which the caller keeps alive */
    Longs limits;        /* that array's number of entries */
    Longs starts, stops; /* in entries */
    int64_t entry_bytes;
    int64_t width;       /* each run is followed by zeros up to so many entries; with 0, by the next run */
    Bytes out;
} CopyRuns;

int copy_runs(const CopyRuns *arguments, int size) {
    REQUIRE(size == sizeof *arguments);
    const CopyRuns a = *arguments;
    REQUIRE(a.limits.bytes == a.sources.bytes && a.starts.bytes == a.sources.bytes && a.stops.bytes == a.sources.bytes);
    REQUIRE(a.entry_bytes > 0 && a.width >= 0 && a.out.bytes % a.entry_bytes == 0);
    int64_t count = LENGTH(a.sources), room = a.out.bytes / a.entry_bytes;
    uint8_t *to = a.out.at;
    if (a.width && a.width * a.entry_bytes < STREAMED_RUN && a.out.bytes) memset(to, 0, a.out.bytes);
    for (int64_t run = 0; run < count; run++) {
        int64_t ahead = run + PREFETCHED_RUNS;
        if (ahead < count) /* a prefetch may have any address */
            __builtin_prefetch((void *)(a.sources.at[ahead] + (uint64_t)a.starts.at[ahead] * a.entry_bytes));
        int64_t start = a.starts.at[run], stop = a.stops.at[run];
        REQUIRE(0 <= start && start <= stop && stop <= a.limits.at[run]);
        int64_t slots = a.width ? a.width : stop - start;
        REQUIRE(stop - start <= slots && slots <= room);
        if (!slots) continue;
        const uint8_t *from = (const uint8_t *)a.sources.at[run] + start * a.entry_bytes;
        int64_t bytes = (stop - start) * a.entry_bytes, all_bytes = slots * a.entry_bytes;
        if (a.out.bytes >= STREAMED_BYTES && bytes >= STREAMED_RUN) copy_streaming(to, from, bytes);
        else if (bytes) memcpy(to, from, bytes);
        if (all_bytes >= STREAMED_RUN) memset(to + bytes, 0, all_bytes - bytes);
        to += all_bytes;
        room -= slots;
    }
    end_streaming();
    return room ? OUT_OF_BOUNDS : DONE;
}

/* Draws. See ops/hashing.py and `Draws` in ops/draws.py. */

#define GOLDEN_STEP 0x9E3779B97F4A7C15u

INLINE uint64_t mix(uint64_t value) {
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9u;
    value = (value ^ value >> 27) * 0x94D049BB133111EBu;
    return value ^ value >> 31;
}

INLINE uint64_t bits(uint64_t key, int64_t number) { return mix(key + (uint64_t)(number + 1) * GOLDEN_STEP); }

INLINE uint32_t word(uint64_t key, int64_t number) { return bits(key, number >> 1) >> (number & 1) * 32; }

INLINE int64_t below(uint32_t drawn, int64_t bound) { return (int64_t)(drawn * (uint64_t)bound) >> 32; }

typedef struct { Longs values; int64_t factor, term, salt; Longs out; } Mixed;

int mixed(const Mixed *arguments, int size) {
    REQUIRE(size == sizeof *arguments);
    const Mixed a = *arguments;
    REQUIRE(a.out.bytes == a.values.bytes);
    for (int64_t place = 0; place < LENGTH(a.values); place++)
        a.out.at[place] = mix(((uint64_t)a.values.at[place] * a.factor + a.term) ^ a.salt);
    return DONE;
}

/* Masking. See `hide` and `choose_each` in ops/masking.py. */

#define IGNORED (-100)
#define MASKED_TENTHS 8

typedef struct { int64_t salt, mask_id, lowest, vocab_size; } Fate;

INLINE int64_t hidden(int64_t id, uint64_t drawn, Fate fate) {
    int64_t tenth = below(drawn, 10);
    int64_t replacement = below(drawn >> 32, fate.vocab_size - fate.lowest) + fate.lowest;
    return tenth < MASKED_TENTHS ? fate.mask_id : tenth == MASKED_TENTHS ? replacement : id;
}

typedef struct {
    Longs ids, labels; /* the ids are changed in place */
    Bytes chosen;
    Longs keys;
    int64_t width;
    Fate fate;
} Hide;

int hide(const Hide *arguments, int size) {
    REQUIRE(size == sizeof *arguments);
    const Hide a = *arguments;
    REQUIRE(is_product(LENGTH(a.ids), LENGTH(a.keys), a.width));
    REQUIRE(a.labels.bytes == a.ids.bytes && LENGTH(a.chosen) == LENGTH(a.ids));
    for (int64_t row = 0; row < LENGTH(a.keys); row++) {
        uint64_t key = mix(a.keys.at[row] ^ a.fate.salt);
        for (int64_t place = 0, cell = row * a.width; place < a.width; place++, cell++) {
            a.labels.at[cell] = a.chosen.at[cell] ? a.ids.at[cell] : IGNORED;
            if (a.chosen.at[cell]) a.ids.at[cell] = hidden(a.ids.at[cell], bits(key, place), a.fate);
        }
    }
    return DONE;
}

typedef struct {
    Bytes flags;
    Longs keys, special_ids;
    int64_t starts_word; /* the flag that starts a unit; with 0, each token is a unit */
    int64_t unit_salt, highest_chosen;
    Fate fate;
} Masks;

typedef struct { int64_t *ids, *labels; const uint8_t *flags; int64_t length; } Row;

INLINE bool is_among(int64_t id, Longs ids) {
    bool found = false;
    for (int64_t place = 0; place < LENGTH(ids); place++) found |= ids.at[place] == id;
    return found;
}

/* Draws come in pairs, so it may write one too many. */
INLINE void draw_units(const Masks *masks, Row row, uint64_t key, int32_t *drawn) {
    for (int64_t place = 0; place < row.length; place += 2) {
        uint64_t pair = bits(key, place >> 1);
        memcpy(drawn + place, &pair, sizeof pair);
    }
    if (!masks->starts_word) return;
    int64_t first = 0; /* where the start of a text was cut off, its first piece begins a unit too */
    while (first < row.length && !row.flags[first]) first++;
    for (int64_t place = first + 1; place < row.length; place++)
        drawn[place] = row.flags[place] == masks->starts_word ? drawn[place] : drawn[place - 1];
}

/* Lists the allowed tokens whose draw is at most the threshold, and gives their number. */
INLINE int64_t choose(const Masks *masks, Row row, const int32_t *drawn, int64_t threshold, int32_t *chosen) {
    int64_t candidates = 0, count = 0;
    for (int64_t place = 0; place < row.length; place++) { /* a branch would be guessed wrong too often */
        chosen[candidates] = place;
        candidates += (drawn[place] <= threshold) & (row.flags[place] > 0);
    }
    for (int64_t number = 0; number < candidates; number++)
        if (!is_among(row.ids[chosen[number]], masks->special_ids)) chosen[count++] = chosen[number];
    return count;
}

INLINE void mask_row(const Masks *masks, Row row, uint64_t key, int32_t *drawn, int32_t *chosen) {
    draw_units(masks, row, mix(key ^ masks->unit_salt), drawn);
    int64_t count = choose(masks, row, drawn, masks->highest_chosen, chosen);
    if (!count) { /* then the row takes its lowest draw */
        int64_t allowed = choose(masks, row, drawn, INT32_MAX, chosen), lowest = INT32_MAX;
        for (int64_t number = 0; number < allowed; number++)
            if (drawn[chosen[number]] < lowest) lowest = drawn[chosen[number]];
        count = choose(masks, row, drawn, lowest, chosen);
    }
    uint64_t fate_key = mix(key ^ masks->fate.salt);
    for (int64_t number = 0; number < count; number++) {
        int64_t place = chosen[number];
        row.labels[place] = row.ids[place];
        row.ids[place] = hidden(row.ids[place], bits(fate_key, place), masks->fate);
    }
}

/* Batches of tokens. See `collate` of the kinds text, chat and corpus, which call it through ops/token_loop.py. */

enum { ALL_IDS, MASKED_IDS, RUNS_OF_IDS }; /* what the labels are */

typedef struct {
    Bytes ids; /* [the rows of many batches, stride], padded with zeros; so are the masks' flags */
    int64_t id_bytes;
    Longs lengths;
    int64_t stride, pad_id, labels_are;
    Longs runs;
    int64_t runs_in_row;
    Masks masks;
    int64_t first, rows, width;
    Longs input_ids, labels, attention_mask; /* the last may be empty */
} TokenBatch;

#define WIDEN(type) for (int64_t place = 0; place < count; place++) out[place] = ((const type *)narrow)[place]

INLINE void widen(const uint8_t *restrict narrow, int64_t id_bytes, int64_t count, int64_t *restrict out) {
    if (id_bytes == 1) WIDEN(uint8_t);
    else if (id_bytes == 2) WIDEN(uint16_t);
    else if (id_bytes == 4) WIDEN(uint32_t);
    else WIDEN(int64_t);
}

INLINE void fill(int64_t *values, int64_t start, int64_t stop, int64_t value) {
    for (int64_t place = start; place < stop; place++) values[place] = value;
}

INLINE int label_runs(Row row, const int64_t *runs, int64_t count) {
    for (int64_t number = 0, start = 0; number < count; start += runs[number++]) {
        REQUIRE(0 <= runs[number] && runs[number] <= row.length - start);
        if (number & 1) memcpy(row.labels + start, row.ids + start, runs[number] * sizeof *row.ids);
    }
    return DONE;
}

/* Each row of the attention mask is a window on `ones_then_zeros`. */
WITH_WIDE_VECTORS static int write_tokens(const TokenBatch *arguments, int64_t *ones_then_zeros, int32_t *drawn) {
    const TokenBatch a = *arguments;
    for (int64_t place = 0; a.attention_mask.bytes && place < 2 * a.width; place++)
        ones_then_zeros[place] = place < a.width;
    for (int64_t number = a.first, cell = 0; cell < a.rows * a.width; number++, cell += a.width) {
        Row row = {a.input_ids.at + cell, a.labels.at + cell, NULL, a.lengths.at[number]};
        REQUIRE(0 <= row.length && row.length <= a.width);
        widen(a.ids.at + number * a.stride * a.id_bytes, a.id_bytes, a.width, row.ids);
        if (a.pad_id) fill(row.ids, row.length, a.width, a.pad_id);
        if (a.attention_mask.bytes)
            memcpy(a.attention_mask.at + cell, ones_then_zeros + a.width - row.length, a.width * sizeof(int64_t));
        int64_t copied = a.labels_are == ALL_IDS ? row.length : 0;
        memcpy(row.labels, row.ids, copied * sizeof(int64_t));
        fill(row.labels, copied, a.width, IGNORED);
        if (a.labels_are == MASKED_IDS) {
            row.flags = a.masks.flags.at + number * a.stride;
            mask_row(&a.masks, row, a.masks.keys.at[number], drawn, drawn + a.width + 1);
        } else if (a.labels_are == RUNS_OF_IDS && a.runs_in_row) {
            REQUIRE(label_runs(row, a.runs.at + number * a.runs_in_row, a.runs_in_row) == DONE);
        }
    }
    return DONE;
}

int token_batch(const TokenBatch *a, int size) {
    REQUIRE(size == sizeof *a);
    int64_t all_rows = LENGTH(a->lengths);
    REQUIRE(a->id_bytes == 1 || a->id_bytes == 2 || a->id_bytes == 4 || a->id_bytes == 8);
    REQUIRE(is_product(a->ids.bytes / a->id_bytes, all_rows, a->stride) && a->stride < INT32_MAX);
    REQUIRE(0 <= a->first && 0 <= a->rows && a->rows <= all_rows - a->first && a->width <= a->stride);
    REQUIRE(is_product(LENGTH(a->input_ids), a->rows, a->width) && a->labels.bytes == a->input_ids.bytes);
    REQUIRE(!a->attention_mask.bytes || a->attention_mask.bytes == a->input_ids.bytes);
    if (a->labels_are == MASKED_IDS)
        REQUIRE(is_product(LENGTH(a->masks.flags), all_rows, a->stride) && LENGTH(a->masks.keys) == all_rows);
    if (a->labels_are == RUNS_OF_IDS) REQUIRE(is_product(LENGTH(a->runs), all_rows, a->runs_in_row));

    int64_t *scratch = malloc((3 * a->width + 1) * sizeof *scratch);
    if (!scratch) return NO_MEMORY;
    int outcome = write_tokens(a, scratch, (int32_t *)(scratch + 2 * a->width));
    free(scratch);
    return outcome;
}

/* A batch's edges, and its links to predict. See kinds/graph_qa/edges.py. */

typedef struct {
    Bytes heads, tails, types;
    int64_t item_bytes; /* of those three: 1 or 8 */
    int64_t node_slots;
    Longs counts, forward_links, predicted, removed, top_slots, link_keys, negative_keys; /* for each graph */
    int64_t negatives_each;
    int64_t draw_bits; /* how many of its 32 bits a draw for a negative uses */
    Longs edge_index, edge_types, triples, negatives;
} Edges;

INLINE int64_t item(Bytes array, int64_t item_bytes, int64_t place) {
    return item_bytes == 1 ? array.at[place] : ((const int64_t *)array.at)[place];
}

typedef struct { uint64_t predicted, removed; } Picks; /* of 64 edges, as a bit for each */

/* The first steps of a Fisher-Yates shuffle of the graph's links, as in `without_replacement`. */
static void draw_links(const Edges *a, int64_t graph, int32_t *deck, Picks *picks) {
    int64_t forward = a->forward_links.at[graph], links = 2 * forward;
    int64_t context_edges = a->counts.at[graph] / 2 - forward;
    for (int64_t link = 0; link < links; link++) deck[link] = link;
    for (int64_t step = 0; step < a->predicted.at[graph]; step++) {
        int64_t slot = step + below(word(a->link_keys.at[graph], step), links - step), link = deck[slot];
        deck[slot] = deck[step];
        int64_t edge = link < forward ? link : link + context_edges;
        uint64_t bit = (uint64_t)1 << edge % 64;
        picks[edge / 64].predicted |= bit;
        picks[edge / 64].removed |= step < a->removed.at[graph] ? bit : 0;
    }
}

#define STAGED 1024 /* values that are made in the processor's nearest cache, and then streamed */

typedef struct { int64_t *to, count; bool streams; int64_t values[STAGED]; } Stage;

INLINE void flush(Stage *stage) {
    if (stage->streams) copy_streaming(stage->to, stage->values, stage->count * sizeof(int64_t));
    else if (stage->count) memcpy(stage->to, stage->values, stage->count * sizeof(int64_t));
    stage->to += stage->count;
    stage->count = 0;
}

/* See `below_few`. */
INLINE void draw_negatives(const Edges *a, uint64_t key, uint32_t bound, uint64_t first_node, Stage *stage) {
    int shift = a->draw_bits;
    uint32_t kept_bits = UINT32_MAX >> (32 - shift);
    for (int64_t done = 0; done < a->negatives_each; done += STAGED) {
        int64_t count = a->negatives_each - done < STAGED ? a->negatives_each - done : STAGED;
        if (stage->count + count > STAGED) flush(stage);
        union { uint64_t pairs[STAGED / 2]; uint32_t words[STAGED]; } drawn;
        uint64_t state = key + (uint64_t)(done / 2) * GOLDEN_STEP;
        for (int64_t pair = 0; pair < (count + 1) / 2; pair++) drawn.pairs[pair] = mix(state += GOLDEN_STEP);
        int64_t *out = stage->values + stage->count;
        for (int64_t number = 0; number < count; number++)
            out[number] = ((uint64_t)(drawn.words[number] & kept_bits) * bound >> shift) + first_node;
        stage->count += count;
    }
}

typedef struct { int64_t *heads, *tails, *types, room; } Targets;

INLINE void widen_edges(const Edges *a, int64_t item_bytes, int64_t first, int64_t count, uint64_t first_node,
                        int64_t *restrict heads, int64_t *restrict tails, int64_t *restrict types) {
    const Bytes all_heads = a->heads, all_tails = a->tails, all_types = a->types;
    for (int64_t number = 0; number < count; number++) {
        heads[number] = item(all_heads, item_bytes, first + number) + first_node;
        tails[number] = item(all_tails, item_bytes, first + number) + first_node;
        types[number] = item(all_types, item_bytes, first + number);
    }
}

#define EDGES_AT_ONCE 16

/* The edges from `start` up to `stop`. Runs are short, so it pays to copy too many where both sides have room. */
INLINE void append_edges(const Edges *a, int64_t item_bytes, int64_t start, int64_t stop, int64_t first_node,
                         Targets *to) {
    int64_t count = stop - start, done = 0;
    if (count > 1 && count + EDGES_AT_ONCE <= to->room && stop + EDGES_AT_ONCE <= a->heads.bytes / item_bytes)
        for (; done < count; done += EDGES_AT_ONCE)
            widen_edges(a, item_bytes, start + done, EDGES_AT_ONCE, first_node, to->heads + done,
                        to->tails + done, to->types + done);
    else
        widen_edges(a, item_bytes, start, count, first_node, to->heads, to->tails, to->types);
    *to = (Targets){to->heads + count, to->tails + count, to->types + count, to->room - count};
}

/* The sizes are checked already. `deck` and `picks` have room for any graph's edges, and `picks` has only zeros. */
INLINE void write_edges(const Edges *a, int64_t item_bytes, int32_t *deck, Picks *picks) {
    int64_t all_kept = LENGTH(a->edge_types), triples = LENGTH(a->triples) / 3, first = 0;
    Targets kept = {a->edge_index.at, a->edge_index.at + all_kept, a->edge_types.at, all_kept};
    Targets positives = {a->triples.at, a->triples.at + 2 * triples, a->triples.at + triples, triples};
    Stage negatives = {.to = a->negatives.at, .streams = a->negatives.bytes >= STREAMED_BYTES};
    for (int64_t graph = 0; graph < LENGTH(a->counts); first += a->counts.at[graph++]) {
        int64_t first_node = graph * a->node_slots, copied = first;
        if (a->predicted.at[graph]) draw_links(a, graph, deck, picks);
        for (int64_t group = 0; group * 64 < a->counts.at[graph]; picks[group++] = (Picks){0, 0}) {
            for (uint64_t left = picks[group].predicted; left; left &= left - 1) {
                int64_t edge = first + group * 64 + __builtin_ctzll(left);
                append_edges(a, item_bytes, edge, edge + 1, first_node, &positives);
            }
            for (uint64_t left = picks[group].removed; left; left &= left - 1) {
                int64_t edge = first + group * 64 + __builtin_ctzll(left);
                append_edges(a, item_bytes, copied, edge, first_node, &kept);
                copied = edge + 1;
            }
        }
        append_edges(a, item_bytes, copied, first + a->counts.at[graph], first_node, &kept);
        uint32_t bound = a->top_slots.at[graph] + 1;
        for (int64_t number = 0; number < a->predicted.at[graph]; number++)
            draw_negatives(a, bits(a->negative_keys.at[graph], number), bound, first_node, &negatives);
    }
    flush(&negatives);
    end_streaming();
}

WITH_WIDE_VECTORS int edges(const Edges *arguments, int size) {
    REQUIRE(size == sizeof *arguments);
    const Edges a = *arguments;
    REQUIRE(a.item_bytes == 1 || a.item_bytes == 8);
    REQUIRE(a.tails.bytes == a.heads.bytes && a.types.bytes == a.heads.bytes);
    const Longs by_graph[] = {a.forward_links, a.predicted, a.removed, a.top_slots, a.link_keys, a.negative_keys};
    for (size_t number = 0; number < sizeof by_graph / sizeof *by_graph; number++)
        REQUIRE(by_graph[number].bytes == a.counts.bytes);
    REQUIRE(0 < a.draw_bits && a.draw_bits <= 32 && 0 <= a.node_slots && a.node_slots < INT32_MAX);

    int64_t left = a.heads.bytes / a.item_bytes, kept = 0, triples = 0, most = 0;
    for (int64_t graph = 0; graph < LENGTH(a.counts); graph++) {
        int64_t count = a.counts.at[graph], forward = a.forward_links.at[graph], predicted = a.predicted.at[graph];
        REQUIRE(0 <= count && count <= left && count < INT32_MAX && 0 <= forward && forward <= count / 2);
        REQUIRE(0 <= a.removed.at[graph] && a.removed.at[graph] <= predicted && predicted <= 2 * forward);
        REQUIRE(a.top_slots.at[graph] < INT32_MAX);
        left -= count;
        kept += count - a.removed.at[graph];
        triples += predicted;
        most = count > most ? count : most;
    }
    REQUIRE(!left && LENGTH(a.edge_types) == kept && LENGTH(a.edge_index) == 2 * kept);
    REQUIRE(LENGTH(a.triples) == 3 * triples && is_product(LENGTH(a.negatives), triples, a.negatives_each));

    int64_t groups = most / 64 + 1;
    Picks *picks = calloc(groups, sizeof *picks + 64 * sizeof(int32_t));
    if (!picks) return NO_MEMORY;
    int32_t *deck = (int32_t *)(picks + groups);
    if (a.item_bytes == 1) write_edges(&a, 1, deck, picks); /* a constant size lets the compiler vectorize */
    else write_edges(&a, 8, deck, picks);
    free(picks);
    return DONE;
}
