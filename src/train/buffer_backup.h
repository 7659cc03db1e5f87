/* The buffers, such as BatchNorm's statistics, as they were before a step's first microbatch. Each microbatch is a
 * program of its own, so a step that fails in a later one must put them back. A buffer on a GPU is copied there, into
 * memory that the next step uses again. */
#ifndef LEHR_TRAIN_BUFFER_BACKUP_H
#define LEHR_TRAIN_BUFFER_BACKUP_H

#include <lehr/nn.h>

#include "base/map.h"

typedef struct {
    lehr_tensor *buffer, *copy;
    bool is_saved; /* in this step */
} lehr_saved_buffer;

/* It starts as zeros, and its memory is the context's. */
typedef struct {
    lehr_map by_buffer;
    LEHR_LIST(lehr_saved_buffer *) saved;
} lehr_buffer_backup;

/* Forgets what the previous step saved. */
void lehr_start_backup(lehr_buffer_backup *backup);
/* Copies the model's buffers that the current recording assigns, unless it has them already. */
bool lehr_back_up_buffers(lehr_buffer_backup *backup, lehr_module *model);
/* Works while an error is pending. */
void lehr_restore_buffers(const lehr_buffer_backup *backup);

#endif
