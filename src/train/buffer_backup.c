#include "train/buffer_backup.h"

#include <string.h>

#include "runtime/context.h"
#include "runtime/tensor.h"

void lehr_start_backup(lehr_buffer_backup *backup) {
    LEHR_EACH (saved, backup->saved)
        (*saved)->is_saved = false;
    backup->saved.count = 0;
}

/* Copies on the side that has the buffer's newest elements, and so never waits for a device. */
static bool copy_elements(lehr_tensor *copy, const lehr_tensor *buffer) {
    const int64_t bytes = lehr_bytes_in(buffer);
    const lehr_mirror *from = &buffer->mirror;
    copy->mirror.freshness = LEHR_HOST_IS_NEWER; /* its old elements need not be fetched */
    if (copy->count != bytes && !lehr_tensor_reshape(copy, LEHR_U8, LEHR_INTS(bytes)))
        return false;
    if (bytes == 0)
        return true;
    if (from->freshness != LEHR_DEVICE_IS_NEWER) {
        memcpy(lehr_tensor_for_writing(copy), lehr_tensor_for_reading(buffer), (size_t)bytes);
        return true;
    }
    char *to = lehr_mirror_on(from->device, copy, true);
    if (!to || !from->device->ops->memory->copy(from->device, to, from->bytes, bytes))
        return false;
    lehr_mirror_was_written(copy);
    return true;
}

static lehr_saved_buffer *place_for(lehr_buffer_backup *backup, lehr_tensor *buffer) {
    lehr_context *context = buffer->context;
    backup->by_buffer.arena = &context->arena;
    void **slot = lehr_map_slot(&backup->by_buffer, (const void *)&buffer, sizeof(lehr_tensor *));
    if (slot && !*slot) {
        const lehr_saved_buffer fresh = {buffer, lehr_tensor_create(context, LEHR_U8, LEHR_INTS(0))};
        *slot = fresh.copy ? lehr_arena_copy(&context->arena, &fresh, sizeof fresh) : NULL;
    }
    return slot ? *slot : NULL;
}

static bool back_up(void *user, const char *name, lehr_tensor *tensor, bool is_parameter) {
    (void)name;
    lehr_buffer_backup *backup = user;
    if (is_parameter || tensor->recorded.stamp != tensor->context->recording.graph.stamp || !lehr_is_assigned(tensor))
        return true;
    lehr_saved_buffer *saved = place_for(backup, tensor);
    if (saved && !saved->is_saved)
        saved->is_saved =
            copy_elements(saved->copy, tensor) && LEHR_PUSH(&tensor->context->arena, backup->saved, saved);
    return saved && saved->is_saved;
}

bool lehr_back_up_buffers(lehr_buffer_backup *backup, lehr_module *model) {
    return lehr_visit_state(model, back_up, backup);
}

void lehr_restore_buffers(const lehr_buffer_backup *backup) {
    LEHR_EACH (entry, backup->saved) {
        const lehr_saved_buffer *saved = *entry;
        const int64_t bytes = saved->copy->count;
        if (bytes > 0 && bytes == lehr_bytes_in(saved->buffer)) /* a callback may resize one */
            memcpy(lehr_tensor_for_writing(saved->buffer), lehr_tensor_for_reading(saved->copy), (size_t)bytes);
    }
}
