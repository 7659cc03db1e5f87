/* The kinds of data that are read from a table. */
#include "data/release_0_1.h"
#include "recipe/data_source.h"
#include "recipe/meaning.h"
#include "runtime/context.h"
#include "train/messages.h"

enum { MAX_LISTED_COLUMNS = 6 };

typedef lehr_dataset *table_reader(lehr_context *context, const char *path, const lehr_dataset *like,
                                   const lehr_csv_options *options);

/* Ended by NULL; NULL if there are none. */
static const char *const *get_names(lehr_setting *section, const char *key) {
    lehr_texts names = lehr_get_texts(section, key);
    return names.count > 0 && LEHR_PUSH(&section->context->arena, names, NULL) ? names.at : NULL;
}

void lehr_say_csv_columns(const lehr_run_plan *plan, const lehr_setting *section) {
    lehr_context *context = plan->context;
    const lehr_dataset *table = plan->options.train_data;
    if (!table || !table->target_names || plan->record.name || lehr_failed(context) ||
        (lehr_find_setting(section, "targets") && lehr_find_setting(section, "inputs")))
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
    lehr_spare_training_data(&s);
    table_reader *read = plan->reads_as_0_1 ? lehr_csv_dataset_0_1 : lehr_csv_dataset;
    lehr_dataset *train =
        lehr_normalize(context, read(context, s.path, lehr_recorded_dataset(plan), &options), normalization);
    if (train)
        lehr_fit_origin(plan, section, train);
    const lehr_dataset *eval = s.eval_path ? read(context, s.eval_path, train, &options) : NULL;
    lehr_use_data(&s, train, eval ? lehr_normalize(context, eval, normalization) : NULL, LEHR_HOLD_OUT_BY_HASH);
}
