/* What a model with adapters is saved as: PEFT's adapter, and the merged weights. */
#include <string.h>
#include <sys/stat.h>

#include "base/printable.h"
#include "data/formats/safetensors.h"
#include "models/decoder.h"
#include "nn/module.h"
#include "pretrained/lora.h"
#include "pretrained/pretrained.h"
#include "runtime/context.h"
#include "runtime/sharding.h"

typedef struct {
    const char *path;
    lehr_module *module;
} placed_module;

typedef struct {
    lehr_context *context;
    lehr_module *model;
    lehr_arena arena;
    LEHR_LIST(lehr_named_tensor) tensors;
    LEHR_LIST(placed_module) modules;
    lehr_names trained; /* the paths of the outermost modules that are trained without an adapter */
} survey;

static bool add_tensor(void *user, const char *name, lehr_tensor *tensor, bool is_parameter) {
    survey *s = user;
    const lehr_named_tensor named = {lehr_arena_string(&s->arena, name), tensor};
    if (is_parameter && !lehr_is_frozen(tensor) && !lehr_is_adapter_name(name)) {
        const char *dot = strrchr(name, '.'), *last = s->trained.count ? s->trained.at[s->trained.count - 1] : NULL;
        if (!last || !lehr_is_within_module(name, last))
            LEHR_PUSH(&s->arena, s->trained, lehr_format(&s->arena, "%.*s", dot ? (int)(dot - name) : 0, name));
    }
    return named.name && LEHR_PUSH(&s->arena, s->tensors, named);
}

static bool add_module(void *user, const char *path, lehr_module *module) {
    survey *s = user;
    const placed_module placed = {lehr_arena_string(&s->arena, path), module};
    return placed.path && LEHR_PUSH(&s->arena, s->modules, placed);
}

/* The caller releases its arena. */
static bool take_survey(survey *s, lehr_context *context, lehr_module *model) {
    *s = (survey){context, model, .arena = {.error = &context->error}};
    if (!model)
        return lehr_fail(context, LEHR_ERROR_ARGUMENT, "the model to save is NULL; make it first");
    return lehr_visit_state(model, add_tensor, s) && lehr_visit_modules(model, add_module, s) && !lehr_failed(context);
}

/* NULL unless one of the trained modules holds the name. */
static const char *trained_module_of(const survey *s, const char *name) {
    LEHR_EACH (path, s->trained) {
        if (lehr_is_within_module(name, *path))
            return *path;
    }
    return NULL;
}

/* The adapter. */

/* PEFT goes by the modules in memory. */
static const char *peft_name(survey *s, const char *name) {
    return lehr_name_in_transformers(&s->arena, s->model, name);
}

static const char *last_name(const char *path) { return strrchr(path, '.') ? strrchr(path, '.') + 1 : path; }

static void add_once(survey *s, json_t *list, const char *name) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (strcmp(json_string_value(json_array_get(list, i)), name) == 0)
            return;
    if (json_array_append_new(list, json_string(name)) != 0)
        lehr_error_no_memory(&s->context->error, strlen(name));
}

/* By their last names where those name no other module, and else by their paths. */
static json_t *list_targets(survey *s) {
    lehr_map others = {.arena = &s->arena};
    LEHR_EACH (m, s->modules) {
        const char *name = last_name(peft_name(s, m->path));
        void **slot = lehr_adapter_of(m->module) ? NULL : lehr_map_slot(&others, name, strlen(name));
        if (slot)
            *slot = m;
    }
    json_t *targets = json_array();
    LEHR_EACH (m, s->modules) {
        const char *path = peft_name(s, m->path), *name = last_name(path);
        if (lehr_adapter_of(m->module))
            add_once(s, targets, lehr_map_find(&others, name, strlen(name)) ? path : name);
    }
    return targets;
}

/* NULL on failure. PEFT saves a trained module whole, so that cannot hold an adapter. */
static const lehr_adapter *check_adapters(const survey *s) {
    const lehr_adapter *adapter = NULL;
    LEHR_EACH (m, s->modules) {
        if (!lehr_adapter_of(m->module))
            continue;
        adapter = lehr_adapter_of(m->module);
        const char *holder = trained_module_of(s, m->path);
        if (holder)
            lehr_fail(s->context, LEHR_ERROR_ARGUMENT,
                      "LoRA: %s has an adapter, but a parameter of %s is trained too, which PEFT cannot load; unfreeze "
                      "only whole layers",
                      m->path, *holder ? holder : "the model itself");
    }
    if (!adapter)
        lehr_fail(s->context, LEHR_ERROR_ARGUMENT, "the model has no adapters; call lehr_apply_lora first");
    return lehr_failed(s->context) ? NULL : adapter;
}

