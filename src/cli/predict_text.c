/* A text's continuation. The model reads the whole window again for each token, in one program for all lengths. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/integers.h"
#include "base/printable.h"
#include "cli/predict.h"
#include "data/support.h"
#include "runtime/context.h"

enum { DEFAULT_TOKENS = 64 };

typedef struct {
    const lehr_run_plan *plan;
    const lehr_prediction_options *options;
    lehr_arena scratch;
    lehr_random random;
    lehr_tensor *tokens, *window;
    lehr_graph *graph;
    unsigned char last_byte; /* that was shown */
} writer;

/* A model that has seen nothing but the run's samples knows no longer text. */
static int64_t longest_window(const lehr_run_plan *plan) {
    const int64_t positions = plan->positions > 0 ? plan->positions : INT64_MAX;
    lehr_setting *data = lehr_get_section(plan->recipe, "data");
    return plan->pretrained || !data ? positions
                                     : lehr_min(positions, lehr_get_integer(data, "max_length", 256, 1, INT32_MAX));
}

static lehr_value record_last_logits(writer *w, int64_t longest) {
    lehr_context *context = w->plan->context;
    const int64_t count = lehr_tensor_count(w->tokens), length = lehr_min(count, longest);
    if (lehr_check(context, lehr_tensor_resize(w->window, LEHR_INTS(1, length))))
        memcpy(lehr_tensor_data(w->window), (const int64_t *)lehr_tensor_data(w->tokens) + count - length,
               lehr_tensor_bytes(w->window));
    lehr_mark_dynamic(w->window, 1, LEHR_LENGTH_AXIS);
    lehr_graph *g = w->graph = lehr_begin(context);
    const lehr_value logits = lehr_call(g, w->plan->options.model, lehr_input(g, w->window));
    const lehr_size last = lehr_size_sub(g, lehr_size_of(g, logits, 1), lehr_fixed(1));
    return lehr_flatten(g, lehr_narrow(g, logits, 1, last, lehr_fixed(1)), 0, 1);
}

static int64_t draw(writer *w, lehr_candidate *ranked, int64_t count) {
    lehr_to_probabilities(ranked, count, w->options->temperature);
    double left = lehr_random_uniform(&w->random);
    int64_t i = 0;
    while (i + 1 < count && (left -= ranked[i].score) >= 0)
        i++;
    return ranked[i].number;
}

/* -1 on failure. The model may have more rows than the tokenizer has tokens. */
static int64_t next_token(writer *w, int64_t longest) {
    lehr_arena_reset(&w->scratch);
    const lehr_value logits = record_last_logits(w, longest);
    int64_t count, kept = 0;
    lehr_candidate *ranked = lehr_rank_logits(w->graph, logits, &w->scratch, &count);
    if (!ranked)
        return -1;
    const int64_t most = w->options->top > 0 ? w->options->top : count;
    for (int64_t i = 0; i < count && kept < most; i++)
        if (ranked[i].number < lehr_vocab_size(w->plan->tokenizer))
            ranked[kept++] = ranked[i];
    return w->options->temperature > 0 ? draw(w, ranked, kept) : ranked[0].number;
}

/* The byte tokenizer's end, a line feed, is no reason to stop. */
static bool ends_text(const lehr_run_plan *plan, int64_t token) {
    for (int i = 0; i < plan->config.end_tokens.count; i++)
        if (token == plan->config.end_tokens.at[i])
            return true;
    return lehr_vocab_size(plan->tokenizer) > UINT8_MAX + 1 && token == lehr_end_token(plan->tokenizer);
}

static bool is_plain(char c) { return !iscntrl((unsigned char)c) || c == '\n' || c == '\t'; }

/* A model's bytes must not steer a terminal. The controls from U+0080 on have two bytes, which may come in two tokens,
 * so it is their second that changes, and makes them an inverted question mark. */
