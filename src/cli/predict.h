/* The parts of lehr predict. Each prints its result; main checks standard output at the end. */
#ifndef LEHR_CLI_PREDICT_H
#define LEHR_CLI_PREDICT_H

#include "data/formats/json_file.h"
#include "recipe/catalog.h"

/* Each is 0 unless it was given. */
typedef struct {
    int top, tokens;
    double temperature, top_p;
    const char *system, *output;
    bool json;
} lehr_prediction_options;

/* Takes the object, which is NULL if memory was short. */
void lehr_print_prediction(lehr_context *context, json_t *object);

bool lehr_continue_text(const lehr_run_plan *plan, const lehr_prediction_options *options, const char *prompt);

#endif
