/* The kinds of data that are read from a table. */
#include <math.h>
#include <strings.h>

#include <lehr/dist.h>

#include "base/integers.h"
#include "data/release_0_1.h"
#include "recipe/data_source.h"
#include "recipe/fixed_settings.h"
#include "recipe/key_rules.h"
#include "recipe/table_summary.h"
#include "runtime/context.h"
#include "train/logs/log_file.h"
#include "train/messages.h"

enum { MAX_LISTED_COLUMNS = 6 };

typedef lehr_dataset *table_reader(lehr_context *context, const char *path, const lehr_dataset *like,
                                   const lehr_csv_options *options);

/* Ended by NULL; NULL if there are none. */
static const char *const *get_names(lehr_setting *section, const char *key) {
    lehr_texts names = lehr_get_texts(section, key);
    return names.count > 0 && LEHR_PUSH(&section->context->arena, names, NULL) ? names.at : NULL;
}

/* data.name csv: numbers as they are. */

void lehr_say_csv_columns(const lehr_run_plan *plan, const lehr_setting *section) {
    lehr_context *context = plan->context;
    const lehr_dataset *table = plan->options.train_data;
    if (!table || !table->target_names || plan->schema || plan->record.name || lehr_failed(context) ||
        (lehr_is_set(section, "targets") && lehr_is_set(section, "inputs")))
        return;
    lehr_text lists[] = {{.arena = &context->arena}, {.arena = &context->arena}};
    for (int list = 0; list < 2; list++) {
        const char *const *names = list == 0 ? table->target_names : table->input_names;
        int count = 0;
        for (; names[count]; count++)
            if (count < MAX_LISTED_COLUMNS)
                lehr_append(&lists[list], "%s%.40s", count ? ", " : "", names[count]);
        if (count > MAX_LISTED_COLUMNS)
            lehr_append(&lists[list], " and %d more", count - MAX_LISTED_COLUMNS);
    }
    lehr_say(context, "the model predicts %s from %s; data.targets and data.inputs choose other columns",
             lehr_string(&lists[0]), lehr_string(&lists[1]));
}

void lehr_build_csv(lehr_run_plan *plan, lehr_setting *section) {
    lehr_data_source s = lehr_get_file_keys(plan, section, true);
    lehr_csv_options options = {.real_targets = !lehr_has_class_targets(plan)};
    options.inputs = get_names(section, "inputs");
    options.targets = get_names(section, "targets");
    options.classes = get_names(section, "classes");
    options.input_shape = lehr_get_sample_shape(section, "input_shape");
    options.no_header = !lehr_get_flag(section, "header", true);
    const lehr_normalization normalization = lehr_get_normalization(section);
    if (!lehr_has_its_keys(&s, "table.csv"))
        return;
    lehr_context *context = plan->context;
    lehr_skip_training_data(&s);
    table_reader *read = plan->reads_as_0_1 ? lehr_csv_dataset_0_1 : lehr_csv_dataset;
    lehr_dataset *train =
        lehr_normalize(context, read(context, s.path, lehr_recorded_dataset(plan), &options), normalization);
    if (train)
        lehr_check_origin_columns(plan, section, train);
    const lehr_dataset *eval = s.eval_path ? read(context, s.eval_path, train, &options) : NULL;
    lehr_use_data(&s, train, eval ? lehr_normalize(context, eval, normalization) : NULL, LEHR_HOLD_OUT_BY_HASH);
}

/* data.name table: any columns. */

/* LEHR_TASK_AUTO for any other loss, or none. */
static lehr_task task_of_loss(const char *name) {
    static const struct {
        const char *name;
        lehr_task task;
    } losses[] = {{"cross_entropy", LEHR_TASK_CLASSIFICATION},
                  {"mse", LEHR_TASK_REGRESSION},
                  {"l1", LEHR_TASK_REGRESSION},
                  {"bce_with_logits", LEHR_TASK_MULTILABEL}};
    for (int i = 0; name && i < LEHR_LENGTH(losses); i++)
        if (strcasecmp(name, losses[i].name) == 0)
            return losses[i].task;
    return LEHR_TASK_AUTO;
}

