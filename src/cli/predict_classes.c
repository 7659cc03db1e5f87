/* The likeliest classes of an image. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/integers.h"
#include "base/printable.h"
#include "base/text.h"
#include "cli/predict.h"
#include "runtime/context.h"

static const char *name_of(const lehr_run_plan *plan, lehr_arena *arena, int64_t number) {
    return number < plan->class_names.count ? lehr_printable(arena, plan->class_names.at[number])
                                            : lehr_format(arena, "%" PRId64, number);
}

static void print_json(const lehr_run_plan *plan, lehr_arena *arena, const char *path, const lehr_candidate *ranked,
                       int64_t count) {
    json_t *classes = json_array();
    for (const lehr_candidate *each = ranked; each < ranked + count; each++)
        classes =
            lehr_json_appended(classes, json_pack("{s:I, s:s, s:f}", "class", (json_int_t)each->number, "name",
                                                  name_of(plan, arena, each->number), "probability", each->score));
    lehr_print_prediction(plan->context, json_pack("{s:s, s:o}", "file", path, "classes", classes));
}

static void print_line(const lehr_run_plan *plan, lehr_arena *arena, const char *path, const lehr_candidate *ranked,
                       int64_t count) {
    printf("%s:", path);
    for (int64_t i = 0; i < count; i++)
        printf("%s %s (%.1f%%)", i ? "," : "", name_of(plan, arena, ranked[i].number), 100 * ranked[i].score);
    putchar('\n');
}

/* A model that was trained with bce_with_logits judges each class on its own. */
static void to_probabilities(const lehr_run_plan *plan, lehr_candidate *ranked, int64_t count) {
    if (plan->options.loss != lehr_score_bce_with_logits)
        lehr_to_probabilities(ranked, count, 1);
    else
        for (int64_t i = 0; i < count; i++)
            ranked[i].score = 1 / (1 + exp(-ranked[i].score));
}

bool lehr_classify(const lehr_run_plan *plan, const lehr_prediction_options *options, const char *path) {
    lehr_context *context = plan->context;
    if (plan->options.loss == lehr_score_mse || plan->options.loss == lehr_score_l1)
        return lehr_fail(context, LEHR_ERROR_ARGUMENT,
                         "the model was trained to give numbers, and not classes; use it from C or PyTorch");
    lehr_tensor *image = lehr_read_image(context, path, &plan->images);
    if (!image)
        return false;
    lehr_arena arena = {.error = &context->error};
    lehr_graph *g = lehr_begin(context);
    int64_t count;
    lehr_candidate *ranked =
        lehr_rank_logits(g, lehr_call(g, plan->options.model, lehr_input(g, image)), &arena, &count);
    if (ranked) {
        to_probabilities(plan, ranked, count);
        count = lehr_min(count, lehr_max(options->top, 1));
        (options->json ? print_json : print_line)(plan, &arena, lehr_printable(&arena, path), ranked, count);
    }
    lehr_tensor_destroy(image);
    lehr_arena_release(&arena);
    return ranked != NULL;
}
