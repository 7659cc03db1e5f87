/* Printing what a language model says, token by token or as JSON. */
#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/predict.h"
#include "data/support.h"
#include "recipe/answers.h"

typedef struct {
    const lehr_run_plan *plan;
    const char *prompt;      /* that is yet to be shown, so that an early error is the only output */
    unsigned char last_byte; /* that was shown */
} stream;

static bool is_plain(char c) { return !iscntrl((unsigned char)c) || c == '\n' || c == '\t'; }

/* A model's bytes must not steer a terminal. The controls from U+0080 on have two bytes, which may come in two tokens,
 * so it is their second that changes, and makes them an inverted question mark. */
static void show(stream *s, const char *bytes, size_t size) {
    const bool is_terminal = isatty(STDOUT_FILENO);
    for (size_t i = 0; i < size; s->last_byte = (unsigned char)bytes[i++]) {
        const unsigned char byte = (unsigned char)bytes[i];
        const bool ends_control = s->last_byte == 0xC2 && byte >= 0x80 && byte < 0xA0;
        putchar(!is_terminal ? byte : ends_control ? 0xBF : is_plain(bytes[i]) ? byte : '?');
    }
}

static void show_prompt(stream *s) {
    show(s, s->prompt, strlen(s->prompt));
    s->prompt = "";
}

static bool show_token(void *user, int sequence, int64_t token) {
    (void)sequence;
    stream *s = user;
    size_t size = 0;
    const char *bytes = lehr_decode(s->plan->tokenizer, &token, 1, &size);
    show_prompt(s);
    if (bytes)
        show(s, bytes, size);
    return fflush(stdout) == 0;
}

/* A text goes on from its prompt, and an answer stands alone. */
static void stream_answer(const lehr_run_plan *plan, lehr_generation_options options, const char *prompt,
                          lehr_tensor *tokens) {
    stream s = {plan, .prompt = plan->chat ? "" : prompt};
    const int64_t prompt_length = lehr_tensor_count(tokens);
    options.on_token = show_token;
    options.user = &s;
    if (!lehr_answer(plan, &tokens, 1, options) && lehr_tensor_count(tokens) == prompt_length)
        return;
    show_prompt(&s);
    putchar('\n');
}

static void print_json(const lehr_run_plan *plan, lehr_generation_options options, const char *prompt,
                       lehr_tensor *tokens) {
    const int64_t prompt_length = lehr_tensor_count(tokens);
    if (!lehr_answer(plan, &tokens, 1, options))
        return;
    json_t *list = json_array();
    for (int64_t i = prompt_length; i < lehr_tensor_count(tokens); i++)
        list = lehr_json_appended(list, json_integer((json_int_t)lehr_tensor_get(tokens, i)));
    lehr_print_prediction(plan->context, json_pack("{s:o, s:o, s:o}", "prompt",
                                                   lehr_json_of_bytes(plan->context, prompt, strlen(prompt)), "text",
                                                   lehr_json_of_tokens(plan, tokens, prompt_length), "tokens", list));
}

/* A mistyped name is an error, and no prompt. */
static bool names_jsonl(const char *word) {
    return fnmatch("*.@(jsonl|ndjson|json)?(.gz)", word, FNM_EXTMATCH | FNM_CASEFOLD) == 0 &&
           (lehr_is_file(word) || (!strchr(word, ' ') && strcasestr(word, ".jsonl")));
}

bool lehr_continue_text(const lehr_run_plan *plan, const lehr_prediction_options *options, const char *input) {
    lehr_context *context = plan->context;
    const lehr_generation_options generation = {.max_new_tokens = options->tokens,
                                                .temperature = options->temperature,
                                                .top_k = options->top,
                                                .top_p = options->top_p};
    if (names_jsonl(input))
        return lehr_answer_file(plan, input, options->output, options->system, generation);
    if (options->output)
        return lehr_fail(context, LEHR_ERROR_ARGUMENT,
                         "--output is for the answers to a .jsonl file, and \"%.80s\" is a text; redirect it with >",
                         input);
    lehr_tensor *tokens = lehr_tensor_create(context, LEHR_I64, LEHR_INTS(0));
    if (tokens && lehr_encode_question(plan, options->system, input, tokens))
        (options->json ? print_json : stream_answer)(plan, generation, input, tokens);
    lehr_tensor_destroy(tokens);
    return !lehr_failed(context);
}
