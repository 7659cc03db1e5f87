#include "recipe/answers.h"

#include <string.h>

#include "base/utf8.h"
#include "data/chat/chat.h"
#include "data/formats/jsonl.h"
#include "recipe/data_source.h"
#include "recipe/predictor.h"
#include "runtime/context.h"
#include "runtime/mirror.h"
#include "train/meter.h"

enum { DEFAULT_ANSWER_TOKENS = 256, BATCH = 16 };

static bool encode_text(const lehr_run_plan *plan, lehr_span text, lehr_tensor *tokens) {
    return lehr_check(plan->context, lehr_encode(plan->tokenizer, text.bytes, text.size, tokens)) &&
           (lehr_tensor_count(tokens) > 0 || lehr_fail(plan->context, LEHR_ERROR_ARGUMENT,
                                                       "the text is empty; give the model some words to go on from"));
}

static bool can_take(const lehr_run_plan *plan, const char *system) {
    if (system && !lehr_is_utf8(system))
        return lehr_fail(plan->context, LEHR_ERROR_ARGUMENT, "the system message is not UTF-8; convert it");
    return !system || plan->chat ||
           lehr_fail(plan->context, LEHR_ERROR_ARGUMENT,
                     "%s was not trained on conversations, so it takes no system message; leave that out",
                     plan->request.run);
}

bool lehr_encode_question(const lehr_run_plan *plan, const char *system, const char *text, lehr_tensor *tokens) {
    if (!can_take(plan, system))
        return false;
    if (!plan->chat || !*text)
        return encode_text(plan, lehr_span_of(text), tokens);
    const lehr_message messages[] = {{"system", system}, {"user", text}};
    return lehr_check(plan->context, lehr_encode_chat(plan->chat, messages + !system, 1 + !!system, tokens));
}

/* The byte tokenizer's end-of-document token, a line feed, does not stop generation. */
static lehr_ints end_tokens_of(const lehr_run_plan *plan, lehr_ints given, lehr_arena *arena) {
    LEHR_LIST(int64_t) tokens = {0};
    const lehr_ints listed = given.count > 0 ? given : plan->config.end_tokens;
    for (int i = 0; i < listed.count; i++)
        LEHR_PUSH(arena, tokens, listed.at[i]);
    if (given.count == 0 && lehr_vocab_size(plan->tokenizer) > UINT8_MAX + 1)
        LEHR_PUSH(arena, tokens, lehr_end_token(plan->tokenizer));
    if (given.count == 0)
        LEHR_PUSH(arena, tokens, lehr_end_of_turn(plan->chat));
    return (lehr_ints){tokens.count, tokens.at};
}

/* A model that was trained only on this run's samples has never seen a longer text than those. */
static int64_t window_of(const lehr_run_plan *plan) {
    lehr_setting *data = lehr_get_section(plan->recipe, "data");
    const int64_t longest = plan->pretrained || !data ? 0 : lehr_get_max_length(plan, data);
    return longest > 0 && (plan->positions == 0 || longest < plan->positions) ? longest : plan->positions;
}

bool lehr_answer(const lehr_run_plan *plan, lehr_tensor *const *sequences, int count, lehr_generation_options o) {
    lehr_context *context = plan->context;
    lehr_arena arena = {.error = &context->error};
    if (o.max_new_tokens == 0 && plan->chat)
        o.max_new_tokens = DEFAULT_ANSWER_TOKENS;
    o.seed += context->seed;
    o.end_tokens = end_tokens_of(plan, o.end_tokens, &arena);
    o.vocab_size = o.vocab_size ? o.vocab_size : lehr_vocab_size(plan->tokenizer);
    o.window = o.window ? o.window : window_of(plan);
    const bool ok = lehr_check(context, lehr_generate(context, plan->options.model, sequences, count, &o));
    lehr_arena_release(&arena);
    return ok;
}

json_t *lehr_json_of_bytes(lehr_context *context, const char *bytes, size_t size) {
    lehr_arena arena = {.error = &context->error};
    char *text = lehr_arena_copy(&arena, bytes, size);
    for (size_t i = 0; text && i < size;) {
        uint32_t code;
        const int length = lehr_utf8_decode(text + i, size - i, &code);
        if (length == 0 || code == 0 || (code >= 0x80 && code < 0xA0))
            text[i++] = '?';
        else
            i += (size_t)length;
    }
    json_t *string = text ? json_stringn(text, size) : NULL;
    lehr_arena_release(&arena);
    return string;
}

