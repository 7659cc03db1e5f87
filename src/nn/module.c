/* The module tree: building it, finding things in it, calling it and walking it. */
#include "nn/module.h"

#include <string.h>

#include "base/text.h"
#include "ir/graph.h"
#include "runtime/context.h"
#include "runtime/tensor.h"

enum { MOST_NAMES_LISTED = 12 };

lehr_module *lehr_module_create(lehr_context *context, const char *kind, lehr_forward *forward) {
    if (lehr_failed(context))
        return NULL;
    if (!kind || !*kind) {
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "module_create: the kind is empty; give a class name such as \"Block\"");
        return NULL;
    }
    lehr_arena *arena = &context->arena;
    lehr_module *module = LEHR_NEW(arena, lehr_module, 1);
    const char *own_kind = lehr_arena_string(arena, kind);
    if (!module || !own_kind)
        return NULL;
    *module = (lehr_module){
        .context = context, .kind = own_kind, .forward = forward, .training = true, .by_name = {.arena = arena}};
    return module;
}

const char *lehr_module_kind(const lehr_module *module) { return module ? module->kind : ""; }

void lehr_module_set_config(lehr_module *module, const void *config, size_t bytes) {
    if (!module)
        return;
    module->config = config ? lehr_arena_copy(&module->context->arena, config, bytes) : NULL;
    if (config && !module->config)
        module->forward = NULL; /* it would read the config that is missing */
}

const void *lehr_module_config(const lehr_module *module) { return module ? module->config : NULL; }

lehr_module *lehr_layer_create(lehr_context *context, const char *kind, lehr_forward *forward, const void *config,
                               size_t bytes) {
    lehr_module *layer = lehr_module_create(context, kind, forward);
    lehr_module_set_config(layer, config, bytes);
    return lehr_layer_finish(layer);
}

lehr_module *lehr_layer_finish(lehr_module *layer) { return layer && !lehr_failed(layer->context) ? layer : NULL; }

/* Adding members. */

static bool add_member(lehr_module *module, const char *call, lehr_member member) {
    lehr_context *context = module->context;
    if (!member.name || !*member.name || strchr(member.name, '.'))
        return lehr_fail(context, LEHR_ERROR_ARGUMENT,
                         "%s: \"%s\" cannot name a member of %s; use a name that is not empty and holds no dot", call,
                         member.name ? member.name : "", module->kind);
    if (!member.tensor && !member.module)
        return lehr_fail(context, LEHR_ERROR_ARGUMENT, "%s: \"%s\" of %s is NULL; check the call that made it", call,
                         member.name, module->kind);
    if ((member.tensor ? member.tensor->context : member.module->context) != context)
        return lehr_fail(context, LEHR_ERROR_ARGUMENT,
                         "%s: \"%s\" belongs to another context than %s; make a whole model with one context", call,
                         member.name, module->kind);
    void **slot = lehr_map_slot(&module->by_name, member.name, strlen(member.name));
    if (slot && *slot)
        return lehr_fail(context, LEHR_ERROR_ARGUMENT, "%s: %s has a \"%s\" already; choose another name", call,
                         module->kind, member.name);
    member.name = lehr_arena_string(&context->arena, member.name);
    lehr_member *kept = lehr_arena_copy(&context->arena, &member, sizeof member);
    if (!slot || !member.name || !kept || !LEHR_PUSH(&context->arena, module->members, kept))
        return false;
    *slot = kept;
    if (member.module && !member.module->parent) {
        member.module->parent = module;
        member.module->name = member.name;
    }
    return true;
}

/* Also true when memory is short, since the answer is then unknown. */
static bool reaches(const lehr_module *from, const lehr_module *to, lehr_map *seen) {
    void **slot = lehr_map_slot(seen, (const void *)&from, sizeof(const lehr_module *));
    if (from == to || !slot)
        return true;
    if (*slot)
        return false;
    *slot = seen;
    LEHR_EACH (member, from->members)
        if ((*member)->module && reaches((*member)->module, to, seen))
            return true;
    return false;
}

