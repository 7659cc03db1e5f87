/* A module's parameters and buffers, to and from safetensors files. */
#include "data/state.h"

#include <string.h>

#include <lehr/data.h>

#include "base/integers.h"
#include "data/formats/safetensors.h"
#include "data/support.h"
#include "runtime/ranks.h"
#include "runtime/sharding.h"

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
    collect_state(context, module, &state);
    if (lehr_agree_if_sharded(context))
        lehr_safetensors_write(context, path, state.tensors.at, state.tensors.count);
    lehr_arena_release(&state.arena);
    return lehr_take_status(context);
}

/* One name of the module, and its counterpart in a file. */
typedef struct match {
    const char *name;
    lehr_tensor *tensor;
    lehr_tensor_need need;
    lehr_safetensors *file;
    const lehr_stored_tensor *stored;
    struct match *first; /* of the names of this tensor */
} match;

typedef struct {
    lehr_context *context;
    const lehr_state_rules *rules;
    module_state state;
    match *matches; /* one for each name of the state */
    lehr_map by_name;
} loading;

static const char *remedy_of(const loading *l) {
    return l->rules->remedy ? l->rules->remedy : "use weights that were saved from this model";
}

/* A tied tensor is left untouched if any of its names says so. */
static bool list_matches(loading *l) {
    lehr_map by_tensor = {.arena = &l->state.arena};
    l->by_name = by_tensor;
    l->matches = LEHR_NEW(&l->state.arena, match, l->state.tensors.count);
    for (int i = 0; i < l->state.tensors.count; i++) {
        const lehr_named_tensor *named = &l->state.tensors.at[i];
        void **of_name = lehr_map_slot(&l->by_name, named->name, strlen(named->name));
        void **first = lehr_map_slot(&by_tensor, (const void *)&named->tensor, sizeof(lehr_tensor *));
        if (!l->matches || !of_name || !first)
            return false;
        match *m = *of_name = &l->matches[i];
        *first = *first ? *first : m;
        *m = (match){.name = named->name, .tensor = named->tensor, .first = *first};
        m->need = l->rules->need ? l->rules->need(l->rules->user, m->name) : LEHR_TENSOR_REQUIRED;
        if (m->need == LEHR_TENSOR_UNTOUCHED)
            m->first->need = m->need;
    }
    return !lehr_failed(l->context);
}

/* NULL if there is no wrapper's prefix. */
static const char *without_wrapper(const char *name) {
    static const char *const prefixes[] = {"module.", "_orig_mod."};
    for (int i = 0; i < LEHR_LENGTH(prefixes); i++)
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
            return name + strlen(prefixes[i]);
    return NULL;
}

/* The whole name is tried first, as a model may have a child of its own called "module". */
static match *find_match(loading *l, const char *name, bool *is_passed_over) {
    enum { MAX_WRAPPERS = 8 };
    for (int wrappers = 0; name && wrappers <= MAX_WRAPPERS; wrappers++, name = without_wrapper(name)) {
        const char *own = l->rules->rename ? l->rules->rename(&l->state.arena, name) : name;
        if (own && l->rules->rename_again && !lehr_map_find(&l->by_name, own, strlen(own)))
            own = l->rules->rename_again(&l->state.arena, own);
        void **slot = own ? lehr_map_slot(&l->by_name, own, strlen(own)) : NULL;
        if (slot && *slot)
            return *slot;
        *is_passed_over |= !own || (l->rules->need && l->rules->need(l->rules->user, own) == LEHR_TENSOR_UNTOUCHED);
    }
    return NULL;
}

static bool accept(loading *l, lehr_safetensors *file, const lehr_stored_tensor *stored, const char *name) {
    bool is_passed_over = false;
    match *m = find_match(l, name, &is_passed_over);
    if (!m)
        return is_passed_over ||
               lehr_fail(l->context, LEHR_ERROR_SHAPE,
                         "%s has %s, which the model lacks; use weights that were saved from this model", file->path,
                         stored->name);
    if (m->first->need == LEHR_TENSOR_UNTOUCHED)
        return true;
    if (m->stored)
        return lehr_fail(l->context, LEHR_ERROR_SHAPE, "%s has both %s and %s for one tensor; keep one", file->path,
                         m->stored->name, stored->name);
    m->file = file;
    m->stored = stored;
    return lehr_safetensors_fits(stored, m->tensor) ||
           lehr_fail(l->context, LEHR_ERROR_SHAPE, "%s: %s is %s%s, but the model's is %s%s; %s", file->path,
                     stored->name, stored->dtype, lehr_ints_text(&file->arena, stored->shape),
                     lehr_safetensors_dtype(lehr_tensor_dtype(m->tensor)),
                     lehr_ints_text(&file->arena, lehr_tensor_shape(m->tensor)), remedy_of(l));
}

