/* Recipes: YAML, KEY=VALUE arguments, every kind of value, and the keys that shape a run. */
#include <math.h>
#include <string.h>

#include "fuzz/harness.h"
#include "pretrained/pretrained.h"
#include "recipe/plan.h"
#include "recipe/resolved.h"

enum { MAX_ARGUMENTS = 4, MAX_VALUES = 12 };

/* The file is a recipe, and then arguments, with zero bytes between. With an option it is all a recipe. */
static bool read_recipe(fuzz_input in, lehr_run_plan *plan) {
    const char *text = in.options == 1 ? NULL : take_string(&in);
    const char *path = put_file(in, "r.yaml", text ? (lehr_span){text, strlen(text)} : in.file);
    char *arguments[MAX_ARGUMENTS];
    int count = 0;
    while (text && count < MAX_ARGUMENTS && in.file.size > 0)
        arguments[count++] = take_string(&in);
    return lehr_read_plan(plan, in.context, &(lehr_request){LEHR_TO_EXPLAIN, path, arguments, count, NULL});
}

/* Finding ~name would ask the system about its users. */
static bool names_a_user(const lehr_setting *setting) {
    return setting && setting->text && setting->text[0] == '~' && setting->text[1] && setting->text[1] != '/';
}

/* A whole run. */

/* The model and the data are replaced, as they could compile a file, fetch one, or take all memory. */
static void plan_run(fuzz_input in) {
    lehr_run_plan plan;
    if (!read_recipe(in, &plan) || names_a_user(lehr_find_setting(plan.recipe, "out")) ||
        names_a_user(lehr_find_setting(plan.recipe, "resume_from")))
        return;
    lehr_override(plan.recipe, "model={name: mlp, widths: [1, 2]}");
    lehr_override(plan.recipe, "data={name: synthetic, count: 2, input_shape: [1], eval_fraction: 0.5}");
    if (!lehr_failed(in.context) && lehr_build_plan(&plan) && lehr_plan_trainer(&plan, NULL, 0))
        lehr_resolved_recipe(plan.recipe);
}

#define HEAD "batch_size: 2\nmax_duration: 2EP\nloss: cross_entropy\n"

static void seed_runs(scratch *s) {
    static const char *const recipes[] = {
        HEAD "seed: 1_000\nout: ~/a/\nbackend: eager\ndynamic: auto\nfullgraph: no\nmicrobatch_size: auto\n"
             "memory_budget: 1.5GiB\nbucket_cap_mb: 1e1\neval_interval: 1h30m\nlimit_train_batches: 1.0\n"
             "limit_eval_batches: 2\nsanity_batches: 1\ndrop_last: False\nsync_batchnorm: on\n",
        HEAD
        "save_interval: 0.5dur\nkeep_checkpoints: -1\nbest_metric: none\nbest_mode: max\nresume: true\n"
        "early_stopping: {monitor: loss/eval, mode: min, patience: 2, min_delta: 0.1}\nmodel_summary: {depth: 2}\n",
        HEAD "optimizer:\n  name: adamw\n  lr: &lr 1e-3\n  betas: [0.9, .99]\n  groups:\n  - {match: '*.bias', lr: *lr,"
             " betas: [0.5, 0.5]}\nscheduler: {name: one_cycle, t_warmup: 2ba, t_max: 9ba, div_factor: 3}\n",
        HEAD "optimizer: sgd\nscheduler: {name: step, milestones: [1ep, 3ep], gamma: 0.5, t_warmup: 4sp}\n"
             "^optimizer.momentum=0.5^optimizer.groups.g={match: ['*t'], momentum: 0}^optimizer.nesterov=True",
        HEAD "scheduler: cosine\nalgorithms:\n- cutmix: {alpha: 0.5}\n- channels_last\n- label_smoothing: true\n"
             "- ema: {half_life: 3ba, ema_start: 1ba}\n- gradient_clipping: {clipping_type: value}\n"
             "^algorithms.blurpool.min_channels=2",
        HEAD
        "scheduler.name: linear\nalgorithms: {mixup: true, progressive_resizing: {mode: crop, initial_scale: 0.5}}\n",
    };
    (void)s;
    for (int i = 0; i < LEHR_LENGTH(recipes); i++)
        add_text_seed(0, recipes[i]);
}

/* Any value as any kind. */

static void read_as(lehr_setting *section, const lehr_setting *setting, unsigned kind) {
    static const char *const names[] = {"resize", "crop", "cross_entropy"};
    const char *key = setting->key;
    int count;
    switch (kind % 10) {
    case 0:
        require(lehr_get_integer(section, key, 1, 1, INT64_MAX) >= 1);
        break;
    case 1:
        require(isfinite(lehr_get_number(section, key, 1, -INFINITY, INFINITY)));
        break;
    case 2:
        lehr_get_integers(section, key, 1, INT32_MAX);
        lehr_get_numbers(section, key, (double[2]){0}, 2, 0, 1);
        break;
    case 3:
        lehr_get_number_list(section, key, 0, 9);
        lehr_get_texts(section, key);
        break;
    case 4:
        require(lehr_get_bytes(section, key) >= 0);
        break;
    case 5:
        require(isfinite(lehr_get_time(section, key, (lehr_time){0}).amount));
        break;
    case 6:
        lehr_get_times(section, key, &count);
        break;
    case 7:
        lehr_is_hub_name(names_a_user(setting) ? "" : lehr_get_path(section, key, ""));
        break;
    case 8:
        lehr_get_flag(section, key, false);
        lehr_get_text(section, key, NULL);
        break;
    default:
        lehr_get_kind(lehr_get_section(section, key), LEHR_CHOICES(names));
    }
}

/* A key's first letter picks the kind. */
static void read_values(fuzz_input in) {
    lehr_run_plan plan;
    if (!read_recipe(in, &plan))
        return;
    for (int i = 0; i < plan.recipe->children.count && i < MAX_VALUES; i++)
        read_as(plan.recipe, plan.recipe->children.at[i], (uint8_t)*plan.recipe->children.at[i]->key - 'a');
    lehr_resolved_recipe(plan.recipe);
}

static void seed_values(scratch *s) {
    (void)s;
    add_text_seed(
        0, "\ufeff---\r\na: 1e3\r\nb: -.5 # \u00a0\r\nc: &x [1, 1]\r\nd: *x\r\ne: 2 MB\r\nf: 1h 2m 3s\r\n...\r\n");
    add_text_seed(0, "g:\n- 1tok\n- 0.5 sec\nh: 'owner/name@v/1'\ni: |-\n  Off\nj.name: CROP\n^h=~/a//^j.x={y: [z]}");
    add_seed(1, LITERAL("\xff\xfe"
                        "a\0:\0 \0"
                        "1\0\n\0"));
}

const fuzz_reader fuzz_readers[] = {{plan_run, seed_runs}, {read_values, seed_values}, {0}};
