/* Where a passage lies follows from its number alone, so a sample is the same in any batch. */
#include "data/datasets/passages.h"

#include <inttypes.h>

#include <xxhash.h>

#include "base/integers.h"

enum { DEFAULT_LENGTH = 256, MAX_LENGTH = 1 << 24, PADDING_TOKEN = 0 };

typedef struct {
    lehr_passages passages;
    int64_t min_length, max_length;
    int64_t last; /* the place of the last token */
} text;

bool lehr_complete_text_options(lehr_context *context, const lehr_text_options *given, lehr_text_options *o) {
    *o = given ? *given : (lehr_text_options){0};
    o->max_length = o->max_length ? o->max_length : DEFAULT_LENGTH;
    if (o->pack || !o->min_length)
        o->min_length = o->pack ? o->max_length : o->max_length - o->max_length / 2;
    if (o->min_length < 1 || o->max_length < o->min_length || o->max_length > MAX_LENGTH)
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "text_dataset: min_length is %" PRId64 " and max_length is %" PRId64
                  "; use 1 <= min_length <= max_length <= %d",
                  o->min_length, o->max_length, MAX_LENGTH);
    o->tokenizer = o->tokenizer ? o->tokenizer : lehr_byte_tokenizer(context);
    o->field = o->field ? o->field : "text";
    return !lehr_failed(context);
}

/* Starts are evenly spaced, but for a random shift that keeps each distance within the two lengths. */
static int64_t start_of(const text *t, int64_t index) {
    lehr_random random = {.stream = (uint64_t)index};
    const int64_t shift = index > 0 ? lehr_random_below(&random, t->max_length - t->min_length + 1) : 0;
    return lehr_min((index * (t->min_length + t->max_length) + shift) / 2, t->last);
}

static lehr_passage passage_of(const text *t, int64_t index) {
    if (t->passages.list)
        return ((const lehr_passage *)t->passages.list->span.bytes)[index];
    return (lehr_passage){start_of(t, index), start_of(t, index + 1) - start_of(t, index)};
}

static int64_t count_passages(const text *t) {
    if (t->passages.list)
        return (int64_t)(t->passages.list->span.size / sizeof(lehr_passage));
    int64_t count = lehr_max(2 * t->last / (t->min_length + t->max_length) - 1, 0);
    while (start_of(t, count) < t->last)
        count++;
    return count;
}

static int64_t token_at(const text *t, int64_t place) {
    const char *tokens = t->passages.tokens.bytes;
    return t->passages.token_bytes == 1 ? (uint8_t)tokens[place] : ((const int32_t *)tokens)[place];
}

static void fill_rows(const text *t, const int64_t *indices, lehr_batch batch) {
    const lehr_ints shape = lehr_tensor_shape(batch.inputs);
    int64_t *inputs = lehr_tensor_data(batch.inputs), *targets = lehr_tensor_data(batch.targets);
    for (int64_t row = 0; row < shape.at[0]; row++) {
        const lehr_passage p = passage_of(t, indices[row]);
        for (int64_t i = 0; i < shape.at[1]; i++) {
            const int64_t input = i < p.length ? token_at(t, p.start + i) : PADDING_TOKEN;
            const int64_t target = i < p.length ? token_at(t, p.start + i + 1) : LEHR_IGNORED_CLASS;
            *inputs++ = input < 0 ? ~input : input;
            *targets++ = target < 0 ? LEHR_IGNORED_CLASS : target;
        }
    }
}

static lehr_status load(void *user, const int64_t *indices, int64_t count, lehr_batch batch) {
    const text *t = user;
    lehr_context *context = lehr_tensor_context(batch.inputs);
    int64_t longest = 0;
    for (int64_t row = 0; row < count; row++)
        longest = lehr_max(longest, passage_of(t, indices[row]).length);
    if (lehr_stack(batch.inputs, count, LEHR_INTS(longest)) && lehr_stack(batch.targets, count, LEHR_INTS(longest)) &&
        lehr_store_is_intact(t->passages.store, context)) {
        lehr_mark_dynamic(batch.inputs, 1, LEHR_LENGTH_AXIS);
        lehr_mark_dynamic(batch.targets, 1, LEHR_LENGTH_AXIS);
        fill_rows(t, indices, batch);
    }
    return lehr_take_status(context);
}

/* Not by its loaded inputs, whose padding depends on the batch. */
static bool identify(void *user, lehr_context *context, const int64_t *indices, int64_t count, lehr_sample_id *ids) {
    const text *t = user;
    const size_t bytes = t->passages.token_bytes;
    if (!lehr_store_is_intact(t->passages.store, context))
        return false;
    for (int64_t i = 0; i < count; i++) {
        const lehr_passage p = passage_of(t, indices[i]);
        const char *first = t->passages.tokens.bytes + (size_t)p.start * bytes;
        const size_t size = (size_t)p.length * bytes;
        ids[i] = (lehr_sample_id){XXH3_64bits(first, size), XXH3_64bits(first + bytes, size)};
    }
    return true;
}

lehr_dataset *lehr_passage_dataset(const lehr_passages *passages, const lehr_text_options *options) {
    lehr_context *context = passages->store->context;
    text t = {*passages, options->min_length, options->max_length,
              (int64_t)(passages->tokens.size / passages->token_bytes) - 1};
    if (t.last < 1 || count_passages(&t) == 0) {
        lehr_fail(context, LEHR_ERROR_FILE, "%s has fewer than 2 %s of text; use a longer one", passages->store->name,
                  passages->token_bytes == 1 ? "bytes" : "tokens");
        return NULL;
    }
    const lehr_dataset dataset = {
        .name = passages->store->name,
        .count = count_passages(&t),
        .classes = lehr_vocab_size(options->tokenizer),
        .input_dtype = LEHR_I64,
        .target_dtype = LEHR_I64,
        .load = load,
        .user = &t,
        .workers = 1,
        .identify = identify,
    };
    return lehr_keep_dataset(context, dataset, sizeof t);
}