static json_t *config_of(survey *s, const lehr_adapter *a, const char *base) {
    json_t *saved = s->trained.count > 0 ? json_array() : json_null();
    LEHR_EACH (path, s->trained)
        add_once(s, saved, peft_name(s, *path));
    const char *at = lehr_is_hub_name(base) ? strchr(base, '@') : NULL;
    const char *name = lehr_printable(&s->arena, lehr_format(&s->arena, "%.*s", at ? (int)(at - base) : INT_MAX, base));
    const json_int_t whole_alpha = a->alpha < INT32_MAX ? (json_int_t)a->alpha : 0;
    return json_pack("{s:s, s:s?, s:s, s:s?, s:I, s:o, s:f, s:o, s:o, s:b, s:s, s:b}", "peft_type", "LORA", "task_type",
                     lehr_decoder_of(s->model) ? "CAUSAL_LM" : NULL, "base_model_name_or_path", name, "revision",
                     at ? at + 1 : NULL, "r", (json_int_t)a->rank, "lora_alpha",
                     (double)whole_alpha == a->alpha ? json_integer(whole_alpha) : json_real(a->alpha), "lora_dropout",
                     a->dropout, "target_modules", list_targets(s), "modules_to_save", saved, "fan_in_fan_out",
                     a->is_transposed, "bias", "none", "inference_mode", true);
}

const char *lehr_adapter_config_text(lehr_context *context, lehr_module *model, const char *base) {
    survey s;
    const lehr_adapter *adapter = take_survey(&s, context, model) ? check_adapters(&s) : NULL;
    const char *text = adapter ? lehr_json_text(context, config_of(&s, adapter, base)) : NULL;
    lehr_arena_release(&s.arena);
    return text;
}

bool lehr_save_adapter_weights(lehr_context *context, lehr_module *model, const char *path) {
    survey s;
    LEHR_LIST(lehr_named_tensor) saved = {0};
    take_survey(&s, context, model);
    LEHR_EACH (named, s.tensors)
        if (lehr_is_adapter_name(named->name) || trained_module_of(&s, named->name))
            LEHR_PUSH(&s.arena, saved,
                      {lehr_format(&s.arena, "base_model.model.%s", peft_name(&s, named->name)), named->tensor});
    const bool ok = lehr_agree_if_sharded(context) && lehr_safetensors_write(context, path, saved.at, saved.count);
    lehr_arena_release(&s.arena);
    return ok;
}

lehr_status lehr_save_adapter(lehr_context *context, lehr_module *model, const char *base, const char *folder) {
    lehr_arena *arena = &context->arena;
    const char *config = lehr_adapter_config_text(context, model, base ? base : "");
    if (config && lehr_writes_model_files(context) && lehr_make_folders(folder, ACCESSPERMS, &context->error))
        lehr_write_file(lehr_format(arena, "%s/" LEHR_ADAPTER_CONFIG_FILE, folder), config, strlen(config),
                        &context->error);
    if (lehr_agree_if_sharded(context))
        lehr_save_adapter_weights(context, model, lehr_format(arena, "%s/" LEHR_ADAPTER_WEIGHTS_FILE, folder));
    return lehr_take_status(context);
}

/* The merged weights. */

/* NULL unless the tensor is the weight of a layer with an adapter. */
static lehr_module *adapted_layer(const survey *s, const lehr_tensor *tensor) {
    LEHR_EACH (m, s->modules) {
        if (lehr_adapter_of(m->module) && lehr_get_tensor(m->module, "weight") == tensor)
            return m->module;
    }
    return NULL;
}

static void put_merged(const survey *s, lehr_safetensors_writer *writer, lehr_named_tensor named) {
    lehr_module *layer = adapted_layer(s, named.tensor);
    if (!layer && !lehr_is_half(named.tensor->dtype)) {
        lehr_safetensors_put(writer, named.name, named.tensor);
        return;
    }
    lehr_tensor *merged = lehr_widened(named.tensor);
    if (layer)
        lehr_add_adapter(merged, layer);
    if (lehr_agree_if_sharded(s->context))
        lehr_safetensors_put(writer, named.name, merged);
    lehr_tensor_destroy(merged);
}

bool lehr_save_merged(lehr_context *context, lehr_module *model, const char *path) {
    survey s;
    lehr_safetensors_writer writer = {.arena = &s.arena};
    take_survey(&s, context, model);
    LEHR_EACH (named, s.tensors) {
        lehr_tensor wide = *named->tensor; /* only its dtype and shape are read */
        wide.dtype = lehr_compute_dtype(wide.dtype);
        if (!lehr_is_adapter_name(named->name))
            lehr_safetensors_declare(&writer, named->name, &wide);
    }
    if (lehr_safetensors_start(&writer, context, path))
        LEHR_EACH (named, s.tensors)
            if (!lehr_is_adapter_name(named->name))
                put_merged(&s, &writer, *named);
    const bool ok = lehr_safetensors_commit(&writer, context);
    lehr_arena_release(&s.arena);
    return ok;
}
