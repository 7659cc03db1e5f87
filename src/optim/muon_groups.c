/* Divides a model's parameters between Muon and AdamW. */
#include <math.h>
#include <string.h>

#include "nn/module.h"
#include "optim/optimizer.h"
#include "runtime/context.h"

const lehr_muon_options lehr_muon_defaults = {0.95, {3.4445, -4.775, 2.0315}, 1e-7, 5};

/* Muon's usual rates, near 0.02, are far too high for AdamW. This is AdamW's own default. */
static const double highest_adamw_lr = 1e-3;

typedef struct {
    lehr_optimizer *optimizer;
    bool *is_chosen;                /* for each parameter */
    const lehr_tensor *last_weight; /* of two axes or more */
} choice;

static void leave_out(const choice *c, const lehr_tensor *tensor) {
    const lehr_trained *p = lehr_trained_of(c->optimizer, tensor);
    if (p)
        c->is_chosen[p - c->optimizer->parameters.at] = false;
}

static bool leave_out_embedding(void *user, const char *path, lehr_module *module) {
    (void)path;
    if (strstr(module->kind, "Embedding"))
        LEHR_EACH (member, module->members)
            leave_out(user, (*member)->tensor);
    return true;
}

static bool note_weight(void *user, const char *name, lehr_tensor *tensor, bool is_parameter) {
    (void)name;
    if (is_parameter && lehr_tensor_shape(tensor).count >= 2)
        ((choice *)user)->last_weight = tensor;
    return true;
}

static void choose_hidden(choice *c) {
    lehr_module *model = c->optimizer->model;
    for (int i = 0; i < c->optimizer->parameters.count; i++)
        c->is_chosen[i] = true;
    leave_out_embedding(c, "", model);
    lehr_visit_modules(model, leave_out_embedding, c);
    lehr_visit_state(model, note_weight, c);
    leave_out(c, c->last_weight);
}

static bool is_matrix(const lehr_tensor *tensor) {
    return lehr_tensor_shape(tensor).count == 2 && lehr_tensor_count(tensor) > 0;
}

/* Moves all but the chosen matrices into a new group, and gives how many stay. */
static int move_to_adamw(lehr_optimizer *optimizer, const bool *is_chosen, const lehr_settings *settings) {
    int group = 0, staying = 0;
    for (int i = 0; i < optimizer->parameters.count; i++) {
        lehr_trained *p = &optimizer->parameters.at[i];
        if (is_chosen[i] && is_matrix(p->weight))
            staying++;
        else
            p->group = group = group ? group : lehr_create_group(optimizer, &lehr_adamw_rule, settings);
    }
    return staying;
}

static void divide(lehr_optimizer *optimizer, const lehr_muon_options *o, const lehr_settings *of_adamw) {
    lehr_context *context = optimizer->context;
    choice c = {optimizer, LEHR_NEW(&context->arena, bool, optimizer->parameters.count)};
    if (!c.is_chosen)
        return;
    if (o->match_count > 0)
        lehr_mark_by_name(optimizer, o->match, o->match_count, c.is_chosen);
    else
        choose_hidden(&c);
    if (move_to_adamw(optimizer, c.is_chosen, of_adamw) > 0)
        return;
    if (o->match_count > 0)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "muon: no parameter that `match` names is 2-D; name a layer's matrix");
    else
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "muon: %s has no 2-D weight but for embeddings and its last layer; use adamw, or name matrices with "
                  "`match`",
                  optimizer->model->kind);
}

lehr_optimizer *lehr_muon(lehr_module *model, double lr, double weight_decay, const lehr_muon_options *options) {
    const lehr_muon_options o = options ? *options : (lehr_muon_options){0}, *standard = &lehr_muon_defaults;
    const double *ns = o.ns_coefficients;
    ns = ns[0] != 0 || ns[1] != 0 || ns[2] != 0 ? ns : standard->ns_coefficients;
    const lehr_settings settings = {{[LEHR_LR] = lr,
                                     [LEHR_WEIGHT_DECAY] = weight_decay,
                                     [LEHR_MOMENTUM] = o.momentum != 0 ? o.momentum : standard->momentum,
                                     [LEHR_EPS] = o.eps != 0 ? o.eps : standard->eps,
                                     [LEHR_NS_A] = ns[0],
                                     [LEHR_NS_B] = ns[1],
                                     [LEHR_NS_C] = ns[2],
                                     [LEHR_NS_STEPS] = o.ns_steps != 0 ? o.ns_steps : standard->ns_steps,
                                     [LEHR_ADJUST_LR_FN] = o.adjust_lr_fn,
                                     [LEHR_NESTEROV] = !o.no_nesterov}};
    lehr_optimizer *optimizer = lehr_optimizer_create(model, &lehr_muon_rule, &settings);
    if (!optimizer)
        return NULL;
    const double adamw_lr = o.adjust_lr_fn == LEHR_ADJUST_MATCH_RMS_ADAMW ? lr : fmin(lr, highest_adamw_lr);
    const lehr_settings of_adamw = lehr_adam_settings(&lehr_adamw_rule, adamw_lr, weight_decay, NULL);
    divide(optimizer, &o, &of_adamw);
    return lehr_failed(optimizer->context) ? NULL : optimizer;
}
