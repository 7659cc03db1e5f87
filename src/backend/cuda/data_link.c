#include "backend/cuda/data_link.h"

#include <string.h>

#include "backend/cuda/memory.h"
#include "base/clock.h"
#include "base/environment.h"

/* Whether a call of NCCL went well. If not, the link is broken for good. Aborting it ends NCCL's kernels. */
static bool check(lehr_gpu *gpu, ncclResult_t result, const char *action) {
    lehr_data_link *d = &gpu->data_link;
    if (result == LEHR_NCCL_SUCCESS)
        return true;
    if (d->comm)
        (void)d->nccl.abort(d->comm);
    d->comm = NULL;
    d->host->is_broken = true;
    return lehr_error_set(gpu->base.request.error, LEHR_ERROR_RANKS,
                          "NCCL failed to %s on cuda:%d: %s; set NCCL_DEBUG=WARN to see why, and resume from a "
                          "checkpoint",
                          action, gpu->base.request.index, d->nccl.error_string(result));
}

/* Transfers */

/* NCCL's own collectives take one count for all ranks, and the last shards may be short or empty. So a transfer is a
 * group of sends and receives. Both ends leave out an empty one. */
static ncclResult_t post_all(const lehr_data_link *d, const lehr_transfer *t) {
    const int rank = d->host->table.rank;
    const bool gathers = t->kind == LEHR_ALL_GATHER;
    const lehr_range own = lehr_shard_of(t->bytes, t->shard_bytes, rank);
    ncclResult_t result = LEHR_NCCL_SUCCESS;
    for (int peer = 0; result == LEHR_NCCL_SUCCESS && peer < d->host->table.rank_count; peer++) {
        if (gathers && peer == rank)
            continue;
        const lehr_range theirs = lehr_shard_of(t->bytes, t->shard_bytes, peer);
        const lehr_range sent = gathers ? own : theirs;
        const lehr_range received = gathers ? theirs : (lehr_range){peer * own.count, own.count};
        if (sent.count > 0)
            result = d->nccl.send((char *)t->whole + sent.start, (size_t)sent.count, LEHR_NCCL_UINT8, peer, d->comm,
                                  d->stream);
        if (received.count > 0 && result == LEHR_NCCL_SUCCESS)
            result = d->nccl.receive((char *)(gathers ? t->whole : t->shards) + received.start, (size_t)received.count,
                                     LEHR_NCCL_UINT8, peer, d->comm, d->stream);
    }
    return result;
}

/* A group is ended even after a failure, since NCCL would otherwise put the thread's later calls into it. */
static ncclResult_t post_group(const lehr_data_link *d, const lehr_transfer *t) {
    const ncclResult_t started = d->nccl.start_group();
    if (started != LEHR_NCCL_SUCCESS)
        return started;
    const ncclResult_t posted = post_all(d, t), ended = d->nccl.end_group();
    return posted != LEHR_NCCL_SUCCESS ? posted : ended;
}

static bool make_events(lehr_gpu *gpu, int count) {
    lehr_data_link *d = &gpu->data_link;
    while (d->events.count < count) {
        CUevent event;
        if (!lehr_gpu_check(gpu, gpu->driver.create_event(&event, LEHR_CU_EVENT_DISABLE_TIMING), "make an event"))
            return false;
        if (!LEHR_PUSH(&gpu->arena, d->events, event)) {
            (void)gpu->driver.destroy_event(event);
            return false;
        }
    }
    return true;
}

/* A wait takes an event as it is at the time of the call, so one event serves both ends of the transfer. */
bool lehr_queue_transfer(lehr_gpu *gpu, const lehr_transfer *transfer, int number) {
    lehr_data_link *d = &gpu->data_link;
    const lehr_driver *driver = &gpu->driver;
    if (d->host->is_broken)
        return lehr_lose_contact(d->host, gpu->base.request.error);
    if (!make_events(gpu, number + 1))
        return false;
    CUevent event = d->events.at[number];
    return lehr_gpu_check(gpu, driver->record_event(event, gpu->work.stream), "start a transfer") &&
           lehr_gpu_check(gpu, driver->order_after_event(d->stream, event, 0), "start a transfer") &&
           check(gpu, post_group(d, transfer), "start a transfer") &&
           lehr_gpu_check(gpu, driver->record_event(event, d->stream), "start a transfer") &&
           (d->host->overlaps || lehr_order_after_transfer(gpu, number));
}

