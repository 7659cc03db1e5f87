/* Walks over a module tree: setting its modes, and visiting its state and its modules. */
#include "base/text.h"
#include "nn/module.h"
#include "runtime/context.h"
#include "runtime/tensor.h"

void lehr_set_training(lehr_module *module, bool training) {
    if (!module)
        return;
    module->training = training;
    LEHR_EACH (member, module->members)
        lehr_set_training((*member)->module, training);
}

bool lehr_is_training(const lehr_module *module) { return module && module->training; }

void lehr_set_frozen(lehr_tensor *parameter, bool frozen) {
    if (parameter)
        parameter->is_frozen = frozen;
}

bool lehr_is_frozen(const lehr_tensor *parameter) { return parameter && parameter->is_frozen; }

void lehr_set_all_frozen(lehr_module *module, bool frozen) {
    if (!module)
        return;
    LEHR_EACH (member, module->members) {
        if ((*member)->role == LEHR_MEMBER_PARAMETER)
            lehr_set_frozen((*member)->tensor, frozen);
        lehr_set_all_frozen((*member)->module, frozen);
    }
}

/* State. */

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

/* Modules. */

typedef struct {
    lehr_module_visitor *visit;
    void *user;
    lehr_text path;
    lehr_map entered; /* a shared module's places are visited once, or surgery would be done on them twice */
} module_walk;

static bool visit_children(module_walk *walk, const lehr_module *module) {
    void **entered = lehr_map_slot(&walk->entered, (const void *)&module, sizeof(const lehr_module *));
    if (!entered || *entered)
        return entered != NULL;
    *entered = walk;
    const size_t prefix = walk->path.length;
    const int count = module->members.count; /* what the visitor adds is not visited */
    for (int i = 0; i < count; i++) {
        const lehr_member *member = module->members.at[i];
        if (!member->module)
            continue;
        lehr_append(&walk->path, "%s%s", prefix ? "." : "", member->name);
        if (walk->path.length == prefix /* out of memory */ || !visit_children(walk, member->module))
            return false;
        lehr_append(&walk->path, "%s", ""); /* ends the string where the children's paths went on */
        if (!walk->visit(walk->user, lehr_string(&walk->path), member->module))
            return false;
        walk->path.length = prefix;
    }
    return true;
}

bool lehr_visit_modules(lehr_module *root, lehr_module_visitor *visit, void *user) {
    if (!root)
        return false;
    if (!visit)
        return lehr_fail(root->context, LEHR_ERROR_ARGUMENT, "visit_modules: the visitor is NULL; pass a function");
    lehr_arena scratch = {.error = &root->context->error};
    const bool finished = visit_children(&(module_walk){visit, user, {.arena = &scratch}, {.arena = &scratch}}, root);
    lehr_arena_release(&scratch);
    return finished;
}
