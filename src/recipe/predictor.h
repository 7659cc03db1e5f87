/* An opened run, and the samples to predict. */
#ifndef LEHR_RECIPE_PREDICTOR_H
#define LEHR_RECIPE_PREDICTOR_H

#include <lehr/predict.h>

#include "data/image/layout.h"
#include "data/table/frame.h"
#include "recipe/catalog.h"

typedef enum { LEHR_CLASS_ANSWERS, LEHR_FLAG_ANSWERS, LEHR_NUMBER_ANSWERS } lehr_answer_kind;

struct lehr_predictor {
    lehr_run_plan plan;
    lehr_answer_kind kind;
    bool is_complex; /* the answers are pairs of a real and an imaginary part */
    int64_t batch_size;

    /* How the run read its data, where that was an array or of the kind csv. */
    lehr_ints row_shape;
    const char *array_name;
    lehr_image_options array_options;

    lehr_tensor *inputs, *tokens, *answers; /* of a batch */
};

/* The samples to predict. They have their own context, so that a call leaves nothing behind in the predictor's. */
typedef struct {
    lehr_predictor *predictor;
    lehr_context *context;
    const lehr_dataset *data; /* its targets mean nothing, and its `prepare` is not used */
    lehr_normalization normalization;
    int64_t batch_size;
    const lehr_frame *frame; /* NULL unless they are a table's rows */
    lehr_paths files;        /* none unless they are images */
} lehr_queries;

/* Close them even after a failure. Closing moves their error to the predictor's context, and returns true if there is
 * none. */
bool lehr_open_queries(lehr_queries *q, lehr_predictor *predictor);
bool lehr_close_queries(lehr_queries *q);

/* One of these fills them. */
bool lehr_query_files(lehr_queries *q, const char *const *paths, int count);
bool lehr_query_tensor(lehr_queries *q, const lehr_tensor *inputs);
bool lehr_query_row(lehr_queries *q, const char *const *names, const char *const *cells, int count);

/* Takes the answers, of f64, for the samples from `first` on. It reports an error in the queries' context. */
typedef bool lehr_answer_sink(void *user, int64_t first, const lehr_tensor *answers);
bool lehr_answer_queries(lehr_queries *q, lehr_answer_sink *sink, void *user);

#endif