static bool contains(const lehr_module *outer, const lehr_module *inner) {
    if (!inner->parent) /* the usual case, which keeps building a model linear */
        return outer == inner;
    lehr_arena scratch = {.error = &inner->context->error};
    const bool found = reaches(outer, inner, &(lehr_map){.arena = &scratch});
    lehr_arena_release(&scratch);
    return found;
}

static bool may_adopt(const lehr_module *module, const lehr_module *child) {
    return !contains(child, module) ||
           lehr_fail(module->context, LEHR_ERROR_ARGUMENT,
                     "add_module: adding %s to %s would make it contain itself; add only modules that are not "
                     "above it",
                     child->kind, module->kind);
}

lehr_module *lehr_add_module(lehr_module *module, const char *name, lehr_module *child) {
    if (!module || (child && !may_adopt(module, child)))
        return NULL;
    const lehr_member member = {.name = name, .role = LEHR_MEMBER_MODULE, .module = child};
    return add_member(module, "add_module", member) ? child : NULL;
}

static bool may_train(const lehr_module *module, const char *name, const lehr_tensor *tensor) {
    return lehr_is_float(tensor->dtype) ||
           lehr_fail(module->context, LEHR_ERROR_ARGUMENT,
                     "add_parameter: \"%s\" of %s is %s, which has no gradient; use f32, or lehr_add_buffer",
                     name ? name : "", module->kind, lehr_dtype_name(tensor->dtype));
}

lehr_tensor *lehr_add_parameter(lehr_module *module, const char *name, lehr_tensor *tensor) {
    if (!module || (tensor && !may_train(module, name, tensor)))
        return NULL;
    const lehr_member member = {.name = name, .role = LEHR_MEMBER_PARAMETER, .tensor = tensor};
    return add_member(module, "add_parameter", member) ? tensor : NULL;
}

lehr_tensor *lehr_add_buffer(lehr_module *module, const char *name, lehr_tensor *tensor) {
    const lehr_member member = {.name = name, .role = LEHR_MEMBER_BUFFER, .tensor = tensor};
    return module && add_member(module, "add_buffer", member) ? tensor : NULL;
}

/* Finding members. */

static void list_names(lehr_text *text, const lehr_module *module, bool of_modules) {
    int count = 0;
    LEHR_EACH (member, module->members)
        if (((*member)->role == LEHR_MEMBER_MODULE) == of_modules && count++ < MOST_NAMES_LISTED)
            lehr_append(text, "%s%s", count == 1 ? "use one of " : ", ", (*member)->name);
    if (count == 0)
        lehr_append(text, "it has none, so add it first");
    if (count > MOST_NAMES_LISTED)
        lehr_append(text, " and %d more", count - MOST_NAMES_LISTED);
}

/* `name` points at the part of `path` that `module` lacks. */
static void report_missing(const lehr_module *module, const char *call, const char *path, const char *name,
                           bool is_module) {
    lehr_arena scratch = {.error = &module->context->error};
    lehr_text text = {.arena = &scratch};
    if (name > path)
        lehr_append(&text, "%.*s (%s)", (int)(name - path - 1), path, module->kind);
    else
        lehr_append(&text, "%s", module->kind);
    lehr_append(&text, " has no %s \"%.*s\"; ", is_module ? "module" : "parameter or buffer", (int)strcspn(name, "."),
                name);
    list_names(&text, module, is_module);
    lehr_fail(module->context, LEHR_ERROR_ARGUMENT, "%s: %s", call, lehr_string(&text));
    lehr_arena_release(&scratch);
}

static const lehr_member *find(lehr_module *module, const char *call, const char *path, bool wants_module) {
    if (!module)
        return NULL;
    for (const char *name = path;;) {
        const size_t length = strcspn(name, ".");
        const bool is_last = name[length] == '\0', is_module = wants_module || !is_last;
        void **slot = lehr_map_slot(&module->by_name, name, length);
        const lehr_member *member = slot ? *slot : NULL;
        if (!member || (member->role == LEHR_MEMBER_MODULE) != is_module) {
            report_missing(module, call, path, name, is_module);
            return NULL;
        }
        if (is_last)
            return member;
        module = member->module;
        name += length + 1;
    }
}

