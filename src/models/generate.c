/* The loop of generation: logits from the model, and a token from the logits. */
#define LEHR_NO_SOURCE_LINES
#include <math.h>

#include "base/integers.h"
#include "data/support.h"
#include "models/kv_cache.h"
#include "models/sampling.h"
#include "runtime/context.h"
#include "runtime/mirror.h"

enum {
    DEFAULT_NEW_TOKENS = 64,
    PROMPT_CHUNK = 512, /* tokens of a batch that one step reads, which bounds the memory for attention's scores */
    PADDING_TOKEN = 0,
};

typedef struct {
    lehr_tensor *tokens;
    int number; /* among the caller's */
    lehr_random random;
    bool has_ended;
} sequence;

typedef struct {
    lehr_context *context;
    lehr_module *model;
    lehr_generation_options options; /* with the defaults filled in */
    lehr_arena scratch;              /* for one token */
} generation;

/* A row for each sequence. `at` is NULL on failure. */
typedef struct {
    const float *at;
    int64_t width;
} logits;

/* Copies the `count` tokens that lie from `back` before the sequence's end on. Places before its start are padding. */
static void copy_tokens(const sequence *s, int64_t back, int64_t count, int64_t *to) {
    const int64_t *tokens = lehr_tensor_for_reading(s->tokens), first = lehr_tensor_count(s->tokens) - back;
    for (int64_t i = 0; i < count; i++)
        to[i] = first + i >= 0 ? tokens[first + i] : PADDING_TOKEN;
}

static int64_t visible_length(const generation *gen, const sequence *s) {
    return lehr_min(lehr_tensor_count(s->tokens), gen->options.window);
}

static bool is_end_token(const generation *gen, int64_t token) {
    for (int i = 0; i < gen->options.end_tokens.count; i++)
        if (token == gen->options.end_tokens.at[i])
            return true;
    return false;
}

/* Whether the sequence goes on. */
static bool extend(generation *gen, sequence *s, const float *row, int64_t width) {
    const lehr_generation_options *o = &gen->options;
    const int64_t token = lehr_choose_token(row, lehr_min(width, o->vocab_size), o, &s->random, &gen->scratch);
    const int64_t length = lehr_tensor_count(s->tokens);
    if (token < 0 || is_end_token(gen, token) ||
        !lehr_check(gen->context, lehr_tensor_resize(s->tokens, LEHR_INTS(length + 1))))
        return false;
    lehr_tensor_set(s->tokens, length, (double)token);
    return (!o->on_token || o->on_token(o->user, s->number, token)) && !lehr_failed(gen->context);
}

/* Without a cache. */

static logits read_window(generation *gen, const sequence *s, lehr_tensor *window, lehr_tensor *output) {
    const int64_t length = visible_length(gen, s);
    if (!lehr_check(gen->context, lehr_tensor_resize(window, LEHR_INTS(1, length))))
        return (logits){0};
    copy_tokens(s, length, length, lehr_tensor_for_writing(window));
    lehr_mark_dynamic(window, 1, LEHR_LENGTH_AXIS);
    lehr_graph *g = lehr_begin(gen->context);
    const lehr_value all = lehr_call(g, gen->model, lehr_input(g, window));
    lehr_output(g, output, lehr_cast(g, lehr_last_token(g, all), LEHR_F32));
    if (!lehr_check(gen->context, lehr_run(g)))
        return (logits){0};
    if (lehr_tensor_shape(output).count == 3 && lehr_tensor_count(output) > 0)
        return (logits){lehr_tensor_for_reading(output), lehr_tensor_count(output)};
    lehr_fail(gen->context, LEHR_ERROR_SHAPE, "generate: the model gives %s for a token; have it give [N,T,vocab_size]",
              lehr_ints_text(&gen->scratch, lehr_tensor_shape(output)));
    return (logits){0};
}

static void generate_alone(generation *gen, sequence *s) {
    lehr_tensor *window = lehr_tensor_create(gen->context, LEHR_I64, LEHR_INTS(1, 0));
    lehr_tensor *output = lehr_tensor_create(gen->context, LEHR_F32, LEHR_SCALAR);
    for (int64_t made = 0; output && made < gen->options.max_new_tokens && !s->has_ended; made++) {
        lehr_arena_reset(&gen->scratch);
        const logits row = read_window(gen, s, window, output);
        s->has_ended = !row.at || !extend(gen, s, row.at, row.width);
    }
    lehr_tensor_destroy(window);
    lehr_tensor_destroy(output);
}

/* With one. A sequence that has ended stays in the batch, and its logits are ignored. */

/* Reads the last `count` tokens of each sequence. */
static logits read_last(generation *gen, lehr_kv_cache *cache, const sequence *batch, int64_t count,
                        const int64_t *starts) {
    const int64_t chunk = lehr_min(count, lehr_ceil_div(PROMPT_CHUNK, cache->batch));
    int64_t *tokens = LEHR_NEW(&gen->scratch, int64_t, cache->batch * chunk);
    const float *result = NULL;
    for (int64_t left = count; tokens && left > 0 && !lehr_failed(gen->context); left -= chunk) {
        const int64_t now = lehr_min(chunk, left);
        for (int64_t i = 0; i < cache->batch; i++)
            copy_tokens(&batch[i], left, now, tokens + i * now);
        result = lehr_kv_cache_read(cache, tokens, now, starts);
    }
    return (logits){result, cache->vocab_size};
}

