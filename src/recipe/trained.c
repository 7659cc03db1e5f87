#include "recipe/trained.h"

#include <sys/stat.h>

#include <lehr/dist.h>

#include "data/state.h"
#include "data/support.h"
#include "pretrained/lora.h"
#include "runtime/ranks.h"
#include "runtime/sharding.h"
#include "train/checkpoints/checkpoint.h"
#include "train/messages.h"

/* Algorithms change the model when a trainer is made, and a trainer needs data, so this gives it a placeholder. */
static void stand_in_for_data(lehr_run_plan *plan) {
    const lehr_trainer_options *o = &plan->options;
    const lehr_dataset *data = lehr_synthetic_dataset(plan->context, 1, (lehr_noise){0}, (lehr_noise){0});
    plan->options = (lehr_trainer_options){.model = o->model,
                                           .optimizer = o->optimizer,
                                           .loss = o->loss,
                                           .per_token = o->per_token,
                                           .train_data = data,
                                           .max_duration = o->max_duration,
                                           .batch_size = o->microbatch_size > 0 ? o->microbatch_size : o->batch_size};
}

/* A resumed run that was killed or failed leaves the weights of its earlier end. */
static bool is_outdated(const char *weights, const char *checkpoint) {
    struct stat of_weights, of_checkpoint;
    return checkpoint && stat(weights, &of_weights) == 0 && stat(checkpoint, &of_checkpoint) == 0 &&
           of_weights.st_mtime < of_checkpoint.st_mtime;
}

static lehr_tensor_need need_of(const void *unused, const char *name) {
    (void)unused;
    return lehr_is_adapter_name(name) ? LEHR_TENSOR_OPTIONAL : LEHR_TENSOR_REQUIRED;
}

/* NULL for the pretrained weights, or on failure. A run that was killed has only checkpoints. */
static const char *choose_own_weights(const lehr_run_plan *plan) {
    lehr_context *context = plan->context;
    const lehr_run_record *record = &plan->record;
    const bool is_folder = lehr_is_folder(plan->request.run);
    const char *final =
        lehr_format(&context->arena, "%s/" LEHR_WEIGHTS_FILE, is_folder ? plan->request.run : plan->out);
    const char *path = lehr_is_file(final) ? final : record->checkpoint;
    if (path && path != final && lehr_check_checkpoint(context, path) != LEHR_CHECKPOINT_SOUND)
        return NULL;
    if (path)
        return path;
    if (plan->new_head)
        lehr_fail(context, LEHR_ERROR_FILE, "there is no %s yet, and %s; train first", final, plan->new_head);
    else if (plan->pretrained && !plan->skips_pretrained_weights)
        lehr_say(context, "there is no %s yet, so the weights are the pretrained ones", final);
    else
        lehr_fail(context, LEHR_ERROR_FILE, "there is no %s; train first, or name a checkpoint with --weights", final);
    return NULL;
}

static void tell_of_own_weights(const lehr_run_plan *plan, const char *path) {
    const char *checkpoint = plan->record.checkpoint;
    if (!lehr_is_folder(plan->request.run) || path == checkpoint)
        lehr_say(plan->context, "the weights are those of %s", path);
    if (is_outdated(path, checkpoint))
        lehr_say(plan->context, "%s is older than the latest checkpoint; for that, add --weights %s", path, checkpoint);
}

/* Only rank 0 reads the run's folder. A checkpoint has the LoRA adapters. The final weights have them merged in, so the
 * model's adapters stay without effect. */
static void load_weights(const lehr_run_plan *plan) {
    lehr_context *context = plan->context;
    const bool reads = lehr_rank(context) == 0 && !lehr_failed(context);
    const char *path = !reads ? NULL : plan->request.weights ? plan->request.weights : choose_own_weights(plan);
    const lehr_state_rules rules = {.need = lehr_has_adapters(plan->options.model) ? need_of : NULL,
                                    .is_from_rank_0 = context->sharded_weights > 0};
    bool loads = path != NULL;
    if (rules.is_from_rank_0)
        loads = lehr_agree_on_error(context) && lehr_max_over_ranks(context, loads);
    if (loads && lehr_load_shards(context, plan->options.model, path, &path, 1, &rules) && reads &&
        !plan->request.weights)
        tell_of_own_weights(plan, path);
}

lehr_trainer *lehr_load_trained(lehr_run_plan *plan, lehr_context *context, const lehr_request *request) {
    if (!lehr_plan_run(plan, context, request))
        return NULL;
    if (plan->skips_data)
        stand_in_for_data(plan);
    lehr_trainer *trainer = lehr_plan_trainer(plan, NULL, 0);
    load_weights(plan);
    if (request->purpose == LEHR_TO_PREDICT && !lehr_failed(context))
        lehr_merge_lora(plan->options.model);
    return lehr_check(context, lehr_share_state(plan->options.model)) ? trainer : NULL;
}
