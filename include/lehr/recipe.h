/* A model of your own in a recipe. For "model: my_model.c", the lehr command compiles that file and calls the
 * lehr_make_model that it defines. examples/models/ has one. */
#ifndef LEHR_RECIPE_H
#define LEHR_RECIPE_H

#include "train.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct lehr_model_recipe lehr_model_recipe;

struct lehr_model_recipe {
    /* These read a key of the recipe's model section. A key that is never read is an error. */
    int64_t (*integer)(lehr_model_recipe *recipe, const char *key, int64_t fallback);
    double (*number)(lehr_model_recipe *recipe, const char *key, double fallback);
    bool (*flag)(lehr_model_recipe *recipe, const char *key, bool fallback);
    const char *(*text)(lehr_model_recipe *recipe, const char *key, const char *fallback);

    /* The model may set these. `classes` starts as the count of an image folder's or a table's classes, and otherwise
     * as 0. */
    int64_t classes;   /* how many classes the model predicts, so that the data's labels can be checked */
    int64_t positions; /* the longest sequence that it takes; 0 for any */
    bool per_token;    /* as in lehr_trainer_options: it is a language model */
    lehr_scorer *loss; /* unless the recipe names one; default lehr_score_cross_entropy */
    /* The name of a safetensors file next to the model's source file. A new run starts from those weights. */
    const char *weights;
    bool class_targets;         /* the loss takes the labels of arrays and CSV files as i64 of [N], instead of f32 */
    const lehr_metric *metrics; /* extra metrics for evaluation; the list must outlive the call */
    int metric_count;

    /* With data.name table, the model must map [N, inputs] to [N, outputs]. Otherwise both are 0. */
    int64_t inputs, outputs;
};

/* Your file defines this. `recipe` is valid during the call. To fail, call lehr_fail and return NULL. */
lehr_module *lehr_make_model(lehr_context *context, lehr_model_recipe *recipe);

#ifdef __cplusplus
}
#endif
#endif
