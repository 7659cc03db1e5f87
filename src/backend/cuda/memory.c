#include "backend/cuda/memory.h"

#include <string.h>

#include "backend/cuda/data_link.h"
#include "base/integers.h"

enum {
    HALF_BYTES = 4 << 20, /* of a queue's pinned memory */
    GRAIN = 512,
    MOST_SPARE_BLOCKS = 64,
};

/* What a device that only compiles is taken to have. */
static const int64_t usual_bytes = INT64_C(80) << 30;

/* Freeing a block waits for the GPU. So one that is released is kept as a spare, for a program that makes a new tensor
 * for each batch. */
struct lehr_gpu_block {
    char *address;
    int64_t bytes;
    int64_t released_at; /* the count of waits; work that uses the block may be queued until the next */
    lehr_gpu_block *next_spare;
};

/* Blocks */

static void free_bytes(lehr_gpu *gpu, char *address, int64_t bytes) {
    if (lehr_is_shared(&gpu->base))
        gpu->base.allocator.release(gpu->base.allocator.user, address);
    else
        (void)gpu->driver.release(lehr_device_address(address));
    gpu->held_bytes -= bytes;
}

static void free_spares_past(lehr_gpu *gpu, int kept) {
    lehr_gpu_block **link = &gpu->spare_blocks;
    for (; *link && kept > 0; kept--)
        link = &(*link)->next_spare;
    if (*link)
        (void)gpu->driver.wait_for_stream(gpu->work.stream); /* a fault is reported by the next wait too */
    for (; *link; *link = (*link)->next_spare)
        free_bytes(gpu, (*link)->address, (*link)->bytes);
}

static int64_t unused_bytes(const lehr_gpu *gpu) {
    size_t unused = 0, total;
    return lehr_gpu_check(gpu, gpu->driver.memory_info(&unused, &total), "tell its free memory") ? (int64_t)unused : 0;
}

static void report_shortage(const lehr_gpu *gpu, int64_t bytes, const char *user) {
    const int64_t unused = unused_bytes(gpu);
    const bool in_gib = bytes >= 1 << 30;
    const double unit = in_gib ? 1 << 30 : 1 << 20;
    const char *name = in_gib ? "GiB" : "MiB";
    lehr_error_set(gpu->base.request.error, LEHR_ERROR_MEMORY,
                   "%s needs %.1f %s and cuda:%d has %.1f %s free, beside the %.1f %s that lehr holds; set "
                   "microbatch_size=auto, or use a smaller batch or model",
                   user, (double)bytes / unit, name, gpu->base.request.index, (double)unused / unit, name,
                   (double)gpu->held_bytes / unit, name);
}

static CUresult ask_allocator(const lehr_gpu *gpu, CUdeviceptr *address, int64_t bytes) {
    if (!lehr_is_shared(&gpu->base))
        return gpu->driver.allocate(address, (size_t)bytes);
    void *block = NULL;
    gpu->base.allocator.allocate(gpu->base.allocator.user, bytes, &block);
    *address = lehr_device_address(block);
    return block ? LEHR_CUDA_SUCCESS : LEHR_CUDA_ERROR_OUT_OF_MEMORY;
}

static char *new_bytes(lehr_gpu *gpu, int64_t bytes, const char *user) {
    CUdeviceptr address = 0;
    CUresult result = ask_allocator(gpu, &address, bytes);
    if (result == LEHR_CUDA_ERROR_OUT_OF_MEMORY && gpu->spare_blocks) {
        free_spares_past(gpu, 0);
        result = ask_allocator(gpu, &address, bytes);
    }
    if (result == LEHR_CUDA_ERROR_OUT_OF_MEMORY)
        report_shortage(gpu, bytes, user);
    if (!lehr_gpu_check(gpu, result, "allocate memory"))
        return NULL;
    gpu->held_bytes += bytes;
    gpu->base.peak_bytes = lehr_max(gpu->base.peak_bytes, gpu->held_bytes);
    return (char *)(uintptr_t)address;
}

static char *take_spare(lehr_gpu *gpu, int64_t bytes) {
    for (lehr_gpu_block **link = &gpu->spare_blocks; *link; link = &(*link)->next_spare) {
        const lehr_gpu_block *block = *link;
        if (block->bytes == bytes && block->released_at < gpu->waits) {
            *link = block->next_spare;
            return block->address;
        }
    }
    return NULL;
}

