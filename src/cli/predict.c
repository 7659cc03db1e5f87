/* lehr predict. */
#include "cli/predict.h"

#include <stdio.h>
#include <string.h>

#include "cli/commands.h"
#include "data/datasets/array_inputs.h"
#include "recipe/predictor.h"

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
    return length > 0 && word[length] == '=' && !lehr_is_file(word) && !lehr_is_folder(word);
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
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "lehr predict needs files or a text, after -- if it looks like KEY=VALUE; see lehr predict --help");
    const char *const *inputs = (const char *const *)words + overrides;
    const lehr_run_options settings = {arguments->weights, (const char *const *)words, overrides};
    lehr_predictor *predictor = lehr_open_run(context, arguments->operands[0], &settings);
    if (!predictor)
        return lehr_take_status(context);
    if (!predictor->plan.tokenizer || (lehr_is_named_as_array(*inputs) && lehr_is_file(*inputs))) {
        const lehr_output_options options = {arguments->output, arguments->top, arguments->json,
                                             .shows_progress = true};
        return lehr_write_predictions(predictor, inputs, count - overrides, &options);
    }
    const lehr_prediction_options options = {arguments->top,   arguments->tokens, arguments->temperature,
                                             arguments->top_p, arguments->system, arguments->output,
                                             arguments->json};
    for (int i = 0; i < count - overrides && !lehr_failed(context); i++)
        lehr_continue_text(&predictor->plan, &options, inputs[i]);
    return lehr_take_status(context);
}
