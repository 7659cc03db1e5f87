/* lehr predict. */
#include "cli/predict.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands.h"
#include "data/support.h"
#include "recipe/trained.h"

static int highest_first(const void *left, const void *right) {
    const lehr_candidate *a = left, *b = right;
    return a->score != b->score ? (a->score < b->score) - (a->score > b->score)
                                : (a->number > b->number) - (a->number < b->number);
}

lehr_candidate *lehr_rank_logits(lehr_graph *g, lehr_value logits, lehr_arena *arena, int64_t *count) {
    lehr_context *context = lehr_graph_context(g);
    lehr_tensor *row = lehr_tensor_create(context, LEHR_F32, LEHR_SCALAR);
    lehr_output(g, row, logits);
    const bool has_run = lehr_check(context, lehr_run(g));
    *count = has_run ? lehr_tensor_count(row) : 0;
    if (has_run && (lehr_tensor_shape(row).count != 2 || *count == 0))
        lehr_fail(context, LEHR_ERROR_SHAPE, "the model gives %s for one input, and not a row of logits; use it from C",
                  lehr_ints_text(arena, lehr_tensor_shape(row)));
    lehr_candidate *ranked = LEHR_NEW(arena, lehr_candidate, *count);
    for (int64_t i = 0; ranked && i < *count; i++) {
        ranked[i] = (lehr_candidate){i, lehr_tensor_get(row, i)};
        if (!(ranked[i].score < INFINITY))
            lehr_fail(context, LEHR_ERROR_VALUE, "the model gives the logit %g; check its weights", ranked[i].score);
    }
    lehr_tensor_destroy(row);
    if (!ranked || lehr_failed(context))
        return NULL;
    qsort(ranked, (size_t)*count, sizeof *ranked, highest_first);
    return ranked;
}

void lehr_to_probabilities(lehr_candidate *ranked, int64_t count, double temperature) {
    const double highest = ranked[0].score;
    double total = 0;
    for (int64_t i = 0; i < count; i++)
        total += ranked[i].score = exp((ranked[i].score - highest) / temperature);
    for (int64_t i = 0; i < count; i++)
        ranked[i].score /= total;
}

void lehr_print_prediction(lehr_context *context, json_t *object) {
    enum { SHOWN_DIGITS = 6 };
    if (json_dumpf(object, stdout, JSON_REAL_PRECISION(SHOWN_DIGITS)) == 0)
        putchar('\n');
    else if (!ferror(stdout))
        lehr_fail(context, LEHR_ERROR_MEMORY, "out of memory for the prediction's JSON; free some memory");
    json_decref(object);
}

static bool is_override(const char *word) {
    const size_t length = strspn(word, "abcdefghijklmnopqrstuvwxyz0123456789_.");
    return length > 0 && word[length] == '=' && !lehr_is_file(word);
}

static bool can_predict(const lehr_run_plan *plan, const char *run) {
    return plan->tokenizer || (plan->images.channels > 0 && !plan->options.per_token) ||
           lehr_fail(plan->context, LEHR_ERROR_ARGUMENT,
                     "lehr predict takes images and text, and %s has other data; use lehr eval, or load the weights in "
                     "C or PyTorch",
                     run);
}

/* Moves the overrides before the inputs, each in their order, and counts them. */
static int gather_overrides(char **words, int count) {
    int overrides = 0;
    for (int i = 0; i < count; i++) {
        char *word = words[i];
        if (!is_override(word))
            continue;
        memmove(words + overrides + 1, words + overrides, (size_t)(i - overrides) * sizeof *words);
        words[overrides++] = word;
    }
    return overrides;
}

lehr_status lehr_predict_command(lehr_context *context, const lehr_command_line *arguments) {
    char **words = arguments->operands + 1;
    const int count = arguments->operand_count - 1,
              overrides = gather_overrides(words, count - arguments->literal_count);
    if (overrides == count)
        lehr_fail(
            context, LEHR_ERROR_ARGUMENT,
            "lehr predict needs image files or a text, after -- if it looks like KEY=VALUE; see lehr predict --help");
    const lehr_request request = {LEHR_TO_PREDICT, arguments->operands[0], words, overrides, arguments->weights};
    const lehr_prediction_options options = {arguments->top,   arguments->tokens, arguments->temperature,
                                             arguments->top_p, arguments->system, arguments->output,
                                             arguments->json};
    lehr_run_plan plan;
    if (lehr_failed(context) || !lehr_load_trained(&plan, context, &request) || !can_predict(&plan, request.run))
        return lehr_take_status(context);
    lehr_set_training(plan.options.model, false);
    for (int i = overrides; i < count && !lehr_failed(context); i++)
        (plan.tokenizer ? lehr_continue_text : lehr_classify)(&plan, &options, words[i]);
    return lehr_take_status(context);
}
