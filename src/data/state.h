/* Loading a module's state from files that others wrote. */
#ifndef LEHR_DATA_STATE_H
#define LEHR_DATA_STATE_H

#include <lehr/nn.h>

#include "base/arena.h"

/* The key of a checkpoint's metadata that holds its version, and what the names of its model's tensors start with. */
#define LEHR_CHECKPOINT_KEY "lehr_checkpoint"
#define LEHR_CHECKPOINT_MODEL "model/"

typedef enum {
    LEHR_TENSOR_REQUIRED,
    LEHR_TENSOR_OPTIONAL, /* the files may lack it */
    LEHR_TENSOR_UNTOUCHED /* it keeps its values, whatever the files hold */
} lehr_tensor_need;

/* Each field may be zero. */
typedef struct {
    /* The module's name for a file's tensor; NULL to pass the tensor over. */
    const char *(*rename)(lehr_arena *arena, const char *name);
    /* Likewise, for a name that the module lacks after that. */
    const char *(*rename_again)(lehr_arena *arena, const char *name);
    lehr_tensor_need (*need)(const void *user, const char *name);
    const void *user;
    const char *remedy;  /* for a tensor of the module that the files lack, or have in another shape */
    bool is_from_rank_0; /* only rank 0 reads, and only it needs the paths. Collective */
} lehr_state_rules;

/* lehr_load_state for the shards at `paths`, which are called `name` together. It leaves an error pending. */
bool lehr_load_shards(lehr_context *context, lehr_module *module, const char *name, const char *const *paths, int count,
                      const lehr_state_rules *rules);

#endif