json_t *lehr_json_of_tokens(const lehr_run_plan *plan, const lehr_tensor *tokens, int64_t first) {
    size_t size = 0;
    const int64_t *ids = lehr_tensor_for_reading(tokens);
    const char *bytes = lehr_decode(plan->tokenizer, ids + first, lehr_tensor_count(tokens) - first, &size);
    return bytes ? lehr_json_of_bytes(plan->context, bytes, size) : NULL;
}

/* The C API. */

/* A tensor for a prompt; NULL, with an error, unless the run can answer it. */
static lehr_tensor *new_prompt(const lehr_predictor *predictor, bool needs_chat) {
    const lehr_run_plan *plan = predictor ? &predictor->plan : NULL;
    if (plan && (!plan->tokenizer || (needs_chat && !plan->chat)))
        lehr_fail(plan->context, LEHR_ERROR_ARGUMENT, "the run was not trained on %s; use %s",
                  plan->tokenizer ? "conversations" : "text", plan->tokenizer ? "lehr_predict_text" : "lehr_predict");
    return plan ? lehr_tensor_create(plan->context, LEHR_I64, LEHR_INTS(0)) : NULL;
}

/* It destroys the prompt. */
static const char *answer_prompt(const lehr_run_plan *plan, lehr_tensor *tokens,
                                 const lehr_generation_options *options) {
    const int64_t first = lehr_tensor_count(tokens);
    const char *text = NULL;
    if (lehr_answer(plan, &tokens, 1, options ? *options : (lehr_generation_options){0}))
        text = lehr_decode(plan->tokenizer, (const int64_t *)lehr_tensor_for_reading(tokens) + first,
                           lehr_tensor_count(tokens) - first, NULL);
    lehr_tensor_destroy(tokens);
    return text;
}

const char *lehr_predict_text(lehr_predictor *predictor, const char *text, const lehr_generation_options *options) {
    lehr_tensor *tokens = new_prompt(predictor, false);
    if (!tokens)
        return NULL;
    lehr_encode_question(&predictor->plan, NULL, text ? text : "", tokens);
    return answer_prompt(&predictor->plan, tokens, options);
}

const char *lehr_predict_chat(lehr_predictor *predictor, const lehr_message *messages, int count,
                              const lehr_generation_options *options) {
    lehr_tensor *tokens = new_prompt(predictor, true);
    if (!tokens)
        return NULL;
    lehr_check(predictor->plan.context, lehr_encode_chat(predictor->plan.chat, messages, count, tokens));
    return answer_prompt(&predictor->plan, tokens, options);
}

/* Files. */

typedef struct {
    const lehr_run_plan *plan;
    const char *path, *system, *field;
    lehr_generation_options options;
    lehr_new_file *output; /* NULL for standard output */
    int64_t total;
    lehr_meter meter;

    /* The lines that wait for their answers. */
    json_t *objects[BATCH];
    lehr_tensor *tokens[BATCH];
    int count;
} answering;

static bool encode_conversation(const answering *a, json_t *object, lehr_tensor *tokens) {
    json_t *messages = json_object_get(object, "messages");
    const char *first_role = json_string_value(json_object_get(json_array_get(messages, 0), "role"));
    if (!a->system || !first_role || strcmp(first_role, "system") == 0)
        return lehr_encode_prompt(a->plan->chat, object, tokens);
    json_t *longer = json_pack("{s:[{s:s, s:s}], s:O?}", "messages", "role", "system", "content", a->system, "tools",
                               json_object_get(object, "tools"));
    const bool ok = json_array_extend(json_object_get(longer, "messages"), messages) == 0
                        ? lehr_encode_prompt(a->plan->chat, longer, tokens)
                        : lehr_error_no_memory(&a->plan->context->error, strlen(a->system));
    json_decref(longer);
    return ok;
}