static bool have_same_bytes(const match *a, const match *b) {
    enum { CHUNK = 1 << 15 };
    char a_bytes[CHUNK], b_bytes[CHUNK];
    const int64_t size = a->stored->end - a->stored->begin;
    bool same = strcmp(a->stored->dtype, b->stored->dtype) == 0;
    for (int64_t done = 0; same && done < size; done += CHUNK) {
        const size_t now = (size_t)lehr_min(CHUNK, size - done);
        same = lehr_safetensors_read_bytes(a->file, a->stored->begin + done, a_bytes, now) &&
               lehr_safetensors_read_bytes(b->file, b->stored->begin + done, b_bytes, now) &&
               memcmp(a_bytes, b_bytes, now) == 0;
    }
    return same;
}

/* Transformers saves a tied tensor under one of its names, and PyTorch under all. The first name gets the source. */
static bool settle_ties(loading *l) {
    for (match *m = l->matches; m < l->matches + l->state.tensors.count; m++) {
        if (m == m->first || !m->stored)
            continue;
        if (m->first->stored && !have_same_bytes(m->first, m))
            return lehr_fail(
                l->context, LEHR_ERROR_SHAPE,
                "%s: %s and %s differ, but are one tensor in the model; use a model that does not tie them",
                m->file->path, m->first->stored->name, m->stored->name);
        m->first->file = m->file;
        m->first->stored = m->stored;
    }
    return true;
}

static bool lacks_none(const loading *l, const char *name) {
    for (const match *m = l->matches; m < l->matches + l->state.tensors.count; m++)
        if (m == m->first && !m->stored && m->need == LEHR_TENSOR_REQUIRED)
            return lehr_fail(l->context, LEHR_ERROR_SHAPE, "%s lacks the model's %s; %s", name, m->name, remedy_of(l));
    return true;
}

static bool match_file(loading *l, lehr_safetensors *file, const char *path) {
    bool ok = lehr_safetensors_open(file, l->context, path);
    const char *prefix = lehr_safetensors_metadata(file, LEHR_CHECKPOINT_KEY) ? LEHR_CHECKPOINT_MODEL : "";
    LEHR_EACH (stored, file->tensors) {
        if (ok && strncmp(stored->name, prefix, strlen(prefix)) == 0)
            ok = accept(l, file, stored, stored->name + strlen(prefix));
    }
    return ok;
}

static void read_own(const loading *l) {
    for (const match *m = l->matches; m < l->matches + l->state.tensors.count; m++)
        if (m == m->first && m->stored && !lehr_safetensors_read(m->file, m->stored, m->tensor))
            return;
}

static void deal_out(const loading *l) {
    LEHR_EACH (named, l->state.tensors)
        lehr_settle_sharding(named->tensor);
    lehr_reserve_staging(l->context);
    if (!lehr_agree_on_error(l->context))
        return;
    for (const match *m = l->matches; m < l->matches + l->state.tensors.count; m++)
        if (m == m->first)
            lehr_safetensors_deal_out(m->file, m->stored, m->tensor);
    lehr_agree_on_error(l->context);
}

bool lehr_load_shards(lehr_context *context, lehr_module *module, const char *name, const char *const *paths, int count,
                      const lehr_state_rules *rules) {
    loading l = {.context = context, .rules = rules};
    const bool reads = !rules->is_from_rank_0 || lehr_rank(context) == 0;
    bool ok = collect_state(context, module, &l.state) && list_matches(&l);
    lehr_safetensors *files = ok && reads ? LEHR_NEW(&l.state.arena, lehr_safetensors, count) : NULL;
    ok = files != NULL;
    int opened = 0;
    for (; ok && opened < count; opened++)
        ok = match_file(&l, &files[opened], paths[opened]);
    ok = ok && settle_ties(&l) && lacks_none(&l, name);
    if (rules->is_from_rank_0)
        deal_out(&l);
    else if (ok)
        read_own(&l);
    for (int i = 0; i < opened; i++)
        lehr_safetensors_close(&files[i]);
    lehr_arena_release(&l.state.arena);
    return !lehr_failed(context);
}

lehr_status lehr_load_state(lehr_context *context, lehr_module *module, const char *path) {
    lehr_load_shards(context, module, path, &path, 1, &(lehr_state_rules){0});
    return lehr_take_status(context);
}
