#define LEHR_NO_SOURCE_LINES
#include "models/kv_cache.h"

#include <math.h>

#include "base/integers.h"
#include "data/support.h"
#include "runtime/context.h"
#include "runtime/mirror.h"

/* The cache grows by so many slots at a time. In between, a step's sizes stay the same, and so does its plan. */
enum { SLOTS_PER_GROWTH = 64 };

lehr_kv_cache lehr_kv_cache_start(lehr_module *model, int64_t batch) {
    lehr_context *context = lehr_module_context(model);
    return (lehr_kv_cache){context, model, {.error = &context->error}, {.error = &context->error}, .batch = batch};
}

void lehr_kv_cache_release(lehr_kv_cache *cache) {
    for (int i = 0; i < LEHR_CACHE_STEPS; i++)
        lehr_step_destroy(cache->steps[i]);
    LEHR_EACH (layer, cache->layers)
        lehr_tensor_destroy(*layer);
    lehr_arena_release(&cache->arena);
    lehr_arena_release(&cache->scratch);
}

/* Recording. */

static lehr_tensor *next_layer(lehr_kv_cache *cache, int64_t kv_heads, int64_t head_size) {
    if (cache->next_layer == cache->layers.count) {
        lehr_tensor *rows = lehr_tensor_create(cache->context, LEHR_F32,
                                               LEHR_INTS(SLOTS_PER_GROWTH, cache->batch, 2 * kv_heads, head_size));
        lehr_mark_dynamic(rows, 0, "slots");
        if (cache->batch > 1)
            lehr_mark_dynamic(rows, 1, LEHR_BATCH_AXIS);
        if (!LEHR_PUSH(&cache->arena, cache->layers, rows)) {
            lehr_tensor_destroy(rows);
            return NULL;
        }
    }
    return cache->layers.at[cache->next_layer++];
}

/* Whether the `slots` hold tokens and no padding, as [N, 1, 1, 1, slots]. */
static lehr_value are_in_sequence(lehr_graph *g, const lehr_kv_cache *cache, lehr_value slots) {
    const lehr_size one = lehr_fixed(1), batch = lehr_size_of(g, cache->starts, 0);
    return lehr_ge(g, slots, lehr_reshape(g, cache->starts, LEHR_SHAPE(batch, one, one, one, one)));
}

static lehr_value cached_mask(lehr_graph *g, const lehr_kv_cache *cache, lehr_size count) {
    const lehr_value slots = lehr_arange(g, count, LEHR_I64);
    return lehr_logical_and(g, are_in_sequence(g, cache, slots), lehr_lt(g, slots, cache->first_slot));
}

/* Padding sees itself, so that its softmax is finite. */
static lehr_value new_mask(lehr_graph *g, const lehr_kv_cache *cache, lehr_size count) {
    const lehr_value keys = lehr_add(g, lehr_arange(g, count, LEHR_I64), cache->first_slot);
    const lehr_value queries = lehr_unsqueeze(g, keys, 1);
    const lehr_value is_earlier = lehr_logical_and(g, are_in_sequence(g, cache, keys), lehr_lt(g, keys, queries));
    return lehr_logical_or(g, is_earlier, lehr_eq(g, keys, queries));
}

/* Attention to some keys, before its softmax is normalised. */
typedef struct {
    lehr_value scores, largest, values;
} part;

/* q is [N, kv_heads, group, T, D], and `rows` are [N, 2 * kv_heads, S, D]. */
static part score(lehr_graph *g, lehr_value q, lehr_value rows, lehr_value mask) {
    const lehr_size heads = lehr_size_of(g, q, 1);
    const lehr_value keys = lehr_unsqueeze(g, lehr_narrow(g, rows, 1, lehr_fixed(0), heads), 2);
    const lehr_value products = lehr_matmul(g, q, lehr_transpose(g, keys, -2, -1));
    part p = {.scores = lehr_where(g, mask, products, lehr_constant(g, -INFINITY))};
    p.largest = lehr_amax(g, p.scores, LEHR_INTS(-1), true);
    p.values = lehr_unsqueeze(g, lehr_narrow(g, rows, 1, heads, heads), 2);
    return p;
}

/* One softmax over both parts, which are never joined in memory. */
static lehr_value weigh(lehr_graph *g, part cached, part fresh) {
    const lehr_value largest = lehr_maximum(g, cached.largest, fresh.largest);
    const part parts[] = {cached, fresh};
    lehr_value sums[2], totals[2];
    for (int i = 0; i < 2; i++) {
        const lehr_value weights = lehr_exp(g, lehr_sub(g, parts[i].scores, largest));
        totals[i] = lehr_sum(g, weights, LEHR_INTS(-1), true);
        sums[i] = lehr_matmul(g, weights, parts[i].values);
    }
    const lehr_value sum = lehr_add(g, sums[0], sums[1]);
    return lehr_div(g, sum, lehr_add(g, totals[0], totals[1]));
}