static char *allocate(lehr_device *device, int64_t wanted) {
    lehr_gpu *gpu = (lehr_gpu *)device;
    const int64_t bytes = lehr_round_up(lehr_max(wanted, 1), GRAIN);
    char *address = take_spare(gpu, bytes);
    if (address || !lehr_gpu_enter(gpu) || !(address = new_bytes(gpu, bytes, "a tensor")))
        return address;
    void **slot = lehr_map_slot(&gpu->blocks, &address, sizeof address);
    if (slot && !*slot)
        *slot = LEHR_NEW(&gpu->arena, lehr_gpu_block, 1);
    if (!slot || !*slot) {
        free_bytes(gpu, address, bytes);
        return NULL;
    }
    *(lehr_gpu_block *)*slot = (lehr_gpu_block){address, bytes};
    return address;
}

static void release(lehr_device *device, char *address) {
    lehr_gpu *gpu = (lehr_gpu *)device;
    lehr_gpu_block *block = lehr_map_find(&gpu->blocks, &address, sizeof address);
    block->released_at = gpu->waits;
    block->next_spare = gpu->spare_blocks;
    gpu->spare_blocks = block;
    (void)gpu->driver.set_context(gpu->context);
    free_spares_past(gpu, lehr_is_shared(device) ? 0 : MOST_SPARE_BLOCKS);
}

static int64_t available_bytes(lehr_device *device) {
    lehr_gpu *gpu = (lehr_gpu *)device;
    if (!gpu->context)
        return usual_bytes;
    if (!lehr_gpu_enter(gpu))
        return 0;
    free_spares_past(gpu, 0);
    return unused_bytes(gpu) + gpu->workspace_bytes;
}

bool lehr_reserve_workspace(lehr_gpu *gpu, int64_t bytes) {
    if (bytes <= gpu->workspace_bytes)
        return true;
    if (gpu->workspace) {
        if (!lehr_wait_for_gpu(gpu, "run a step"))
            return false;
        free_bytes(gpu, gpu->workspace, gpu->workspace_bytes);
    }
    gpu->workspace = new_bytes(gpu, bytes, "the step");
    gpu->workspace_bytes = gpu->workspace ? bytes : 0;
    return gpu->workspace != NULL;
}

bool lehr_end_gpu_run(lehr_gpu *gpu) {
    if (!lehr_is_shared(&gpu->base))
        return true;
    if (gpu->workspace)
        free_bytes(gpu, gpu->workspace, gpu->workspace_bytes);
    gpu->workspace = NULL;
    gpu->workspace_bytes = 0;
    return lehr_gpu_check(gpu, gpu->driver.record_event(gpu->has_run, gpu->work.stream), "run a step");
}

/* The earlier stream may have been destroyed, so only an event refers to it. */
static void use_stream(lehr_device *device, void *stream) {
    lehr_gpu *gpu = (lehr_gpu *)device;
    if (stream == gpu->work.stream || !lehr_gpu_enter(gpu))
        return;
    if (!gpu->borrows_stream)
        (void)gpu->driver.destroy_stream(gpu->work.stream);
    gpu->borrows_stream = true;
    gpu->work.stream = stream;
    lehr_gpu_check(gpu, gpu->driver.order_after_event(stream, gpu->has_run, 0), "change its stream");
}

/* Copies */

static void forget_copies(lehr_gpu_queue *q) {
    q->is_copying[0] = q->is_copying[1] = false;
    q->used = 0;
}

/* The stream of work is ordered after every upload ahead, so this waits for those too. */
bool lehr_wait_for_gpu(lehr_gpu *gpu, const char *action) {
    if (!(gpu->data_link.comm ? lehr_poll_gpu(gpu, action)
                              : lehr_gpu_check(gpu, gpu->driver.wait_for_stream(gpu->work.stream), action)))
        return false;
    forget_copies(&gpu->work);
    forget_copies(&gpu->ahead);
    gpu->waits++;
    return true;
}

static bool turn_to_other_half(const lehr_gpu *gpu, lehr_gpu_queue *q) {
    if (!lehr_gpu_check(gpu, gpu->driver.record_event(q->is_copied[q->half], q->stream), "upload"))
        return false;
    q->is_copying[q->half] = true;
    q->half = !q->half;
    q->used = 0;
    return !q->is_copying[q->half] || lehr_gpu_check(gpu, gpu->driver.wait_for_event(q->is_copied[q->half]), "upload");
}

static bool upload_through(const lehr_gpu *gpu, lehr_gpu_queue *q, char *to, const char *from, int64_t bytes) {
    for (int64_t done = 0, piece; done < bytes; done += piece) {
        if (q->used == HALF_BYTES && !turn_to_other_half(gpu, q))
            return false;
        piece = lehr_min(bytes - done, HALF_BYTES - q->used);
        const void *staged = memcpy(q->pinned + (int64_t)q->half * HALF_BYTES + q->used, from + done, (size_t)piece);
        q->used += lehr_round_up(piece, GRAIN);
        if (!lehr_gpu_check(gpu, gpu->driver.upload(lehr_device_address(to + done), staged, (size_t)piece, q->stream),
                            "upload"))
            return false;
    }
    return true;
}

