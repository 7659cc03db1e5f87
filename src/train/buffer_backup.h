/* The buffers, such as BatchNorm's statistics, as they were before a step's first microbatch. Each microbatch is a
 * program of its own, so a step that fails in a later one must put them back. */
#ifndef LEHR_TRAIN_BUFFER_BACKUP_H
#define LEHR_TRAIN_BUFFER_BACKUP_H

#include <lehr/nn.h>

#include "base/map.h"

typedef struct {
    lehr_tensor *buffer;
    const void *elements;
    size_t bytes;
} lehr_saved_buffer;

/* Start one as (lehr_buffer_backup){.arena.error = ...}. */
typedef struct {
    lehr_arena arena;
    lehr_map is_saved; /* by tensor */
    LEHR_LIST(lehr_saved_buffer) saved;
} lehr_buffer_backup;

/* Copies the model's buffers that the current recording assigns, unless it has them already. */
bool lehr_back_up_buffers(lehr_buffer_backup *backup, lehr_module *model);
/* Works while an error is pending. */
void lehr_restore_buffers(const lehr_buffer_backup *backup);

#endif
