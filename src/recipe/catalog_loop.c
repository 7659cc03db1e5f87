/* The keys of a recipe that shape the training loop. */
#include <ctype.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#include "base/machine.h"
#include "recipe/catalog.h"
#include "runtime/context.h"

static lehr_time get_max_duration(lehr_setting *root) {
    const lehr_time time = lehr_get_period(root, "max_duration");
    if (time.unit == LEHR_DURATION)
        lehr_refuse_setting(lehr_find_setting(root, "max_duration"),
                            "max_duration is a share of itself; use a time such as 2ep or 500ba");
    return time;
}

static int64_t get_microbatch_size(lehr_setting *root) {
    const lehr_setting *setting = lehr_find_setting(root, "microbatch_size");
    if (!setting || !setting->text || !isalpha((unsigned char)*setting->text))
        return lehr_get_integer(root, "microbatch_size", 0, 1, INT32_MAX);
    if (strcasecmp(lehr_get_text(root, "microbatch_size", ""), "auto") != 0)
        lehr_refuse_setting(setting, "microbatch_size is \"%.200s\"; use a whole number, or auto", setting->text);
    return LEHR_AUTO_MICROBATCH;
}

/* As in Lightning, 1 is one batch and 1.0 is all of them. */
static double get_limit(lehr_setting *root, const char *key) {
    const double limit = lehr_get_number(root, key, 0, 1e-9, INFINITY);
    const lehr_setting *setting = lehr_find_setting(root, key);
    if (setting && limit > 1 && limit != floor(limit))
        lehr_refuse_setting(setting, "%s is %g; use a count of 1 or more, or a share such as 0.1", key, limit);
    return setting && limit == 1 && strchr(setting->text, '.') ? 0 : limit;
}

static void early_stopping(lehr_run_plan *plan, lehr_setting *section) {
    static const char *const modes[] = {"auto", "min", "max"};
    if (!lehr_is_switched_on(section))
        return;
    lehr_early_stopping_options options = {.monitor = lehr_get_text(section, "monitor", "loss/eval")};
    const char *const *mode = lehr_get_choice(section, "mode", LEHR_CHOICES(modes));
    const bool rises = lehr_watch_metric(plan, options.monitor);
    options.maximize = mode == &modes[2] || (mode == &modes[0] && rises);
    options.patience = lehr_get_integer(section, "patience", 3, 1, INT32_MAX);
    options.min_delta = lehr_get_number(section, "min_delta", 0, 0, INFINITY);
    if (lehr_no_other_keys(section))
        lehr_add_callback(plan, lehr_early_stopping(plan->context, &options));
}

static void model_summary(lehr_run_plan *plan, lehr_setting *section) {
    if (!lehr_is_switched_on(section))
        return;
    const int depth = (int)lehr_get_integer(section, "depth", 1, 1, INT32_MAX);
    if (lehr_no_other_keys(section))
        lehr_add_callback(plan, lehr_model_summary(plan->context, depth));
}

static void scheduler(lehr_run_plan *plan, lehr_setting *section) {
    if (!lehr_is_null(section))
        lehr_build_schedule(plan, section);
}

static const lehr_kind sections[] = {
    {"scheduler", scheduler}, {"early_stopping", early_stopping}, {"model_summary", model_summary}};

/* One rank gains nothing from sharding, but with rank_invariant it must run the same kernels as several would. */
static void read_sharding(const lehr_run_plan *plan, lehr_setting *root) {
    lehr_context *context = plan->context;
    const bool is_wanted = lehr_get_flag(root, "shard_parameters", false);
    const bool trains_alike = plan->exchange.rank_invariant && plan->request.purpose == LEHR_TO_TRAIN;
    context->shards_parameters = is_wanted && (lehr_rank_count(context) > 1 || trains_alike);
    if (plan->request.purpose != LEHR_TO_EXPLAIN)
        context->room_for_parameters = lehr_machine_bytes() / fmax(context->local_rank_count, 1);
}

void lehr_read_loop_keys(lehr_run_plan *plan, lehr_setting *root) {
    lehr_trainer_options *options = &plan->options;
    options->batch_size = lehr_get_integer(root, "batch_size", 0, 1, INT32_MAX);
    options->microbatch_size = get_microbatch_size(root);
    lehr_set_memory_budget(plan->context, lehr_get_bytes(root, "memory_budget"));
    options->sync_batchnorm = lehr_get_flag(root, "sync_batchnorm", false);
    plan->exchange.bucket_cap_mb = lehr_get_number(root, "bucket_cap_mb", 0, 1e-6, INFINITY);
    plan->exchange.rank_invariant = lehr_get_flag(root, "rank_invariant", false) && !plan->skips_data;
    read_sharding(plan, root);
    options->max_duration = get_max_duration(root);
    const lehr_time interval = lehr_get_time(root, "eval_interval", (lehr_time){1, LEHR_EPOCHS});
    options->eval_interval = interval.amount > 0 ? interval : (lehr_time){1, LEHR_DURATION};
    options->limit_train_batches = get_limit(root, "limit_train_batches");
    options->limit_eval_batches = get_limit(root, "limit_eval_batches");
    options->sanity_batches = lehr_get_integer(root, "sanity_batches", 0, 0, INT32_MAX);
    options->drop_last = lehr_get_flag(root, "drop_last", false);
    for (int i = 0; i < LEHR_LENGTH(sections); i++)
        lehr_ask_for_key(root, sections[i].name);
}

void lehr_build_loop(lehr_run_plan *plan, lehr_setting *root) {
    for (int i = 0; i < LEHR_LENGTH(sections); i++) {
        lehr_setting *section = lehr_find_setting(root, sections[i].name);
        if (section)
            sections[i].build(plan, section);
    }
}