lehr_module *lehr_get_module(lehr_module *module, const char *path) {
    const lehr_member *member = find(module, "get_module", path ? path : "", true);
    return member ? member->module : NULL;
}

lehr_tensor *lehr_get_tensor(lehr_module *module, const char *path) {
    const lehr_member *member = find(module, "get_tensor", path ? path : "", false);
    return member ? member->tensor : NULL;
}

/* Calling. */

/* The dotted names from the root down to a module that has a parent; NULL when memory is short. */
static const char *path_of(lehr_arena *arena, const lehr_module *module) {
    size_t bytes = 0;
    for (const lehr_module *m = module; m->parent; m = m->parent)
        bytes += strlen(m->name) + 1;
    char *path = LEHR_NEW(arena, char, bytes);
    for (const lehr_module *m = module; path && m->parent; m = m->parent) {
        const size_t length = strlen(m->name);
        path[--bytes] = m == module ? '\0' : '.';
        bytes -= length;
        memcpy(path + bytes, m->name, length);
    }
    return path;
}

lehr_value lehr_call(lehr_graph *g, lehr_module *module, lehr_value x) {
    if (lehr_stopped(g))
        return LEHR_NO_VALUE;
    if (!module)
        return lehr_refuse(g, LEHR_ERROR_ARGUMENT, "call", "the module is NULL; check the call that made it");
    if (module->context != lehr_graph_context(g))
        return lehr_refuse(g, LEHR_ERROR_ARGUMENT, "call",
                           "%s belongs to another context; record with the context that made it", module->kind);
    if (!module->forward)
        return lehr_refuse(g, LEHR_ERROR_ARGUMENT, "call", "%s has no forward function; call its children instead",
                           module->kind);
    const char *const caller = g->place.module;
    if (module->parent)
        g->place.module = path_of(g->arena, module);
    const lehr_value y = module->forward(g, module, x);
    g->place.module = caller;
    return y;
}

/* Walking. */

void lehr_set_training(lehr_module *module, bool training) {
    if (!module)
        return;
    module->training = training;
    LEHR_EACH (member, module->members)
        lehr_set_training((*member)->module, training);
}

bool lehr_is_training(const lehr_module *module) { return module && module->training; }

typedef struct {
    lehr_state_visitor *visit;
    void *user;
    lehr_text name;
} state_walk;

static bool visit_module(state_walk *walk, const lehr_module *module);

static bool visit_member(state_walk *walk, const lehr_member *member) {
    const size_t prefix = walk->name.length;
    lehr_append(&walk->name, "%s%s", member->name, member->module ? "." : "");
    if (walk->name.length == prefix) /* out of memory */
        return false;
    const bool go_on = member->module ? visit_module(walk, member->module)
                                      : walk->visit(walk->user, lehr_string(&walk->name), member->tensor,
                                                    member->role == LEHR_MEMBER_PARAMETER);
    walk->name.length = prefix;
    return go_on;
}

static bool visit_module(state_walk *walk, const lehr_module *module) {
    static const lehr_member_role order[] = {LEHR_MEMBER_PARAMETER, LEHR_MEMBER_BUFFER, LEHR_MEMBER_MODULE};
    for (int r = 0; r < LEHR_LENGTH(order); r++)
        for (int i = 0; i < module->members.count; i++) /* by position, since the visitor may add members */
            if (module->members.at[i]->role == order[r] && !visit_member(walk, module->members.at[i]))
                return false;
    return true;
}

bool lehr_visit_state(lehr_module *module, lehr_state_visitor *visit, void *user) {
    if (!module)
        return false;
    if (!visit)
        return lehr_fail(module->context, LEHR_ERROR_ARGUMENT, "visit_state: the visitor is NULL; pass a function");
    lehr_arena scratch = {.error = &module->context->error};
    const bool finished = visit_module(&(state_walk){visit, user, {.arena = &scratch}}, module);
    lehr_arena_release(&scratch);
    return finished;
}