/* Once a window slides, all its tokens have new positions and new keys. */
static logits read_afresh(generation *gen, lehr_kv_cache *cache, const sequence *batch, int64_t *starts) {
    int64_t longest = 0;
    for (int64_t i = 0; i < cache->batch; i++)
        longest = lehr_max(longest, visible_length(gen, &batch[i]));
    for (int64_t i = 0; i < cache->batch; i++)
        starts[i] = longest - visible_length(gen, &batch[i]);
    cache->length = 0;
    return read_last(gen, cache, batch, longest, starts);
}

static void generate_together(generation *gen, sequence *batch, int count) {
    lehr_kv_cache cache = lehr_kv_cache_start(gen->model, count);
    int64_t *starts = LEHR_NEW(&cache.arena, int64_t, count);
    int going = starts ? count : 0;
    for (int64_t made = 0; made < gen->options.max_new_tokens && going > 0 && !lehr_failed(gen->context); made++) {
        lehr_arena_reset(&gen->scratch);
        const logits rows = made > 0 && cache.length < gen->options.window ? read_last(gen, &cache, batch, 1, starts)
                                                                           : read_afresh(gen, &cache, batch, starts);
        for (int i = 0; rows.at && i < count; i++)
            if (!batch[i].has_ended && !extend(gen, &batch[i], rows.at + i * rows.width, rows.width)) {
                batch[i].has_ended = true;
                going--;
            }
    }
    lehr_kv_cache_release(&cache);
}

/* Arguments. */

static bool check_options(lehr_context *context, const lehr_generation_options *o) {
    if (o->max_new_tokens < 0 || o->top_k < 0 || o->vocab_size < 0 || o->window < 0)
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "generate: max_new_tokens, top_k, vocab_size or window is negative; use 0 for its default");
    if (!(o->temperature >= 0 && isfinite(o->temperature) && o->top_p >= 0 && o->top_p <= 1))
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "generate: the temperature is %g and top_p is %g; use 0 or more, and 0 to 1", o->temperature,
                  o->top_p);
    return !lehr_failed(context);
}

static bool check_arguments(lehr_context *context, const lehr_module *model, lehr_tensor *const *sequences, int count) {
    if (lehr_module_context(model) != context || count < 0 || (count > 0 && !sequences))
        return lehr_fail(context, LEHR_ERROR_ARGUMENT, "generate: pass a model of this context, and its sequences");
    for (int i = 0; i < count; i++)
        if (lehr_tensor_dtype(sequences[i]) != LEHR_I64 || lehr_tensor_shape(sequences[i]).count != 1 ||
            lehr_tensor_count(sequences[i]) == 0)
            return lehr_fail(context, LEHR_ERROR_ARGUMENT,
                             "generate: sequence %d is %s%s; pass a vector of i64 with at least one token", i,
                             lehr_dtype_name(lehr_tensor_dtype(sequences[i])),
                             lehr_ints_text(&context->arena, lehr_tensor_shape(sequences[i])));
    return true;
}

static int64_t or_unlimited(int64_t limit) { return limit > 0 ? limit : INT64_MAX; }

static lehr_generation_options with_defaults(lehr_generation_options o, const lehr_decoder *decoder) {
    o.max_new_tokens = o.max_new_tokens ? o.max_new_tokens : DEFAULT_NEW_TOKENS;
    o.vocab_size = or_unlimited(o.vocab_size);
    o.window = lehr_min(or_unlimited(o.window), or_unlimited(decoder ? decoder->positions : 0));
    return o;
}

/* Lengths stay dynamic whatever the context's mode, or each token would need a compile. */
static void generate(generation *gen, sequence *all, int count) {
    const lehr_dynamic mode = gen->context->dynamic;
    lehr_set_dynamic(gen->context, LEHR_DYNAMIC_AUTO);
    lehr_set_training(gen->model, false);
    if (lehr_decoder_of(gen->model))
        generate_together(gen, all, count);
    else
        for (int i = 0; i < count; i++)
            generate_alone(gen, &all[i]);
    lehr_set_dynamic(gen->context, mode);
}

lehr_status lehr_generate(lehr_context *context, lehr_module *model, lehr_tensor *const *sequences, int count,
                          const lehr_generation_options *options) {
    const lehr_generation_options given = options ? *options : (lehr_generation_options){0};
    if (!check_options(context, &given) || !check_arguments(context, model, sequences, count))
        return lehr_take_status(context);
    generation gen = {context, model, with_defaults(given, lehr_decoder_of(model)), {.error = &context->error}};
    lehr_arena arena = {.error = &context->error};
    sequence *all = LEHR_NEW(&arena, sequence, count);
    for (int i = 0; all && i < count; i++)
        all[i] = (sequence){sequences[i], i, .random = {.seed = given.seed + (uint64_t)i}};
    if (all)
        generate(&gen, all, count);
    lehr_arena_release(&gen.scratch);
    lehr_arena_release(&arena);
    return lehr_take_status(context);
}
