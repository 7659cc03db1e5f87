/* lehr eval. */
#include <math.h>
#include <stdio.h>

#include <jansson.h>

#include "cli/commands.h"
#include "recipe/trained.h"

/* main checks standard output at the end. */
static void print_results(const lehr_train_state *state, bool as_json) {
    enum { FLOAT_DIGITS = 9 };
    json_t *object = json_object();
    for (const lehr_result *each = state->results; each < state->results + state->result_count; each++) {
        char name[LEHR_MESSAGE_BYTES];
        (void)snprintf(name, sizeof name, "%s/eval", each->name);
        if (as_json)
            (void)json_object_set_new(object, name, isfinite(each->value) ? json_real(each->value) : json_null());
        else
            printf("%s %.4f\n", name, each->value);
    }
    if (as_json && json_dumpf(object, stdout, JSON_REAL_PRECISION(FLOAT_DIGITS)) == 0)
        putchar('\n');
    json_decref(object);
}

lehr_status lehr_eval_command(lehr_context *context, const lehr_command_line *arguments) {
    const lehr_request request = {LEHR_TO_EVALUATE, arguments->operands[0], arguments->operands + 1,
                                  arguments->operand_count - 1, arguments->weights};
    lehr_run_plan plan;
    lehr_trainer *trainer = lehr_load_trained(&plan, context, &request);
    if (trainer && !plan.options.eval_data)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "%s has no data to evaluate on; set data.eval_path", request.run);
    if (!trainer)
        return lehr_take_status(context);
    const lehr_status status = lehr_evaluate(trainer);
    if (status == LEHR_OK)
        print_results(lehr_trainer_state(trainer), arguments->json);
    return status;
}