bool lehr_order_after_transfer(lehr_gpu *gpu, int number) {
    const CUresult result = gpu->driver.order_after_event(gpu->work.stream, gpu->data_link.events.at[number], 0);
    return lehr_gpu_check(gpu, result, "finish a transfer");
}

bool lehr_poll_gpu(lehr_gpu *gpu, const char *action) {
    lehr_data_link *d = &gpu->data_link;
    CUresult result;
    ncclResult_t asked, error = LEHR_NCCL_SUCCESS;
    d->host->activity.wait = LEHR_WAITS_FOR_DEVICE;
    for (const double since = lehr_seconds();; lehr_idle(since)) {
        result = gpu->driver.query_stream(gpu->work.stream);
        asked = d->nccl.async_error(d->comm, &error);
        if (result != LEHR_CUDA_ERROR_NOT_READY || asked != LEHR_NCCL_SUCCESS || error != LEHR_NCCL_SUCCESS)
            break;
    }
    d->host->activity.wait = LEHR_WAITS_FOR_NOTHING;
    return check(gpu, asked != LEHR_NCCL_SUCCESS ? asked : error, "finish a transfer") &&
           lehr_gpu_check(gpu, result, action);
}

/* Connecting */

/* What each rank tells the others. */
typedef struct {
    CUuuid gpu;
    bool wants_nccl, is_ready;
    ncclUniqueId id; /* rank 0's counts */
} introduction;

static bool introduce(lehr_gpu *gpu, introduction *all, const introduction *mine) {
    lehr_link *host = gpu->data_link.host;
    all[host->table.rank] = *mine;
    const lehr_transfer gather = {LEHR_ALL_GATHER, all, .bytes = host->table.rank_count * (int64_t)sizeof *all,
                                  .shard_bytes = sizeof *all};
    return lehr_make_transfer(host, &gather, gpu->base.request.error);
}

/* Finds the first two ranks that have the same GPU. */
static bool find_shared_gpu(const introduction *all, int ranks, int *first, int *second) {
    for (*second = 1; *second < ranks; ++*second)
        for (*first = 0; *first < *second; ++*first)
            if (memcmp(&all[*first].gpu, &all[*second].gpu, sizeof all->gpu) == 0)
                return true;
    return false;
}

static bool wants_nccl(void) {
    const char *setting = lehr_variable("LEHR_NCCL");
    return !setting || strcmp(setting, "0") != 0;
}

/* NCCL needs a GPU for each rank. Sets `uses_nccl` alike on all ranks. */
static bool choose_transport(lehr_gpu *gpu, introduction *all) {
    lehr_data_link *d = &gpu->data_link;
    introduction mine = {.wants_nccl = wants_nccl()};
    if (!lehr_gpu_check(gpu, gpu->driver.device_uuid(&mine.gpu, gpu->number), "tell its UUID") ||
        !introduce(gpu, all, &mine))
        return false;
    d->uses_nccl = true;
    for (int rank = 0; rank < d->host->table.rank_count; rank++)
        d->uses_nccl &= all[rank].wants_nccl;
    int first, second;
    if (!d->uses_nccl || !find_shared_gpu(all, d->host->table.rank_count, &first, &second))
        return true;
    d->uses_nccl = false;
    return d->host->may_share_devices ||
           lehr_error_set(gpu->base.request.error, LEHR_ERROR_ARGUMENT,
                          "ranks %d and %d would share one GPU, on a host that has %d GPU%s; start one rank for each "
                          "GPU at most, with device=cuda, or set LEHR_NCCL=0 to let them share",
                          first, second, gpu->driver.gpus, gpu->driver.gpus > 1 ? "s" : "");
}

