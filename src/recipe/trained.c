#include "recipe/trained.h"

#include <lehr/dist.h>

#include "data/support.h"
#include "pretrained/pretrained.h"
#include "recipe/preprocessing.h"
#include "runtime/context.h"
#include "train/messages.h"

static const char *path_in(const lehr_run_plan *plan, const char *folder, const char *name) {
    return lehr_format(&plan->context->arena, "%s/%s", folder, name);
}

/* A run's folder has the config and the tokenizer of the model that it started from, which need not be fetched again.
 */
static void stand_in_for_pretrained(lehr_run_plan *plan, const char *folder) {
    const lehr_setting *model = lehr_find_setting(plan->recipe, "model");
    lehr_setting *pretrained = model ? lehr_find_setting(model, "pretrained") : NULL;
    if (pretrained && lehr_is_file(path_in(plan, folder, LEHR_WEIGHTS_FILE)))
        pretrained->text = folder;
    plan->skips_pretrained_weights = true;
}

/* Before the model is built, which may depend on the number of classes. */
static bool read_preprocessing(lehr_run_plan *plan, const char *folder) {
    const char *path = path_in(plan, folder, LEHR_PREPROCESSING_FILE);
    return !lehr_is_file(path) || lehr_read_preprocessing(plan, path);
}

static void read_tokenizer(lehr_run_plan *plan, const char *folder) {
    const char *path = path_in(plan, folder, LEHR_TOKENIZER_FILE);
    if (plan->options.per_token)
        plan->tokenizer =
            lehr_is_file(path) ? lehr_read_tokenizer(plan->context, path) : lehr_byte_tokenizer(plan->context);
}

/* The algorithms change the model when a trainer is made, and it wants some data. */
static void stand_in_for_data(lehr_run_plan *plan) {
    const lehr_trainer_options *o = &plan->options;
    const lehr_dataset *data = lehr_synthetic_dataset(plan->context, 1, (lehr_noise){0}, (lehr_noise){0});
    plan->options = (lehr_trainer_options){.model = o->model,
                                           .optimizer = o->optimizer,
                                           .loss = o->loss,
                                           .per_token = o->per_token,
                                           .train_data = data,
                                           .max_duration = o->max_duration,
                                           .batch_size = 1};
}

static void load_weights(const lehr_run_plan *plan, const char *folder, const char *chosen) {
    lehr_context *context = plan->context;
    const char *path = chosen ? chosen : path_in(plan, folder, LEHR_WEIGHTS_FILE);
    if (chosen || lehr_is_file(path)) {
        if (lehr_check(context, lehr_load_state(context, plan->options.model, path)) && !chosen &&
            !plan->skips_pretrained_weights)
            lehr_say(context, "the weights are those of %s", path);
    } else if (plan->new_head) {
        lehr_fail(context, LEHR_ERROR_FILE, "there is no %s yet, and %s; train first", path, plan->new_head);
    } else if (plan->pretrained && !plan->skips_pretrained_weights) {
        lehr_say(context, "there is no %s yet, so the weights are the pretrained ones", path);
    } else {
        lehr_fail(context, LEHR_ERROR_FILE, "there is no %s; train first, or name a checkpoint with --weights", path);
    }
}

lehr_trainer *lehr_load_trained(lehr_run_plan *plan, lehr_context *context, const lehr_trained_model *source) {
    const bool is_folder = lehr_is_folder(source->run);
    const char *recipe = is_folder ? lehr_format(&context->arena, "%s/" LEHR_RESOLVED_FILE, source->run) : source->run;
    if (is_folder && !lehr_is_file(recipe))
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "%s has no " LEHR_RESOLVED_FILE "; name the out folder of lehr train, or a recipe", source->run);
    if (!lehr_read_plan(plan, context, recipe, source->overrides, source->override_count))
        return NULL;
    if (is_folder)
        stand_in_for_pretrained(plan, source->run);
    plan->skips_data = is_folder && !source->needs_data;
    if ((plan->skips_data && !read_preprocessing(plan, source->run)) || !lehr_build_plan(plan))
        return NULL;
    if (plan->skips_data) {
        read_tokenizer(plan, source->run);
        stand_in_for_data(plan);
    }
    lehr_trainer *trainer = lehr_plan_trainer(plan, NULL, 0);
    if (lehr_rank(context) == 0 && !lehr_failed(context))
        load_weights(plan, is_folder ? source->run : plan->out, source->weights);
    return lehr_check(context, lehr_share_state(plan->options.model)) ? trainer : NULL;
}
