#include "recipe/catalog_lora.h"

#include <math.h>
#include <stdlib.h>

#include "pretrained/fields.h"
#include "pretrained/lora.h"
#include "recipe/published.h"
#include "runtime/context.h"

enum { DEFAULT_RANK = 8 };

/* A custom model may have its own key of that name. */
void lehr_ask_for_lora(const lehr_run_plan *plan, lehr_setting *model) {
    const bool is_the_models = !plan->pretrained && lehr_is_source_file(lehr_kind_name(model));
    lehr_setting *section = is_the_models ? NULL : lehr_ask_for_key(model, "lora");
    if (section && lehr_is_switched_on(section) && !plan->pretrained)
        lehr_refuse_setting(section, "model.lora needs model.pretrained; add that, or set model.lora=false");
}

/* The run's settings store it, since a resume does not read the published files. */
static lehr_dtype get_base_dtype(const lehr_run_plan *plan, lehr_setting *section) {
    const bool is_published = !plan->skips_pretrained_weights && plan->config.architecture;
    const lehr_dtype published = is_published ? lehr_stored_dtype(plan->context, plan->pretrained) : LEHR_F32;
    const struct choice {
        const char *name;
        lehr_dtype dtype;
    } choices[] = {{lehr_dtype_name(published), published}, {"f32", LEHR_F32}, {"bf16", LEHR_BF16}, {"f16", LEHR_F16}};
    const struct choice *chosen = lehr_get_choice(section, "base_dtype", LEHR_CHOICES(choices));
    if (!plan->skips_pretrained_weights && chosen->dtype != published && chosen->dtype != LEHR_F32)
        lehr_refuse_setting(section, "model.lora.base_dtype is %s, but the weights are loaded as %s; leave it out",
                            chosen->name, lehr_dtype_name(published));
    return chosen->dtype;
}

static void freeze_base(const lehr_run_plan *plan, lehr_texts fresh, lehr_texts thawed) {
    lehr_module *model = plan->options.model;
    lehr_set_all_frozen(model, true);
    if (lehr_published_head(plan))
        lehr_freeze_matching(model, lehr_published_head(plan), false);
    LEHR_EACH (pattern, fresh)
        lehr_freeze_matching(model, *pattern, false);
    LEHR_EACH (pattern, thawed)
        lehr_freeze_matching(model, *pattern, false);
}

void lehr_build_lora(lehr_run_plan *plan, lehr_texts fresh) {
    lehr_setting *model = lehr_find_setting(plan->recipe, "model"), *section = lehr_find_setting(model, "lora");
    if (!plan->pretrained || !section || lehr_failed(plan->context) || !lehr_is_switched_on(section))
        return;
    lehr_lora_options o = {.rank = lehr_get_integer(section, "rank", DEFAULT_RANK, 1, LEHR_MAX_MODEL_SIZE)};
    o.alpha = lehr_get_number(section, "alpha", 2 * (double)o.rank, LEHR_LEAST_POSITIVE, INFINITY);
    o.dropout = lehr_get_number(section, "dropout", 0, 0, 1);
    const lehr_texts targets = lehr_get_texts(section, "targets");
    o.targets = targets.at;
    o.target_count = targets.count;
    const lehr_dtype dtype = get_base_dtype(plan, section);
    if (!lehr_no_other_keys(section) || lehr_predicts_as_published(plan))
        return;
    freeze_base(plan, fresh, lehr_get_texts(model, "unfreeze"));
    const bool trains = plan->request.purpose == LEHR_TO_TRAIN || plan->request.purpose == LEHR_TO_EXPLAIN;
    if (trains) /* the merged weights, which the others load, are f32 */
        lehr_narrow_frozen_weights(plan->options.model, dtype);
    lehr_apply_lora(plan->options.model, &o);
    if (trains) /* reject what PEFT could not load now, instead of after training */
        lehr_adapter_config_text(plan->context, plan->options.model, "");
}

/* The adapter comes first, as it is small and holds all that was learned. */
static lehr_status save_weights(void *base, lehr_module *model, const char *folder) {
    lehr_context *context = lehr_module_context(model);
    const char *adapter = lehr_format(&context->arena, "%s/" LEHR_ADAPTER_FOLDER, folder);
    if (lehr_check(context, lehr_save_adapter(context, model, base, adapter)))
        lehr_save_merged(context, model, lehr_format(&context->arena, "%s/" LEHR_WEIGHTS_FILE, folder));
    return lehr_take_status(context);
}

void lehr_plan_lora_results(const lehr_run_plan *plan, lehr_run_folder_options *options, lehr_run_files *files) {
    lehr_arena *arena = &plan->context->arena;
    if (!lehr_has_adapters(plan->options.model))
        return;
    const char *base = lehr_get_path(lehr_find_setting(plan->recipe, "model"), "pretrained", "");
    char absolute[PATH_MAX];
    options->save_weights = save_weights;
    options->user = lehr_arena_string(arena, realpath(base, absolute) ? absolute : base);
    LEHR_PUSH(arena, *files, {LEHR_ADAPTER_FOLDER "/" LEHR_ADAPTER_CONFIG_FILE, .is_saved_with_weights = true});
    LEHR_PUSH(arena, *files, {LEHR_ADAPTER_FOLDER "/" LEHR_ADAPTER_WEIGHTS_FILE, .is_saved_with_weights = true});
}