/* Joining waits for all ranks, so each first says whether it will come. */
static bool join_nccl(lehr_gpu *gpu, introduction *all) {
    lehr_data_link *d = &gpu->data_link;
    const lehr_collectives *ranks = &d->host->table;
    introduction mine = {0};
    mine.is_ready =
        lehr_load_nccl(&d->nccl, gpu->driver.cuda_version, gpu->base.request.error) &&
        (d->stream ||
         lehr_gpu_check(gpu, gpu->driver.create_stream(&d->stream, LEHR_CU_STREAM_NON_BLOCKING), "make a stream")) &&
        (ranks->rank > 0 || check(gpu, d->nccl.new_id(&mine.id), "start"));
    if (!introduce(gpu, all, &mine))
        return false;
    for (int rank = 0; rank < ranks->rank_count; rank++)
        if (!all[rank].is_ready)
            return lehr_error_set(gpu->base.request.error, LEHR_ERROR_RANKS,
                                  "rank %d cannot start NCCL; see its own error", rank);
    return check(gpu, d->nccl.join(&d->comm, ranks->rank_count, all[0].id, ranks->rank), "connect the ranks");
}

/* Each rank sends each a number that names them both. That also has NCCL open all of its connections. */
static bool test_nccl(lehr_gpu *gpu) {
    const lehr_collectives *ranks = &gpu->data_link.host->table;
    const int count = ranks->rank_count;
    const int64_t bytes = count * (int64_t)sizeof(int64_t);
    int64_t *numbers = LEHR_NEW(&gpu->arena, int64_t, count);
    char *block = numbers ? lehr_gpu_memory.allocate(&gpu->base, 2 * bytes) : NULL;
    if (!block)
        return false;
    for (int peer = 0; peer < count; peer++)
        numbers[peer] = (int64_t)ranks->rank * count + peer;
    const lehr_transfer transfer = {LEHR_ALL_TO_ALL, block, block + bytes, bytes, sizeof *numbers};
    bool ok = lehr_gpu_memory.upload(&gpu->base, block, numbers, bytes) && lehr_queue_transfer(gpu, &transfer, 0) &&
              lehr_order_after_transfer(gpu, 0) && lehr_gpu_memory.download(&gpu->base, numbers, block + bytes, bytes);
    lehr_gpu_memory.release(&gpu->base, block);
    for (int peer = 0; ok && peer < count; peer++)
        if (numbers[peer] != (int64_t)peer * count + ranks->rank)
            ok = lehr_error_set(gpu->base.request.error, LEHR_ERROR_DEVICE,
                                "NCCL brought cuda:%d wrong data from rank %d; set NCCL_P2P_DISABLE=1, or "
                                "LEHR_NCCL=0 to exchange through the host's memory",
                                gpu->base.request.index, peer);
    return ok;
}

const char *lehr_nccl_version(lehr_device *device) {
    lehr_gpu *gpu = (lehr_gpu *)device;
    lehr_nccl *nccl = &gpu->data_link.nccl;
    if (!wants_nccl())
        return "turned off by LEHR_NCCL=0";
    int code = 0;
    if (!lehr_load_nccl(nccl, gpu->driver.cuda_version, device->request.error) ||
        !check(gpu, nccl->version(&code), "tell its version"))
        return NULL;
    const int major_unit = code < 10000 ? 1000 : 10000; /* the encoding changed in NCCL 2.9 */
    return lehr_format(&gpu->arena, "%d.%d.%d", code / major_unit, code % major_unit / 100, code % 100);
}

bool lehr_connect_gpus(lehr_device *device, lehr_link *link) {
    lehr_gpu *gpu = (lehr_gpu *)device;
    lehr_data_link *d = &gpu->data_link;
    if (d->is_connected || !gpu->context)
        return true;
    d->host = link;
    introduction *all = LEHR_NEW(&gpu->arena, introduction, link->table.rank_count);
    d->is_connected = all && lehr_gpu_enter(gpu) && choose_transport(gpu, all) &&
                      (!d->uses_nccl || (join_nccl(gpu, all) && test_nccl(gpu)));
    return d->is_connected;
}

/* Destroying a communicator waits for the other ranks, which may be waiting for this one. Aborting it does not. */
void lehr_close_data_link(lehr_gpu *gpu) {
    lehr_data_link *d = &gpu->data_link;
    if (d->comm)
        (void)d->nccl.abort(d->comm);
    d->comm = NULL;
    if (d->stream) {
        (void)gpu->driver.wait_for_stream(d->stream);
        (void)gpu->driver.destroy_stream(d->stream);
    }
    LEHR_EACH (event, d->events)
        (void)gpu->driver.destroy_event(*event);
}
