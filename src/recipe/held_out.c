#include "recipe/held_out.h"

#include <inttypes.h>

#include <lehr/dist.h>

#include "recipe/fixed_settings.h"
#include "recipe/migration.h"
#include "runtime/context.h"

/* Data that still has at most this fraction of a run's samples counts as a different dataset. */
#define LEAST_SURVIVING_SHARE 0.5

const lehr_dataset *lehr_recorded_dataset(const lehr_run_plan *plan) {
    const lehr_run_record *record = &plan->record;
    if (!record->class_names && !record->input_names)
        return NULL;
    lehr_dataset like = {.name = record->name,
                         .class_names = record->class_names,
                         .input_names = record->input_names,
                         .target_names = record->target_names};
    while (like.class_names && like.class_names[like.classes])
        like.classes++;
    return lehr_arena_copy(&plan->context->arena, &like, sizeof like);
}

static void note_names(lehr_run_plan *plan, const lehr_dataset *data) {
    const char **classes = data->class_names ? LEHR_NEW(&plan->context->arena, const char *, data->classes + 1) : NULL;
    for (int64_t i = 0; classes && i < data->classes; i++)
        classes[i] = data->class_names[i];
    plan->record.inputs = data->input_dtype == LEHR_U8 ? LEHR_PIXEL_INPUTS : LEHR_NUMBER_INPUTS;
    plan->record.class_names = classes;
    plan->record.input_names = data->input_names;
    plan->record.target_names = data->target_names;
}

static void choose_sides(lehr_run_plan *plan, lehr_sides *sides, lehr_hold_out how) {
    plan->record.split.is_by_hash = how == LEHR_HOLD_OUT_BY_HASH && sides->fraction > 0;
    if (how == LEHR_HOLD_OUT_BY_HASH)
        lehr_hold_out_by_hash(sides);
    else
        lehr_hold_out_end(sides);
}

static bool is_same_dataset(const lehr_run_plan *plan, const lehr_sides *sides) {
    const lehr_run_record *record = &plan->record;
    const double share = lehr_surviving_share(sides, &record->split);
    return share > LEAST_SURVIVING_SHARE ||
           lehr_refuse_change(plan, "%s is other data than %s was trained on: it has %.0f%% of those samples",
                              sides->data->name, record->name, 100 * share);
}

/* Text that is added to a stream changes its last sample. Any other edit may shift held-out text into training. */
static bool can_do_without(const lehr_run_plan *plan, const lehr_sides *sides, int64_t missing, lehr_hold_out how) {
    const int64_t held = plan->record.split.held.count;
    const bool resumes = plan->request.purpose == LEHR_TO_TRAIN;
    const bool has_shifted = how == LEHR_HOLD_OUT_END_OF_STREAM && (missing > 1 || missing == held);
    const char *loss =
        lehr_format(&plan->context->arena, "%s lacks %" PRId64 " of the %" PRId64 " samples that %s held out",
                    sides->data->name, missing, held, plan->record.name);
    if (!resumes && (has_shifted || missing == held))
        return lehr_fail(plan->context, LEHR_ERROR_FILE, "%s; name data to evaluate on with data.eval_path", loss);
    if (has_shifted)
        return lehr_refuse_change(plan, "%s", loss);
    if (lehr_rank(plan->context) == 0)
        lehr_warn(plan->context, "%s", loss);
    return true;
}

/* Restores the run's split. If the number of samples has changed, loading the checkpoint warns instead. */
static bool recall_sides(const lehr_run_plan *plan, lehr_sides *sides, lehr_hold_out how) {
    const lehr_data_split *split = &plan->record.split;
    const bool resumes = plan->request.purpose == LEHR_TO_TRAIN;
    if (resumes && !is_same_dataset(plan, sides))
        return false;
    const int64_t missing = lehr_recall_sides(sides, split, resumes);
    if (missing > 0 && !can_do_without(plan, sides, missing, how))
        return false;
    if (resumes && sides->digest != split->digest && sides->data->count == split->count &&
        lehr_rank(plan->context) == 0)
        lehr_warn(plan->context, "samples of %s have changed or moved, so the batches will differ from those of %s",
                  sides->data->name, plan->record.name);
    return true;
}

static void divide_noise(lehr_context *context, lehr_dataset **train, lehr_dataset **eval, double fraction) {
    const int64_t count = (*train)->count, held = lehr_held_count(fraction, count);
    if (held == 0)
        return;
    *eval = lehr_subset(context, *train, count - held, held);
    *train = lehr_subset(context, *train, 0, count - held);
}

static bool give_sides(lehr_run_plan *plan, lehr_sides *sides, bool has_eval_set, lehr_hold_out how) {
    if (plan->record.knows_data)
        return recall_sides(plan, sides, how);
    note_names(plan, sides->data);
    if (plan->record.name)
        return lehr_migrate_split(plan, sides, has_eval_set, how == LEHR_HOLD_OUT_BY_HASH);
    if (!has_eval_set)
        choose_sides(plan, sides, how);
    return true;
}

bool lehr_divide_data(lehr_run_plan *plan, lehr_dataset **train, lehr_dataset **eval, double fraction,
                      lehr_hold_out how) {
    lehr_context *context = plan->context;
    lehr_run_record *record = &plan->record;
    const bool writes_record = plan->request.purpose == LEHR_TO_TRAIN || (record->name && !record->knows_data);
    if (how == LEHR_HOLD_OUT_END_OF_NOISE) {
        divide_noise(context, train, eval, fraction);
    } else if (writes_record || !*eval) {
        lehr_sides sides;
        if (lehr_open_sides(&sides, context, *train, fraction) && give_sides(plan, &sides, *eval != NULL, how) &&
            lehr_note_sides(&sides, &record->split)) {
            lehr_dataset *held = lehr_take_side(&sides, true), *rest = held ? lehr_take_side(&sides, false) : NULL;
            if (held && !rest && plan->request.purpose == LEHR_TO_TRAIN)
                lehr_fail(context, LEHR_ERROR_FILE, "%s has only samples that are held out; add some", (*train)->name);
            *train = rest ? rest : *train;
            *eval = *eval ? *eval : held;
        }
        lehr_release_sides(&sides);
    }
    record->knows_data = true;
    return !lehr_failed(context);
}
