/* The module tree: building it, finding things in it, changing it and calling it. */
#include "nn/module.h"

#include <string.h>

#include "base/text.h"
#include "ir/graph.h"
#include "runtime/context.h"
#include "runtime/sharding.h"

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
lehr_context *lehr_module_context(const lehr_module *module) { return module ? module->context : NULL; }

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

static bool check_member(const lehr_module *module, const char *call, lehr_member member) {
    lehr_context *context = module->context;
    if (!member.name || !*member.name || strchr(member.name, '.'))
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "%s: \"%s\" cannot name a member of %s; use a name that is not empty and holds no dot", call,
                  member.name ? member.name : "", module->kind);
    else if (!member.tensor && !member.module)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "%s: \"%s\" of %s is NULL; check the call that made it", call,
                  member.name, module->kind);
    else if ((member.tensor ? member.tensor->context : member.module->context) != context)
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "%s: \"%s\" belongs to another context than %s; make a whole model with one context", call,
                  member.name, module->kind);
    else
        return true;
    return false;
}

static void name_child(const lehr_module *parent, const lehr_member *member) {
    member->module->was_added = true;
    if (!member->module->parent) {
        member->module->parent = parent;
        member->module->name = member->name;
    }
}

static bool add_member(lehr_module *module, const char *call, lehr_member member) {
    lehr_context *context = module->context;
    if (!check_member(module, call, member))
        return false;
    void **slot = lehr_map_slot(&module->by_name, member.name, strlen(member.name));
    if (slot && *slot)
        return lehr_fail(context, LEHR_ERROR_ARGUMENT, "%s: %s has a \"%s\" already; choose another name", call,
                         module->kind, member.name);
    member.name = lehr_arena_string(&context->arena, member.name);
    lehr_member *kept = lehr_arena_copy(&context->arena, &member, sizeof member);
    if (!slot || !member.name || !kept || !LEHR_PUSH(&context->arena, module->members, kept))
        return false;
    *slot = kept;
    if (member.tensor)
        member.tensor->is_state = true;
    if (member.module)
        name_child(module, kept);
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
    if (!inner->was_added) /* the usual case, which keeps building a model linear */
        return outer == inner;
    lehr_arena scratch = {.error = &inner->context->error};
    const bool found = reaches(outer, inner, &(lehr_map){.arena = &scratch});
    lehr_arena_release(&scratch);
    return found;
}

static bool may_adopt(const lehr_module *module, const char *call, const lehr_module *child) {
    return !contains(child, module) ||
           lehr_fail(module->context, LEHR_ERROR_ARGUMENT,
                     "%s: adding %s to %s would make it contain itself; add only modules that are not "
                     "above it",
                     call, child->kind, module->kind);
}

