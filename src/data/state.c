/* A module's parameters and buffers, to and from a safetensors file. */
#include <string.h>

#include <lehr/data.h>

#include "base/map.h"
#include "data/safetensors.h"
#include "data/support.h"
#include "runtime/context.h"

typedef struct {
    lehr_arena arena;
    LEHR_LIST(lehr_named_tensor) tensors;
} module_state;

static bool collect(void *user, const char *name, lehr_tensor *tensor, bool is_parameter) {
    (void)is_parameter;
    module_state *state = user;
    const lehr_named_tensor named = {lehr_arena_string(&state->arena, name), tensor};
    return named.name && LEHR_PUSH(&state->arena, state->tensors, named);
}

static bool collect_state(lehr_context *context, lehr_module *module, module_state *state) {
    *state = (module_state){.arena = {.error = &context->error}};
    if (!module)
        return lehr_fail(context, LEHR_ERROR_ARGUMENT, "the module to save or load is NULL; make it first");
    return !lehr_failed(context) && lehr_visit_state(module, collect, state);
}

lehr_status lehr_save_state(lehr_context *context, lehr_module *module, const char *path) {
    module_state state;
    if (collect_state(context, module, &state))
        lehr_safetensors_write(context, path, state.tensors.at, state.tensors.count);
    lehr_arena_release(&state.arena);
    return lehr_take_status(context);
}

/* One tensor of the module, and its counterpart in the file. */
typedef struct {
    lehr_tensor *tensor;
    const lehr_stored_tensor *stored;
} match;

/* NULL if there is no wrapper's prefix. */
static const char *without_wrapper(const char *name) {
    static const char *const prefixes[] = {"module.", "_orig_mod."};
    for (int i = 0; i < LEHR_LENGTH(prefixes); i++)
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
            return name + strlen(prefixes[i]);
    return NULL;
}

/* The whole name is tried first, as a model may have a child of its own called "module". */
static match *find_match(lehr_map *by_name, const char *name) {
    enum { MAX_WRAPPERS = 8 };
    for (int wrappers = 0; name && wrappers <= MAX_WRAPPERS; wrappers++, name = without_wrapper(name)) {
        void **slot = lehr_map_slot(by_name, name, strlen(name));
        if (slot && *slot)
            return *slot;
    }
    return NULL;
}

static bool accept(lehr_safetensors *file, const lehr_stored_tensor *stored, match *m) {
    if (!m)
        return lehr_fail(file->context, LEHR_ERROR_SHAPE,
                         "%s has %s, which the model lacks; use weights that were saved from this model", file->path,
                         stored->name);
    if (m->stored)
        return lehr_fail(file->context, LEHR_ERROR_SHAPE, "%s has both %s and %s for one tensor; keep one", file->path,
                         m->stored->name, stored->name);
    m->stored = stored;
    const char *dtype = lehr_safetensors_dtype(lehr_tensor_dtype(m->tensor));
    const char *shape = lehr_ints_text(&file->arena, lehr_tensor_shape(m->tensor));
    const char *stored_shape = lehr_ints_text(&file->arena, stored->shape);
    if (strcmp(dtype, stored->dtype) != 0 || strcmp(shape, stored_shape) != 0)
        lehr_fail(file->context, LEHR_ERROR_SHAPE,
                  "%s: %s is %s%s, but the model's is %s%s; use weights of the model's dtype and shape", file->path,
                  stored->name, stored->dtype, stored_shape, dtype, shape);
    return !lehr_failed(file->context);
}

/* Transformers saves a tied tensor under one of its names. */
static bool lacks_none(const lehr_safetensors *file, module_state *state, const match *matches) {
    lehr_map found = {.arena = &state->arena};
    for (int i = 0; i < state->tensors.count; i++) {
        void **slot = lehr_map_slot(&found, (const void *)&matches[i].tensor, sizeof(lehr_tensor *));
        if (slot && matches[i].stored)
            *slot = matches[i].tensor;
    }
    for (int i = 0; i < state->tensors.count; i++) {
        void **slot = lehr_map_slot(&found, (const void *)&matches[i].tensor, sizeof(lehr_tensor *));
        if (!slot || !*slot)
            return lehr_fail(file->context, LEHR_ERROR_SHAPE,
                             "%s lacks the model's %s; use weights that were saved from this model", file->path,
                             state->tensors.at[i].name);
    }
    return true;
}

/* One match for each tensor of the state, or NULL. */
static const match *match_all(lehr_safetensors *file, module_state *state) {
    match *matches = LEHR_NEW(&state->arena, match, state->tensors.count);
    lehr_map by_name = {.arena = &state->arena};
    for (int i = 0; i < state->tensors.count; i++) {
        const lehr_named_tensor *named = &state->tensors.at[i];
        void **slot = lehr_map_slot(&by_name, named->name, strlen(named->name));
        if (!matches || !slot)
            return NULL;
        matches[i].tensor = named->tensor;
        *slot = &matches[i];
    }
    LEHR_EACH (stored, file->tensors) {
        if (!accept(file, stored, find_match(&by_name, stored->name)))
            return NULL;
    }
    return lacks_none(file, state, matches) ? matches : NULL;
}

lehr_status lehr_load_state(lehr_context *context, lehr_module *module, const char *path) {
    module_state state;
    if (collect_state(context, module, &state)) {
        lehr_safetensors file;
        const match *matches = lehr_safetensors_open(&file, context, path) ? match_all(&file, &state) : NULL;
        for (int i = 0; matches && i < state.tensors.count && !lehr_failed(context); i++)
            if (matches[i].stored)
                lehr_safetensors_read(&file, matches[i].stored, matches[i].tensor);
        lehr_safetensors_close(&file);
    }
    lehr_arena_release(&state.arena);
    return lehr_take_status(context);
}
