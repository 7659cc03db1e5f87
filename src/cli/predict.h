/* The parts of lehr predict. Each prints its result; main checks standard output at the end. */
#ifndef LEHR_CLI_PREDICT_H
#define LEHR_CLI_PREDICT_H

#include "cli/report_json.h"
#include "recipe/catalog.h"

/* Each is 0 unless it was given. */
typedef struct {
    int top, tokens;
    double temperature, top_p;
    const char *system, *output;
    bool json;
} lehr_prediction_options;

/* A class or a token. */
typedef struct {
    int64_t number;
    double score;
} lehr_candidate;

/* Runs the recording for a row of logits, and gives them in the arena, the highest first. NULL on failure. */
lehr_candidate *lehr_rank_logits(lehr_graph *g, lehr_value logits, lehr_arena *arena, int64_t *count);
/* Turns ranked logits, over the temperature, into probabilities. */
void lehr_to_probabilities(lehr_candidate *ranked, int64_t count, double temperature);
/* Takes the object, which is NULL if memory was short. */
void lehr_print_prediction(lehr_context *context, json_t *object);

bool lehr_classify(const lehr_run_plan *plan, const lehr_prediction_options *options, const char *path);
bool lehr_continue_text(const lehr_run_plan *plan, const lehr_prediction_options *options, const char *prompt);

#endif
