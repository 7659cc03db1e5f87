/* What a module holds. */
#ifndef LEHR_NN_MODULE_H
#define LEHR_NN_MODULE_H

#include <lehr/nn.h>

#include "base/map.h"

typedef enum { LEHR_MEMBER_PARAMETER, LEHR_MEMBER_BUFFER, LEHR_MEMBER_MODULE } lehr_member_role;

typedef struct {
    const char *name;
    lehr_member_role role;
    lehr_tensor *tensor; /* of a parameter or a buffer */
    lehr_module *module; /* of a child */
} lehr_member;

struct lehr_module {
    lehr_context *context;
    const char *kind;
    lehr_forward *forward;
    const void *config;
    bool training;
    LEHR_LIST(lehr_member *) members; /* in the order they were added */
    lehr_map by_name;                 /* forward functions look members up at every step */
    /* A shared module has several parents. Messages use the first name that it got, as PyTorch does. */
    const lehr_module *parent;
    const char *name;
    bool was_added; /* to any module, which may still hold it even if `parent` no longer does */
};

/* lehr_module_create and lehr_module_set_config in one. */
lehr_module *lehr_layer_create(lehr_context *context, const char *kind, lehr_forward *forward, const void *config,
                               size_t bytes);
/* The finished layer, or NULL if a step of making it failed. */
lehr_module *lehr_layer_finish(lehr_module *layer);
/* Adds an f32 parameter that holds one number throughout. */
lehr_tensor *lehr_add_filled(lehr_module *layer, const char *name, lehr_ints shape, double value);
/* The parameter "weight". One that is frozen may be kept in 16 bits, and is then read as f32. */
lehr_value lehr_layer_weight(lehr_graph *g, lehr_module *layer);
bool lehr_check_dropout(lehr_context *context, const char *call, double p);

/* The two halves of lehr_call, for a layer that takes more than one value. The second attributes the following nodes to
 * the module, and returns the value to restore in g->place.module. */
bool lehr_check_callable(lehr_graph *g, const char *call, const lehr_module *module);
const char *lehr_enter_module(lehr_graph *g, const lehr_module *module);

#endif
