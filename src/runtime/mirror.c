#include "runtime/mirror.h"

#include <string.h>

#include "runtime/sharding.h"

const void *lehr_tensor_for_reading(const lehr_tensor *tensor) {
    if (!tensor)
        return NULL;
    lehr_mirror *mirror = &((lehr_tensor *)tensor)->mirror;
    if (mirror->freshness == LEHR_DEVICE_IS_NEWER &&
        mirror->device->ops->memory->download(mirror->device, tensor->memory.bytes, mirror->bytes,
                                              lehr_bytes_in(tensor)))
        mirror->freshness = LEHR_BOTH_ARE_CURRENT;
    return tensor->memory.bytes;
}

void *lehr_tensor_for_writing(lehr_tensor *tensor) {
    if (!lehr_tensor_for_reading(tensor))
        return NULL;
    if (tensor->is_as_filled)
        tensor->is_as_filled = false;
    if (tensor->mirror.freshness == LEHR_BOTH_ARE_CURRENT)
        tensor->mirror.freshness = LEHR_HOST_IS_NEWER;
    return tensor->memory.bytes;
}

void lehr_tensor_write_part(lehr_tensor *tensor, int64_t offset, const void *from, int64_t bytes) {
    lehr_mirror *mirror = &tensor->mirror;
    const bool is_on_device = mirror->freshness == LEHR_BOTH_ARE_CURRENT &&
                              mirror->device->ops->memory->upload(mirror->device, mirror->bytes + offset, from, bytes);
    char *on_host = is_on_device ? tensor->memory.bytes : lehr_tensor_for_writing(tensor);
    memcpy(on_host + offset, from, (size_t)bytes);
}

/* Loader threads call this on shared tensors, so it writes a flag only if that changes it. */
void *lehr_tensor_data(const lehr_tensor *tensor) {
    lehr_tensor *exposed = (lehr_tensor *)tensor;
    if (!exposed || !lehr_need_whole(exposed, "tensor_data"))
        return NULL;
    if (!exposed->mirror.is_exposed)
        exposed->mirror.is_exposed = true;
    return lehr_tensor_for_writing(exposed);
}

bool lehr_travels_in_block(const lehr_tensor *tensor) {
    enum { MOST_BYTES = 64 };
    return lehr_bytes_in(tensor) <= MOST_BYTES || tensor->is_borrowed;
}

void lehr_release_mirror(lehr_tensor *tensor) {
    lehr_mirror *mirror = &tensor->mirror;
    if (mirror->bytes)
        mirror->device->ops->memory->release(mirror->device, mirror->bytes);
    *mirror = (lehr_mirror){.is_exposed = mirror->is_exposed};
}

static bool make_room(lehr_device *device, lehr_tensor *tensor) {
    lehr_mirror *mirror = &tensor->mirror;
    const int64_t bytes = lehr_bytes_in(tensor);
    if (mirror->device == device && bytes <= mirror->capacity)
        return true;
    lehr_tensor_for_reading(tensor);
    if (mirror->freshness == LEHR_DEVICE_IS_NEWER) /* the only good copy could not be fetched */
        return false;
    lehr_release_mirror(tensor);
    char *block = device->ops->memory->allocate(device, bytes);
    if (block)
        *mirror = (lehr_mirror){device, block, bytes, .is_exposed = mirror->is_exposed};
    return block != NULL;
}

char *lehr_mirror_on(lehr_device *device, lehr_tensor *tensor, bool is_overwritten) {
    lehr_mirror *mirror = &tensor->mirror;
    if (!make_room(device, tensor))
        return NULL;
    if (mirror->freshness == LEHR_HOST_IS_NEWER && !is_overwritten) {
        if (!device->ops->memory->upload(device, mirror->bytes, tensor->memory.bytes, lehr_bytes_in(tensor)))
            return NULL;
        mirror->freshness = mirror->is_exposed ? LEHR_HOST_IS_NEWER : LEHR_BOTH_ARE_CURRENT;
    }
    return mirror->bytes;
}

void lehr_mirror_was_written(lehr_tensor *tensor) {
    tensor->mirror.freshness = LEHR_DEVICE_IS_NEWER;
    if (tensor->mirror.is_exposed)
        lehr_tensor_for_writing(tensor);
}

void lehr_mirror_ahead(lehr_device *device, lehr_tensor *tensor) {
    lehr_mirror *mirror = &tensor->mirror;
    if (mirror->freshness != LEHR_HOST_IS_NEWER || lehr_travels_in_block(tensor) || !make_room(device, tensor) ||
        !device->ops->memory->upload_ahead(device, mirror->bytes, tensor->memory.bytes, lehr_bytes_in(tensor)))
        return;
    mirror->freshness = LEHR_BOTH_ARE_CURRENT;
    mirror->is_exposed = false;
}

void lehr_swap_storage(lehr_tensor *a, lehr_tensor *b) {
    const lehr_tensor old = *a;
    a->memory = b->memory;
    a->mirror = b->mirror;
    a->is_borrowed = b->is_borrowed;
    b->memory = old.memory;
    b->mirror = old.mirror;
    b->is_borrowed = old.is_borrowed;
}