static bool upload(lehr_device *device, char *to, const void *from, int64_t bytes) {
    lehr_gpu *gpu = (lehr_gpu *)device;
    return lehr_gpu_enter(gpu) && upload_through(gpu, &gpu->work, to, from, bytes);
}

static bool upload_ahead(lehr_device *device, char *to, const void *from, int64_t bytes) {
    lehr_gpu *gpu = (lehr_gpu *)device;
    return lehr_gpu_enter(gpu) && upload_through(gpu, &gpu->ahead, to, from, bytes) &&
           lehr_gpu_check(gpu, gpu->driver.record_event(gpu->is_uploaded, gpu->ahead.stream), "upload") &&
           lehr_gpu_check(gpu, gpu->driver.order_after_event(gpu->work.stream, gpu->is_uploaded, 0), "upload");
}

static bool copy(lehr_device *device, char *to, const char *from, int64_t bytes) {
    lehr_gpu *gpu = (lehr_gpu *)device;
    return lehr_gpu_enter(gpu) && lehr_gpu_check(gpu,
                                                 gpu->driver.copy(lehr_device_address(to), lehr_device_address(from),
                                                                  (size_t)bytes, gpu->work.stream),
                                                 "copy memory");
}

/* It may use both halves, since the stream is done with earlier uploads by the time that it gets to this copy. */
static bool download(lehr_device *device, void *to, const char *from, int64_t bytes) {
    lehr_gpu *gpu = (lehr_gpu *)device;
    const lehr_gpu_queue *q = &gpu->work;
    if (!lehr_gpu_enter(gpu))
        return false;
    for (int64_t done = 0, piece; done < bytes; done += piece) {
        piece = lehr_min(bytes - done, 2L * HALF_BYTES);
        const CUresult result =
            gpu->driver.download(q->pinned, lehr_device_address(from + done), (size_t)piece, q->stream);
        if (!lehr_gpu_check(gpu, result, "download") || !lehr_wait_for_gpu(gpu, "run a step"))
            return false;
        memcpy((char *)to + done, q->pinned, (size_t)piece);
    }
    return bytes > 0 || lehr_wait_for_gpu(gpu, "run a step");
}

const lehr_memory_ops lehr_gpu_memory = {
    .allocate = allocate,
    .release = release,
    .upload = upload,
    .upload_ahead = upload_ahead,
    .copy = copy,
    .download = download,
    .available_bytes = available_bytes,
    .use_stream = use_stream,
};

/* Opening and closing */

static bool open_event(const lehr_gpu *gpu, CUevent *event) {
    return lehr_gpu_check(gpu, gpu->driver.create_event(event, LEHR_CU_EVENT_DISABLE_TIMING), "make an event");
}

static bool open_queue(const lehr_gpu *gpu, lehr_gpu_queue *q) {
    const lehr_driver *driver = &gpu->driver;
    return lehr_gpu_check(gpu, driver->create_stream(&q->stream, LEHR_CU_STREAM_NON_BLOCKING), "make a stream") &&
           lehr_gpu_check(gpu, driver->allocate_pinned((void **)&q->pinned, 2UL * HALF_BYTES, 0), "pin memory") &&
           open_event(gpu, &q->is_copied[0]) && open_event(gpu, &q->is_copied[1]);
}

bool lehr_open_gpu_memory(lehr_gpu *gpu) {
    gpu->blocks.arena = &gpu->arena;
    return open_queue(gpu, &gpu->work) && open_queue(gpu, &gpu->ahead) && open_event(gpu, &gpu->is_uploaded) &&
           open_event(gpu, &gpu->has_run);
}

static void close_queue(const lehr_driver *driver, const lehr_gpu_queue *q, bool borrows_stream) {
    if (q->stream || borrows_stream)
        (void)driver->wait_for_stream(q->stream);
    if (q->stream && !borrows_stream)
        (void)driver->destroy_stream(q->stream);
    if (q->pinned)
        (void)driver->release_pinned(q->pinned);
    for (int half = 0; half < 2; half++)
        if (q->is_copied[half])
            (void)driver->destroy_event(q->is_copied[half]);
}

void lehr_close_gpu_memory(lehr_gpu *gpu) {
    free_spares_past(gpu, 0);
    close_queue(&gpu->driver, &gpu->ahead, false);
    close_queue(&gpu->driver, &gpu->work, gpu->borrows_stream);
    if (gpu->has_run)
        (void)gpu->driver.destroy_event(gpu->has_run);
    if (gpu->is_uploaded)
        (void)gpu->driver.destroy_event(gpu->is_uploaded);
    if (gpu->workspace)
        free_bytes(gpu, gpu->workspace, gpu->workspace_bytes);
}
