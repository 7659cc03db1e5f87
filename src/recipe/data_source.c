#include "recipe/data_source.h"

#include <float.h>
#include <math.h>
#include <strings.h>

#include "recipe/fixed_settings.h"
#include "runtime/context.h"

enum { MAX_WORKERS = 256, OWN_WORKERS = -1 };

lehr_data_source lehr_get_common_keys(lehr_run_plan *plan, lehr_setting *section, bool shuffle) {
    plan->options.shuffle = lehr_get_flag(section, "shuffle", shuffle);
    return (lehr_data_source){plan, section,
                              .workers = (int)lehr_get_integer(section, "workers", OWN_WORKERS, 0, MAX_WORKERS)};
}

lehr_data_source lehr_get_file_keys(lehr_run_plan *plan, lehr_setting *section, bool shuffle) {
    lehr_data_source s = lehr_get_common_keys(plan, section, shuffle);
    s.path = lehr_get_path(section, "path", NULL);
    s.eval_path = lehr_get_path(section, "eval_path", NULL);
    s.eval_fraction = lehr_get_number(section, "eval_fraction", 0.1, 0, 0.9);
    return s;
}

bool lehr_has_its_keys(const lehr_data_source *s, const char *example_path) {
    lehr_no_other_keys(s->section);
    lehr_require_key(s->section, "path", example_path);
    return !lehr_failed(s->plan->context);
}

void lehr_skip_training_data(lehr_data_source *s) {
    if (s->plan->request.purpose == LEHR_TO_EVALUATE && s->plan->record.knows_data && s->eval_path)
        s->path = s->eval_path;
}

/* A GPU's batches are uploaded ahead. */
static void set_workers(const lehr_data_source *s, lehr_dataset *data) {
    if (data && s->workers != OWN_WORKERS)
        data->workers = s->workers;
    else if (data && data->workers == 0 && s->plan->context->device->ops->memory)
        data->workers = 1;
}

/* A reader may have rejected a class or a column that the stored run does not have, so suggest a new run. */
static void offer_new_run(const lehr_run_plan *plan) {
    const lehr_error refusal = plan->context->error;
    if (plan->request.purpose != LEHR_TO_TRAIN || !lehr_recorded_dataset(plan))
        return;
    (void)lehr_take_status(plan->context);
    lehr_fail(plan->context, refusal.status, "%s; for other data, %s", refusal.message, lehr_new_run_advice(plan));
}

void lehr_use_data(const lehr_data_source *s, lehr_dataset *train, lehr_dataset *eval, lehr_hold_out how) {
    if (!train || lehr_failed(s->plan->context)) {
        offer_new_run(s->plan);
        return;
    }
    lehr_divide_data(s->plan, &train, &eval, s->eval_fraction, how);
    set_workers(s, train);
    set_workers(s, eval);
    s->plan->options.train_data = train;
    s->plan->options.eval_data = eval;
}

bool lehr_has_class_targets(const lehr_run_plan *plan) {
    return plan->options.loss == lehr_score_cross_entropy || (plan->has_own_loss && plan->own_loss_takes_classes);
}

bool lehr_is_of_kind(lehr_setting *section, const char *name) {
    const char *kind = section ? lehr_kind_name(section) : NULL;
    return kind && strcasecmp(kind, name) == 0;
}

lehr_ints lehr_get_sample_shape(lehr_setting *section, const char *key) {
    const lehr_ints shape = lehr_get_integers(section, key, 1, INT32_MAX);
    if (shape.count >= LEHR_MAX_RANK)
        lehr_refuse_setting(lehr_find_setting(section, key), "data.%s has %d axes; use at most %d", key, shape.count,
                            LEHR_MAX_RANK - 1);
    return shape;
}

lehr_normalization lehr_get_normalization(lehr_setting *section) {
    const lehr_number_list mean = lehr_get_number_list(section, "mean", -FLT_MAX, FLT_MAX);
    const lehr_number_list std = lehr_get_number_list(section, "std", 1e-30, INFINITY);
    if (mean.count != std.count)
        lehr_refuse_setting(lehr_find_setting(section, std.count ? "std" : "mean"),
                            "data.mean and data.std have %d and %d numbers; give both one for each channel, or one",
                            mean.count, std.count);
    return (lehr_normalization){mean.count, mean.at, std.at};
}