static bool encode_document(const answering *a, const json_t *object, lehr_tensor *tokens) {
    const json_t *text = json_object_get(object, a->field);
    text = json_is_string(text) ? text : json_object_get(object, "prompt");
    return json_is_string(text)
               ? encode_text(a->plan, (lehr_span){json_string_value(text), json_string_length(text)}, tokens)
               : lehr_fail(a->plan->context, LEHR_ERROR_FILE, "there is no string \"%s\" or \"prompt\"; add one",
                           a->field);
}

static bool encode_line(const answering *a, json_t *object, int64_t line, lehr_tensor *tokens) {
    return (a->plan->chat ? encode_conversation(a, object, tokens) : encode_document(a, object, tokens)) ||
           lehr_locate_error_at_line(a->plan->context, a->path, line);
}

static bool check_line(void *user, json_t *object, int64_t line) {
    answering *a = user;
    a->total++;
    return encode_line(a, object, line, a->tokens[0]);
}

/* Write errors are found later: by the caller for standard output, and by the commit for a file. */
static int put(const char *bytes, size_t size, void *output) {
    if (output)
        lehr_new_file_write(output, bytes, size);
    else
        (void)fwrite(bytes, 1, size, stdout);
    return 0;
}

static bool answer_batch(answering *a) {
    int64_t prompt_lengths[BATCH] = {0};
    for (int i = 0; i < a->count; i++)
        prompt_lengths[i] = lehr_tensor_count(a->tokens[i]);
    bool ok = lehr_answer(a->plan, a->tokens, a->count, a->options);
    for (int i = 0; i < a->count; i++) {
        if (ok && (json_object_set_new(a->objects[i], "prediction",
                                       lehr_json_of_tokens(a->plan, a->tokens[i], prompt_lengths[i])) != 0 ||
                   json_dump_callback(a->objects[i], put, a->output, 0) != 0 || put("\n", 1, a->output) != 0))
            ok = lehr_error_no_memory(&a->plan->context->error, lehr_tensor_bytes(a->tokens[i]));
        json_decref(a->objects[i]);
    }
    lehr_meter_advance(&a->meter, a->count);
    a->options.seed += (uint64_t)a->count;
    a->count = 0;
    return ok;
}

static bool answer_line(void *user, json_t *object, int64_t line) {
    answering *a = user;
    if (!encode_line(a, object, line, a->tokens[a->count]))
        return false;
    a->objects[a->count++] = json_incref(object);
    return a->count < BATCH || answer_batch(a);
}

/* After a failure the last batch only releases its lines. */
static bool answer_lines(answering *a) {
    a->meter = lehr_meter_start(a->total, "lines", !a->output);
    lehr_read_jsonl(a->plan->context, a->path, 0, answer_line, a);
    const bool ok = answer_batch(a);
    lehr_meter_finish(&a->meter);
    return ok;
}

static void answer_into(answering *a, const char *output) {
    lehr_error *error = &a->plan->context->error;
    lehr_new_file file;
    if (!lehr_new_file_open(&file, output, error))
        return;
    a->output = &file;
    if (answer_lines(a))
        lehr_new_file_commit(&file, error);
    else
        lehr_new_file_discard(&file);
    a->output = NULL;
}

bool lehr_answer_file(const lehr_run_plan *plan, const char *path, const char *output, const char *system,
                      lehr_generation_options options) {
    lehr_context *context = plan->context;
    lehr_setting *data = lehr_get_section(plan->recipe, "data");
    answering a = {plan, path, system, data ? lehr_get_text(data, "field", "text") : "", .options = options};
    for (int i = 0; i < BATCH; i++)
        a.tokens[i] = lehr_tensor_create(context, LEHR_I64, LEHR_INTS(0));
    if (!lehr_failed(context) && can_take(plan, system) && lehr_read_jsonl(context, path, 0, check_line, &a)) {
        if (a.total == 0)
            lehr_fail(context, LEHR_ERROR_FILE, "%s has no lines; write one object {...} on each", path);
        else if (output)
            answer_into(&a, output);
        else
            answer_lines(&a);
    }
    for (int i = 0; i < BATCH; i++)
        lehr_tensor_destroy(a.tokens[i]);
    return !lehr_failed(context);
}
