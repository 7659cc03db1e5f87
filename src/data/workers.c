#include "data/workers.h"

#include <pthread.h>
#include <string.h>

#include "base/threads.h"
#include "data/support.h"
#include "runtime/context.h"
#include "runtime/tensor.h"

enum { MAX_WORKERS = 256 };

/* One thread at a time has it, so it can have a context of its own. */
typedef struct {
    lehr_context *context;
    lehr_tensor *indices;
    lehr_batch batch;
    bool is_loaded;
} request;

/* The requests are a ring, in which taken <= started <= asked. */
struct lehr_workers {
    lehr_context *context;
    const lehr_dataset *data;
    request *requests;
    int capacity;
    pthread_t *threads;
    int thread_count;

    pthread_mutex_t mutex; /* guards what follows, and each is_loaded */
    pthread_cond_t has_work, has_loaded;
    int64_t taken, started, asked;
    bool stops;
};

static request *request_at(const lehr_workers *w, int64_t number) { return &w->requests[number % w->capacity]; }

static void *work(void *workers) {
    lehr_workers *w = workers;
    (void)pthread_mutex_lock(&w->mutex);
    while (!w->stops) {
        if (w->started == w->asked) {
            (void)pthread_cond_wait(&w->has_work, &w->mutex);
            continue;
        }
        request *r = request_at(w, w->started++);
        (void)pthread_mutex_unlock(&w->mutex);
        lehr_check(r->context,
                   w->data->load(w->data->user, lehr_tensor_data(r->indices), lehr_tensor_count(r->indices), r->batch));
        (void)pthread_mutex_lock(&w->mutex);
        r->is_loaded = true;
        (void)pthread_cond_signal(&w->has_loaded);
    }
    (void)pthread_mutex_unlock(&w->mutex);
    return NULL;
}

static void release(void *workers) {
    lehr_workers *w = workers;
    (void)pthread_mutex_lock(&w->mutex);
    w->stops = true;
    (void)pthread_cond_broadcast(&w->has_work);
    (void)pthread_mutex_unlock(&w->mutex);
    for (int i = 0; i < w->thread_count; i++)
        (void)pthread_join(w->threads[i], NULL);
    for (int i = 0; i < w->capacity; i++)
        lehr_context_destroy(w->requests[i].context);
}

static bool pass_on_error(const lehr_workers *w, const request *r) {
    const lehr_status status = lehr_take_status(r->context);
    return status == LEHR_OK || lehr_fail(w->context, status, "%s", lehr_error_message(r->context));
}

static bool prepare_request(const lehr_workers *w, request *r) {
    r->context = lehr_context_create();
    r->indices = lehr_tensor_create(r->context, LEHR_I64, LEHR_INTS(0));
    r->batch.inputs = lehr_tensor_create(r->context, w->data->input_dtype, LEHR_INTS(0));
    r->batch.targets = lehr_tensor_create(r->context, w->data->target_dtype, LEHR_INTS(0));
    return pass_on_error(w, r);
}

static bool start_threads(lehr_workers *w) {
    int cause = 0;
    while (w->thread_count < w->data->workers && !(cause = lehr_start_thread(&w->threads[w->thread_count], work, w)))
        w->thread_count++;
    return !cause || lehr_fail(w->context, LEHR_ERROR_MEMORY, "cannot start %d workers for %s: %s; use fewer",
                               w->data->workers, w->data->name, strerror(cause));
}

lehr_workers *lehr_workers_create(lehr_context *context, const lehr_dataset *data) {
    if (data->workers < 1 || data->workers > MAX_WORKERS) {
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "%s has %d workers; use 0 to %d", data->name, data->workers,
                  MAX_WORKERS);
        return NULL;
    }
    const lehr_workers initial = {.context = context,
                                  .data = data,
                                  .requests = LEHR_NEW(&context->arena, request, data->workers + 1),
                                  .capacity = data->workers + 1,
                                  .threads = LEHR_NEW(&context->arena, pthread_t, data->workers),
                                  .mutex = PTHREAD_MUTEX_INITIALIZER,
                                  .has_work = PTHREAD_COND_INITIALIZER,
                                  .has_loaded = PTHREAD_COND_INITIALIZER};
    lehr_workers *w = lehr_arena_copy(&context->arena, &initial, sizeof initial);
    bool ok = w && initial.requests && initial.threads && lehr_defer(context, release, w);
    for (int i = 0; ok && i < w->capacity; i++)
        ok = prepare_request(w, &w->requests[i]);
    return ok && start_threads(w) ? w : NULL;
}