lehr_module *lehr_add_module(lehr_module *module, const char *name, lehr_module *child) {
    if (!module || (child && !may_adopt(module, "add_module", child)))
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

/* Tells of a model that is too large before its weights fill the memory. One that will be loaded may yet get 16 bits.
 */
static bool count_parameter(lehr_tensor *tensor) {
    enum { GIB = 1 << 30 };
    lehr_context *context = tensor->context;
    lehr_shard_parameter(tensor);
    context->parameter_bytes += (double)lehr_bytes_in(tensor) / (context->skips_draws ? 2 : 1);
    if (context->room_for_parameters > 0 && context->parameter_bytes > context->room_for_parameters)
        lehr_fail(context, LEHR_ERROR_MEMORY, "the model's weights take more than the %.3g GiB that a rank has; %s",
                  context->room_for_parameters / GIB, lehr_sharding_remedy(context));
    return !lehr_failed(context);
}

lehr_tensor *lehr_add_parameter(lehr_module *module, const char *name, lehr_tensor *tensor) {
    if (!module || (tensor && !may_train(module, name, tensor)))
        return NULL;
    const lehr_member member = {.name = name, .role = LEHR_MEMBER_PARAMETER, .tensor = tensor};
    const bool is_new = tensor && !tensor->is_state;
    return add_member(module, "add_parameter", member) && (!is_new || count_parameter(tensor)) ? tensor : NULL;
}

lehr_tensor *lehr_add_filled(lehr_module *layer, const char *name, lehr_ints shape, double value) {
    lehr_tensor *tensor = layer ? lehr_tensor_create(layer->context, LEHR_F32, shape) : NULL;
    if (value != 0)
        lehr_tensor_fill(tensor, value);
    return lehr_add_parameter(layer, name, tensor);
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

static lehr_member *own_member(lehr_module *module, const char *name, size_t length) {
    void **slot = lehr_map_slot(&module->by_name, name, length);
    return slot ? *slot : NULL;
}

/* Moves `*holder` down the path, to the module that holds the member. */
static lehr_member *find(lehr_module **holder, const char *call, const char *path, bool wants_module) {
    lehr_module *module = *holder;
    if (!module)
        return NULL;
    for (const char *name = path;;) {
        const size_t length = strcspn(name, ".");
        const bool is_last = name[length] == '\0', is_module = wants_module || !is_last;
        lehr_member *member = own_member(module, name, length);
        if (!member || (member->role == LEHR_MEMBER_MODULE) != is_module) {
            report_missing(module, call, path, name, is_module);
            return NULL;
        }
        if (is_last)
            return member;
        *holder = module = member->module;
        name += length + 1;
    }
}

lehr_module *lehr_get_module(lehr_module *module, const char *path) {
    const lehr_member *member = find(&module, "get_module", path ? path : "", true);
    return member ? member->module : NULL;
}

lehr_tensor *lehr_get_tensor(lehr_module *module, const char *path) {
    const lehr_member *member = find(&module, "get_tensor", path ? path : "", false);
    return member ? member->tensor : NULL;
}

lehr_value lehr_parameter(lehr_graph *g, lehr_module *module, const char *name) {
    if (!module || !name)
        return lehr_refuse(g, LEHR_ERROR_ARGUMENT, "parameter", "the %s is NULL; pass a module and a name in it",
                           module ? "name" : "module");
    const lehr_member *member = own_member(module, name, strlen(name));
    return member && member->tensor ? lehr_input(g, member->tensor) : LEHR_NO_VALUE;
}

/* Replacing. */

/* Gives a name to whatever has lost its own, such as a replaced module within its replacement. */
static void name_orphans(const lehr_module *module) {
    LEHR_EACH (member, module->members)
        if ((*member)->module) {
            name_child(module, *member);
            if ((*member)->module->parent == module && (*member)->module->name == (*member)->name)
                name_orphans((*member)->module);
        }
}

lehr_module *lehr_replace_module(lehr_module *root, const char *path, lehr_module *replacement) {
    const char *call = "replace_module";
    lehr_module *holder = root;
    lehr_member *place = find(&holder, call, path ? path : "", true);
    if (!place || !check_member(holder, call, (lehr_member){.name = place->name, .module = replacement}) ||
        !may_adopt(holder, call, replacement))
        return NULL;
    lehr_module *old = place->module;
    if (old->name == place->name)
        old->parent = NULL;
    if (replacement->parent == old)
        replacement->parent = NULL;
    place->module = replacement;
    name_child(holder, place);
    name_orphans(replacement);
    lehr_set_training(replacement, old->training);
    return replacement;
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

bool lehr_check_callable(lehr_graph *g, const char *call, const lehr_module *module) {
    if (lehr_stopped(g))
        return false;
    if (!module)
        lehr_refuse(g, LEHR_ERROR_ARGUMENT, call, "the module is NULL; check the call that made it");
    else if (module->context != lehr_graph_context(g))
        lehr_refuse(g, LEHR_ERROR_ARGUMENT, call, "%s belongs to another context; record with the context that made it",
                    module->kind);
    else if (!module->forward)
        lehr_refuse(g, LEHR_ERROR_ARGUMENT, call, "%s has no forward function; call its children instead",
                    module->kind);
    else
        return true;
    return false;
}

const char *lehr_enter_module(lehr_graph *g, const lehr_module *module) {
    const char *const caller = g->place.module;
    if (module->parent)
        g->place.module = path_of(g->arena, module);
    LEHR_PUSH(g->arena, module->context->recording.modes,
              {module, module->parent ? g->place.module : module->kind, module->training});
    return caller;
}

lehr_value lehr_call(lehr_graph *g, lehr_module *module, lehr_value x) {
    if (!lehr_check_callable(g, "call", module))
        return LEHR_NO_VALUE;
    const char *const caller = lehr_enter_module(g, module);
    const lehr_value y = module->forward(g, module, x);
    g->place.module = caller;
    return y;
}