void lehr_fit_loss_to_table(lehr_run_plan *plan, const lehr_setting *loss, bool is_chosen) {
    static lehr_scorer *const usual[] = {[LEHR_TASK_CLASSIFICATION] = lehr_score_cross_entropy,
                                         [LEHR_TASK_REGRESSION] = lehr_score_mse,
                                         [LEHR_TASK_MULTILABEL] = lehr_score_bce_with_logits};
    const lehr_task task = plan->schema->task;
    lehr_scorer **chosen = &plan->options.loss;
    if (plan->has_own_loss)
        plan->own_loss_takes_classes = task == LEHR_TASK_CLASSIFICATION;
    else if (!is_chosen)
        *chosen = usual[task];
    else if ((*chosen == lehr_score_l1 ? lehr_score_mse : *chosen) != usual[task])
        lehr_refuse_setting(loss, "this loss is not for %s, which is the table's task; leave it out",
                            lehr_task_names[task]);
}

/* The conventions of a stored run's training file are in its schema, and may not apply to a file to predict. */
static lehr_convention get_convention(const lehr_run_plan *plan, lehr_setting *section, const char *key,
                                      const char *const names[3]) {
    const char *const *name = lehr_get_choice(section, key, (lehr_choices){names, sizeof *names, 3});
    const bool holds = plan->request.purpose != LEHR_TO_PREDICT ||
                       lehr_is_argument(&plan->request, lehr_path_below(&plan->context->arena, "data", key));
    return holds ? (lehr_convention)(name - names - 1) : LEHR_NO_CONVENTION;
}

static lehr_frame_options get_frame_options(const lehr_run_plan *plan, lehr_setting *section) {
    static const char *const marks[] = {"auto", "point", "comma"}, *const orders[] = {"auto", "month_first",
                                                                                      "day_first"};
    lehr_frame_options o = {.targets = get_names(section, "targets")};
    o.inputs = get_names(section, "inputs");
    o.ignore = get_names(section, "ignore");
    o.categories = get_names(section, "categories");
    o.numbers = get_names(section, "numbers");
    o.classes = get_names(section, "classes");
    o.missing = get_names(section, "missing");
    o.task = (lehr_task)((const char *const *)lehr_get_choice(section, "task", LEHR_CHOICES(lehr_task_names)) -
                         lehr_task_names);
    if (o.task == LEHR_TASK_AUTO)
        o.task = task_of_loss(lehr_kind_name(lehr_find_setting(plan->recipe, "loss")));
    o.decimal = get_convention(plan, section, "decimal", marks);
    o.date_order = get_convention(plan, section, "date_order", orders);
    o.no_header = !lehr_get_flag(section, "header", true);
    return o;
}

/* A stored run uses its own schema. A new run takes that of the run whose weights it starts from, since they depend on
 * it. */
static lehr_schema *recall_schema(const lehr_run_plan *plan) {
    const bool is_stored = plan->record.resolved != NULL;
    const lehr_run_record *record = is_stored ? &plan->record : &plan->origin;
    const lehr_run_file *file = lehr_record_file(record, LEHR_SCHEMA_FILE);
    const char *path = record->name ? lehr_format(&plan->context->arena, "%s/" LEHR_SCHEMA_FILE, record->name) : NULL;
    if (is_stored && !file)
        lehr_fail(plan->context, LEHR_ERROR_FILE,
                  "%s is missing; put it back, or name a checkpoint in place of the run's folder", path);
    if (!file || (!is_stored && lehr_is_set(lehr_find_setting(plan->recipe, "model"), "reinitialize")))
        return NULL;
    return lehr_parse_schema(plan->context, path, (lehr_span){file->bytes, file->size});
}

static lehr_frame *read_frame(lehr_run_plan *plan, const char *path) {
    lehr_frame *f = lehr_read_frame(plan->context, path, plan->schema, &plan->frame_options);
    plan->schema = f ? f->schema : NULL;
    if (f && f->unlabelled > 0)
        lehr_say(plan->context, "%lld row%s of %s ha%s no target, and %s left out; the first has %s%s",
                 (long long)f->unlabelled, f->unlabelled == 1 ? "" : "s", f->name, f->unlabelled == 1 ? "s" : "ve",
                 f->unlabelled == 1 ? "is" : "are", f->first_unlabelled,
                 f->is_origin && f->schema->task == LEHR_TASK_CLASSIFICATION && f->first_unlabelled[1] != '"'
                     ? " (if that is a class, list all in data.classes)"
                     : "");
    return f;
}

