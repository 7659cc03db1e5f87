/* Writes predictions, in one of several formats. */
#ifndef LEHR_RECIPE_PREDICTION_OUTPUT_H
#define LEHR_RECIPE_PREDICTION_OUTPUT_H

#include "base/files.h"
#include "recipe/predictor.h"

/* A class and its probability. */
typedef struct {
    int64_t number;
    double probability;
} lehr_ranked_class;

typedef struct {
    lehr_queries queries;
    lehr_output_options options;
    lehr_new_file file; /* without a stream for standard output */
    bool on_terminal;
    lehr_arena scratch; /* reset after each sample */
    int64_t width;      /* the outputs for one sample */

    /* For a CSV. */
    char separator;
    bool has_decimal_comma, is_within_row;
    lehr_csv rows; /* the input table's rows, which the output repeats */
} lehr_writer;

void lehr_put_bytes(lehr_writer *out, const void *bytes, size_t size);
void lehr_put_text(lehr_writer *out, const char *text);
/* The name of a class, or of the target that an output is for; or else its number. */
const char *lehr_output_name(lehr_writer *out, int64_t number);
/* The `count` likeliest, in the scratch arena; NULL on failure. */
const lehr_ranked_class *lehr_rank_classes(lehr_writer *out, const double *probabilities, int64_t count);
/* How many significant digits of the prediction the model's precision supports. */
int lehr_digits_of_answer(const lehr_writer *out, int64_t number, double answer);

/* prediction_csv.c. */
void lehr_put_csv_header(lehr_writer *out);
void lehr_put_csv_row(lehr_writer *out, int64_t sample, const double *answers);

#endif