lehr_value lehr_attend_with_cache(lehr_graph *g, lehr_kv_cache *cache, lehr_value q, lehr_value k, lehr_value v) {
    const lehr_size batch = lehr_size_of(g, q, 0), length = lehr_size_of(g, q, 2), head_size = lehr_size_of(g, q, 3);
    const lehr_size kv_heads = lehr_size_of(g, k, 1), group = lehr_size_div(g, lehr_size_of(g, q, 1), kv_heads);
    const lehr_value layer = lehr_input(g, next_layer(cache, lehr_size_now(g, kv_heads), lehr_size_now(g, head_size)));
    const lehr_value rows = lehr_cat(g, (const lehr_value[]){k, v}, 2, 1);
    lehr_step_result(g, lehr_permute(g, rows, LEHR_INTS(2, 0, 1, 3)));

    q = lehr_mul(g, q, lehr_constant(g, 1 / sqrt((double)lehr_size_now(g, head_size))));
    q = lehr_reshape(g, q, LEHR_SHAPE(batch, kv_heads, group, length, head_size));
    const lehr_value is_cached = cached_mask(g, cache, lehr_size_of(g, layer, 0));
    const part cached = score(g, q, lehr_permute(g, layer, LEHR_INTS(1, 2, 0, 3)), is_cached);
    return lehr_flatten(g, weigh(g, cached, score(g, q, rows, new_mask(g, cache, length))), 1, 2);
}

/* The step's sizes are the batch and the count of tokens, and its arguments the tokens, the starts and the first slot.
 * Its results are each layer's new rows, and last the logits. */
static void record(lehr_kv_cache *cache, int kind, int64_t count) {
    lehr_graph *g = lehr_begin(cache->context);
    const lehr_size any_batch = lehr_step_size(g, LEHR_BATCH_AXIS, cache->batch);
    const lehr_size any_length = lehr_step_size(g, LEHR_LENGTH_AXIS, count);
    const lehr_size batch = cache->batch > 1 ? any_batch : lehr_fixed(1);
    const lehr_size length = kind == LEHR_PROMPT_STEP ? any_length : lehr_fixed(1);
    const lehr_value tokens = lehr_step_argument(g, LEHR_I64, LEHR_SHAPE(batch, length));
    cache->starts = lehr_step_argument(g, LEHR_I64, LEHR_SHAPE(batch));
    cache->first_slot = lehr_step_argument(g, LEHR_I64, (lehr_shape){0});
    const lehr_value slots = lehr_add(g, lehr_arange(g, length, LEHR_I64), cache->first_slot);
    const lehr_value positions = lehr_sub(g, slots, lehr_unsqueeze(g, cache->starts, 1));
    cache->positions = lehr_maximum(g, positions, lehr_integer(g, 0));
    cache->next_layer = 0;

    lehr_decoder *decoder = lehr_decoder_of(cache->model);
    decoder->cache = cache;
    const lehr_value logits = lehr_call(g, cache->model, tokens);
    decoder->cache = NULL;
    cache->vocab_size = lehr_size_now(g, lehr_size_of(g, logits, -1));
    lehr_step_result(g, lehr_cast(g, logits, LEHR_F32));
    lehr_check(cache->context, lehr_keep(g, &cache->steps[kind]));
}

/* Running. */

static int64_t slot_bytes(const lehr_tensor *layer) {
    return (int64_t)lehr_tensor_bytes(layer) / lehr_tensor_shape(layer).at[0];
}

/* The slots that are not filled yet are masked. They hold zeros or old rows, which a weight of 0 makes harmless. */
static void append_rows(lehr_kv_cache *cache, lehr_tensor *layer, const void *rows, int64_t count) {
    const int64_t *shape = lehr_tensor_shape(layer).at, slots = lehr_round_up(cache->length + count, SLOTS_PER_GROWTH);
    if (slots <= shape[0] ||
        lehr_check(cache->context, lehr_tensor_resize(layer, LEHR_INTS(slots, shape[1], shape[2], shape[3]))))
        lehr_tensor_write_part(layer, cache->length * slot_bytes(layer), rows, count * slot_bytes(layer));
}

const float *lehr_kv_cache_read(lehr_kv_cache *cache, const int64_t *tokens, int64_t count, const int64_t *starts) {
    const int kind = count == 1 && cache->length > 0 ? LEHR_TOKEN_STEP : LEHR_PROMPT_STEP;
    if (!cache->steps[kind])
        record(cache, kind, count);
    lehr_arena_reset(&cache->scratch);
    const int layers = cache->layers.count;
    void **results = LEHR_NEW(&cache->scratch, void *, layers + 1);
    if (!results || lehr_failed(cache->context))
        return NULL;
    for (int i = 0; i < layers; i++)
        results[i] = LEHR_NEW(&cache->scratch, char, slot_bytes(cache->layers.at[i]) * count);
    results[layers] = LEHR_NEW(&cache->scratch, float, cache->batch * cache->vocab_size);
    const lehr_step_call call = {(const int64_t[]){cache->batch, count},
                                 (const void *const[]){tokens, starts, &cache->length}, .results = results};
    if (lehr_failed(cache->context) || !lehr_check(cache->context, lehr_step_run(cache->steps[kind], 0, &call)))
        return NULL;
    for (int i = 0; i < layers; i++)
        append_rows(cache, cache->layers.at[i], results[i], count);
    cache->length += count;
    return lehr_failed(cache->context) ? NULL : results[layers];
}