static void read_table(lehr_data_source *s, int64_t max_categories) {
    lehr_run_plan *plan = s->plan;
    lehr_skip_training_data(s);
    lehr_frame *train = read_frame(plan, s->path);
    lehr_frame *eval = !train || !s->eval_path   ? NULL
                       : s->eval_path == s->path ? train
                                                 : read_frame(plan, s->eval_path);
    lehr_dataset *whole = train ? lehr_frame_dataset(train) : NULL;
    lehr_use_data(s, whole, eval == train ? whole : eval ? lehr_frame_dataset(eval) : NULL, LEHR_HOLD_OUT_BY_HASH);
    if (!train || lehr_failed(plan->context) ||
        (train->is_origin && !lehr_fit_schema(train, plan->options.train_data, max_categories)) ||
        !lehr_bind_frame(train))
        return;
    if (train->is_origin)
        lehr_say_schema(train);
    else if (!plan->record.resolved)
        lehr_say(plan->context, "the columns are read and scaled as for %s", plan->origin.name);
    if (eval && lehr_bind_frame(eval) && lehr_rank(plan->context) == 0)
        lehr_warn_of_unseen_values(eval);
}

/* Sets the key unless the recipe has it, and returns whether it did. The resolved recipe shows the value. */
static bool fill_in(lehr_setting *section, const char *key, const char *text) {
    lehr_setting *setting = lehr_is_set(section, key) ? NULL : lehr_put_setting(section, key, section->where);
    if (setting)
        setting->text = text;
    return setting != NULL;
}

/* A small table gets many epochs and strong weight decay, and a large one few epochs and weak decay. bench/tables.py
 * tests these numbers. */
static void fill_in_training(lehr_run_plan *plan) {
    lehr_arena *arena = &plan->context->arena;
    lehr_trainer_options *o = &plan->options;
    const double rows = (double)plan->schema->rows;
    const int64_t batch_size = lehr_bound((int64_t)exp2(round(log2(sqrt(rows)))), 32, 1024);
    if (fill_in(plan->recipe, "batch_size", lehr_format(arena, "%d", (int)batch_size)))
        o->batch_size = batch_size;
    const double steps = ceil(rows / (double)o->batch_size);
    const double epochs = ceil(fmax(fmin(1000 / steps, 500), 30 * pow(fmin(1e4 / rows, 1), 0.25)));
    if (fill_in(plan->recipe, "max_duration", lehr_format(arena, "%.0fep", epochs)))
        o->max_duration = (lehr_time){epochs, LEHR_EPOCHS};
    lehr_setting *optimizer = lehr_find_setting(plan->recipe, "optimizer");
    if (!lehr_is_of_kind(optimizer, "adamw"))
        return;
    /* A step takes lr times the decay off each weight, so a higher rate gets a lower decay. */
    const double share = 6 / fmax(rows, 250), lr = lehr_get_number(optimizer, "lr", 0.001, 0, INFINITY);
    char text[LEHR_NUMBER_BYTES];
    fill_in(optimizer, "weight_decay", lehr_arena_string(arena, lehr_decimal_text(text, share / fmax(lr, 0.003), 2)));
}

void lehr_build_table(lehr_run_plan *plan, lehr_setting *section) {
    lehr_data_source s = lehr_get_file_keys(plan, section, true);
    plan->frame_options = get_frame_options(plan, section);
    const int64_t max_categories = lehr_get_integer(section, "max_categories", 1000, 1, INT32_MAX);
    if (!lehr_has_its_keys(&s, "table.csv"))
        return;
    plan->schema = recall_schema(plan);
    if (!plan->skips_data && !lehr_failed(plan->context))
        read_table(&s, max_categories);
    if (lehr_failed(plan->context)) {
        plan->schema = NULL;
        return;
    }
    plan->folder_classes = plan->schema->task == LEHR_TASK_CLASSIFICATION ? lehr_output_width(plan->schema) : 0;
    fill_in_training(plan);
}
