#include "train/buffer_backup.h"

#include <string.h>

#include "runtime/context.h"
#include "runtime/tensor.h"

static bool back_up(void *user, const char *name, lehr_tensor *tensor, bool is_parameter) {
    (void)name;
    lehr_buffer_backup *backup = user;
    if (is_parameter || tensor->recorded.stamp != tensor->context->recording.graph.stamp || !lehr_is_assigned(tensor))
        return true;
    void **is_saved = lehr_map_slot(&backup->is_saved, (const void *)&tensor, sizeof(lehr_tensor *));
    if (!is_saved || *is_saved)
        return is_saved != NULL;
    *is_saved = tensor;
    const size_t bytes = (size_t)lehr_bytes_in(tensor);
    const void *elements = lehr_arena_copy(&backup->arena, lehr_tensor_for_reading(tensor), bytes);
    return elements && LEHR_PUSH(&backup->arena, backup->saved, {tensor, elements, bytes});
}

bool lehr_back_up_buffers(lehr_buffer_backup *backup, lehr_module *model) {
    backup->is_saved.arena = &backup->arena;
    return lehr_visit_state(model, back_up, backup);
}

void lehr_restore_buffers(const lehr_buffer_backup *backup) {
    LEHR_EACH (saved, backup->saved)
        if (saved->bytes > 0 && saved->bytes == (size_t)lehr_bytes_in(saved->buffer)) /* a callback may resize one */
            memcpy(lehr_tensor_for_writing(saved->buffer), saved->elements, saved->bytes);
}