/* Only the caller's thread changes `taken` and `asked`, so it reads them without the mutex. */

bool lehr_workers_have_room(const lehr_workers *w) { return w->asked - w->taken < w->capacity; }

bool lehr_workers_ask(lehr_workers *w, const int64_t *indices, int64_t count, lehr_batch batch) {
    request *r = request_at(w, w->asked);
    (void)lehr_take_status(r->context); /* of a request that was cancelled */
    if (!lehr_stack(r->indices, count, LEHR_SCALAR))
        return pass_on_error(w, r);
    memcpy(lehr_tensor_data(r->indices), indices, (size_t)count * sizeof *indices);
    batch.inputs = r->batch.inputs;
    batch.targets = r->batch.targets;
    r->batch = batch;
    (void)pthread_mutex_lock(&w->mutex);
    r->is_loaded = false;
    w->asked++;
    (void)pthread_cond_signal(&w->has_work);
    (void)pthread_mutex_unlock(&w->mutex);
    return true;
}

bool lehr_workers_have_next(const lehr_workers *w, const int64_t *indices, int64_t count, lehr_batch batch) {
    const request *r = request_at(w, w->taken);
    return w->taken < w->asked && r->batch.epoch == batch.epoch && r->batch.seed == batch.seed &&
           r->batch.training == batch.training && lehr_tensor_count(r->indices) == count &&
           memcmp(lehr_tensor_data(r->indices), indices, (size_t)count * sizeof *indices) == 0;
}

/* The two trade their storage, so nothing is copied. */
static bool move_tensor(lehr_tensor *from, lehr_tensor *to) {
    if (!lehr_check(to->context, lehr_tensor_resize(to, lehr_tensor_shape(from))))
        return false;
    lehr_swap_storage(to, from);
    from->mirror.freshness = LEHR_HOST_IS_NEWER; /* so that no worker turns to the device */
    for (int axis = 0; axis < from->rank; axis++) {
        const lehr_mark mark = from->mark[axis];
        if (lehr_is_marked(from, axis))
            lehr_mark_dynamic_range(to, axis, lehr_atom_of(&from->context->sizes, mark.symbol)->name, mark.min,
                                    mark.max);
    }
    return !lehr_failed(to->context);
}

/* With the mutex held. */
static const request *await_request(lehr_workers *w, int64_t number) {
    const request *r = request_at(w, number);
    while (!r->is_loaded)
        (void)pthread_cond_wait(&w->has_loaded, &w->mutex);
    return r;
}

void lehr_workers_upload_next(void *workers) {
    lehr_workers *w = workers;
    lehr_device *device = w->context->device;
    if (w->taken == w->asked || !device->ops->memory)
        return;
    (void)pthread_mutex_lock(&w->mutex);
    const request *r = await_request(w, w->taken);
    (void)pthread_mutex_unlock(&w->mutex);
    lehr_mirror_ahead(device, r->batch.inputs);
    lehr_mirror_ahead(device, r->batch.targets);
}

bool lehr_workers_take(lehr_workers *w, lehr_batch batch) {
    (void)pthread_mutex_lock(&w->mutex);
    const request *r = await_request(w, w->taken++);
    (void)pthread_mutex_unlock(&w->mutex);
    return pass_on_error(w, r) && move_tensor(r->batch.inputs, batch.inputs) &&
           move_tensor(r->batch.targets, batch.targets);
}

void lehr_workers_cancel(lehr_workers *w) {
    if (!w)
        return;
    (void)pthread_mutex_lock(&w->mutex);
    w->asked = w->started;
    while (w->taken < w->asked)
        await_request(w, w->taken++);
    (void)pthread_mutex_unlock(&w->mutex);
}