static void show(writer *w, const char *bytes, size_t size) {
    const bool is_terminal = isatty(STDOUT_FILENO);
    for (size_t i = 0; i < size; w->last_byte = (unsigned char)bytes[i++]) {
        const unsigned char byte = (unsigned char)bytes[i];
        const bool ends_control = w->last_byte == 0xC2 && byte >= 0x80 && byte < 0xA0;
        putchar(!is_terminal ? byte : ends_control ? 0xBF : is_plain(bytes[i]) ? byte : '?');
    }
    (void)fflush(stdout);
}

/* With '?' for what JSON's UTF-8 cannot hold. */
static const char *as_utf8(lehr_arena *arena, const char *bytes, size_t size) {
    char *text = LEHR_NEW(arena, char, size + 1);
    if (!text)
        return "";
    for (size_t i = 0; i < size; i++)
        text[i] = (char)(iscntrl((unsigned char)bytes[i]) ? '?' : bytes[i]);
    const char *repaired = lehr_printable(arena, text);
    memcpy(text, repaired, strlen(repaired) + 1);
    for (size_t i = 0; i < size; i++)
        if (bytes[i] && iscntrl((unsigned char)bytes[i]))
            text[i] = bytes[i];
    return text;
}

static void print_json(writer *w, const char *prompt, int64_t prompt_tokens) {
    const int64_t *tokens = (const int64_t *)lehr_tensor_data(w->tokens) + prompt_tokens,
                  count = lehr_tensor_count(w->tokens) - prompt_tokens;
    json_t *list = json_array();
    for (int64_t i = 0; i < count; i++)
        list = lehr_json_appended(list, json_integer(tokens[i]));
    size_t size = 0;
    const char *text = lehr_decode(w->plan->tokenizer, tokens, count, &size);
    lehr_print_prediction(w->plan->context,
                          json_pack("{s:s, s:s, s:o}", "prompt", as_utf8(&w->scratch, prompt, strlen(prompt)), "text",
                                    as_utf8(&w->scratch, text, size), "tokens", list));
}

static bool append_token(writer *w, int64_t token) {
    const int64_t count = lehr_tensor_count(w->tokens);
    if (!lehr_check(w->plan->context, lehr_tensor_resize(w->tokens, LEHR_INTS(count + 1))))
        return false;
    lehr_tensor_set(w->tokens, count, (double)token);
    return true;
}

static void write_on(writer *w, const char *prompt) {
    const int64_t longest = longest_window(w->plan), prompt_tokens = lehr_tensor_count(w->tokens);
    const int wanted = w->options->tokens > 0 ? w->options->tokens : DEFAULT_TOKENS;
    const bool streams = !w->options->json;
    int64_t token = next_token(w, longest);
    if (token < 0)
        return;
    if (streams)
        show(w, prompt, strlen(prompt));
    for (int made = 1; token >= 0 && !ends_text(w->plan, token) && append_token(w, token); made++) {
        size_t size = 0;
        const char *bytes = streams ? lehr_decode(w->plan->tokenizer, &token, 1, &size) : NULL;
        if (bytes)
            show(w, bytes, size);
        token = made < wanted ? next_token(w, longest) : -1;
    }
    if (streams)
        putchar('\n');
    else if (!lehr_failed(w->plan->context))
        print_json(w, prompt, prompt_tokens);
}

bool lehr_continue_text(const lehr_run_plan *plan, const lehr_prediction_options *options, const char *prompt) {
    lehr_context *context = plan->context;
    writer w = {plan, options, .scratch = {.error = &context->error}, .random = {.seed = context->seed}};
    w.tokens = lehr_tensor_create(context, LEHR_I64, LEHR_INTS(0));
    w.window = lehr_tensor_create(context, LEHR_I64, LEHR_INTS(1, 0));
    if (lehr_check(context, lehr_encode(plan->tokenizer, prompt, strlen(prompt), w.tokens)) &&
        lehr_tensor_count(w.tokens) == 0)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "the text is empty; give the model some words to go on from");
    if (!lehr_failed(context))
        write_on(&w, prompt);
    lehr_tensor_destroy(w.tokens);
    lehr_tensor_destroy(w.window);
    lehr_arena_release(&w.scratch);
    return !lehr_failed(context);
}
