/* The keys of a recipe that shape the training loop. */
#include <math.h>
#include <string.h>

#include "cli/catalog.h"

static lehr_time get_max_duration(lehr_setting *root) {
    const lehr_time time = lehr_get_time(root, "max_duration", (lehr_time){1, LEHR_EPOCHS});
    if (time.amount == 0 || time.unit == LEHR_DURATION)
        lehr_refuse_setting(lehr_find_setting(root, "max_duration"),
                            "max_duration is %s; use a time such as 2ep or 500ba",
                            time.amount == 0 ? "0" : "a share of itself");
    return time;
}

/* As in Lightning, 1 is one batch and 1.0 is all of them. */
static double get_limit(lehr_setting *root, const char *key) {
    const double limit = lehr_get_number(root, key, 0, 0, INFINITY);
    const lehr_setting *setting = lehr_find_setting(root, key);
    if (setting && (limit == 0 || (limit > 1 && limit != floor(limit))))
        lehr_refuse_setting(setting, "%s is %g; use a count of 1 or more, or a share such as 0.1", key, limit);
    return setting && limit == 1 && strchr(setting->text, '.') ? 0 : limit;
}

void lehr_read_loop_keys(lehr_run_plan *plan, lehr_setting *root) {
    lehr_trainer_options *options = &plan->options;
    options->batch_size = lehr_get_integer(root, "batch_size", 0, 1, INT32_MAX);
    options->max_duration = get_max_duration(root);
    const lehr_time interval = lehr_get_time(root, "eval_interval", (lehr_time){1, LEHR_EPOCHS});
    options->eval_interval = interval.amount > 0 ? interval : (lehr_time){1, LEHR_DURATION};
    options->limit_train_batches = get_limit(root, "limit_train_batches");
    options->limit_eval_batches = get_limit(root, "limit_eval_batches");
    options->sanity_batches = lehr_get_integer(root, "sanity_batches", 0, 0, INT32_MAX);
    options->drop_last = lehr_get_flag(root, "drop_last", false);
}
