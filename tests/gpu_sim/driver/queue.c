#include "driver/queue.h"

#include <stdlib.h>

#include "driver/host_guard.h"
#include "driver/trace.h"
#include "machine/memory.h"

typedef struct {
    sim_work work;
    int stream;
    sim_moment moment; /* its own end */
} item;

sim_stream sim_streams[SIM_MAX_STREAMS];

/* In the order of the calls, which is one that the streams allow. */
static SIM_ARRAY(item *) pending;
/* The copies and the libraries' calls that are pending, or that some pending work does not follow. */
static SIM_ARRAY(item *) copies;
static sim_moment host; /* all that the host has waited for, which is all that has run */
static uint64_t work_count;

void sim_join(sim_moment *moment, const sim_moment *other) {
    for (int s = 0; s < SIM_MAX_STREAMS; s++)
        moment->after[s] = SIM_MAX(moment->after[s], other->after[s]);
}

static bool is_before(const item *it, const sim_moment *moment) {
    return it->moment.after[it->stream] <= moment->after[it->stream];
}

bool sim_has_passed(const sim_moment *moment) {
    for (int s = 0; s < SIM_MAX_STREAMS; s++)
        if (moment->after[s] > host.after[s])
            return false;
    return true;
}

/* The default stream and the blocking ones wait for each other. */
static void join_implicitly(sim_stream *stream) {
    const sim_stream *standard = &sim_streams[stream->device];
    if (stream->is_blocking)
        sim_join(&stream->end, &standard->end);
    for (int s = 0; stream == standard && s < SIM_MAX_STREAMS; s++)
        if (sim_streams[s].is_blocking && sim_streams[s].device == stream->device)
            sim_join(&stream->end, &sim_streams[s].end);
}

void sim_enqueue(sim_stream *stream, sim_work work) {
    item *it = sim_allocate(sizeof *it);
    join_implicitly(stream);
    sim_join(&stream->end, &host);
    stream->end.after[stream - sim_streams] = ++work_count;
    stream->was_polled = false;
    *it = (item){work, (int)(stream - sim_streams), stream->end};
    SIM_APPEND(pending) = it;
    if (work.kind == SIM_COPY || work.kind == SIM_CALL)
        SIM_APPEND(copies) = it;
}

typedef SIM_ARRAY(sim_hazard) hazard_list;

static void add_accesses(hazard_list *list, const sim_work *work) {
    const sim_copy *copy = work->kind == SIM_COPY ? &work->copy : &(sim_copy){0};
    if (copy->to)
        SIM_APPEND(*list) = (sim_hazard){copy->to, copy->size, true};
    if (copy->from)
        SIM_APPEND(*list) = (sim_hazard){copy->from, copy->size, false};
    for (size_t i = 0; work->kind == SIM_CALL && i < work->call.count; i++) {
        const gpu_sim_range *range = &work->call.ranges[i];
        SIM_APPEND(*list) = (sim_hazard){range->address, range->size, range->is_written};
    }
}

static hazard_list hazards_for(const item *it) {
    hazard_list hazards = {0};
    for (size_t i = 0; i < copies.count; i++)
        if (!is_before(copies.items[i], &it->moment) && !is_before(it, &copies.items[i]->moment))
            add_accesses(&hazards, &copies.items[i]->work);
    return hazards;
}

static CUresult check_races(const sim_work *work, const hazard_list *hazards) {
    hazard_list own = {0};
    add_accesses(&own, work);
    const sim_hazard *race = NULL;
    for (size_t i = 0; i < own.count * hazards->count; i++) {
        const sim_hazard *a = &own.items[i % own.count], *b = &hazards->items[i / own.count];
        if (a->start < b->start + b->size && b->start < a->start + a->size && (a->is_written || b->is_written))
            race = b;
    }
    free(own.items);
    return race ? sim_report(CUDA_ERROR_LAUNCH_FAILED,
                             "race between copies on two streams, which no event orders, at %s",
                             sim_describe_address(race->start).text)
                : CUDA_SUCCESS;
}

static CUresult run_kernel(sim_launch launch, const hazard_list *hazards) {
    sim_traffic traffic = {0};
    launch.hazards = hazards->items;
    launch.hazard_count = hazards->count;
    launch.traffic = sim_is_tracing() || launch.sample != SIM_NO_SAMPLE ? &traffic : NULL;
    const CUresult result = sim_run_launch(&launch, sim_driver.settings.threads);
    sim_trace_kernel(&launch);
    return result;
}

static CUresult run(item *it) {
    hazard_list hazards = hazards_for(it);
    CUresult result = check_races(&it->work, &hazards);
    switch (it->work.kind) {
    case SIM_KERNEL:
        result = run_kernel(it->work.launch, &hazards);
        break;
    case SIM_COPY:
        result = result ? result : sim_run_copy(&it->work.copy);
        break;
    case SIM_CALL:
        result = result ? result : sim_run_call(&it->work.call);
        break;
    case SIM_RECORD:
        it->work.event->seconds = sim_seconds();
        break;
    }
    free(hazards.items);
    return result;
}

static void release(item *it) {
    switch (it->work.kind) {
    case SIM_KERNEL:
        free(it->work.launch.parameters);
        break;
    case SIM_COPY:
        if (it->work.copy.from && it->work.copy.is_pinned)
            sim_unguard(it->work.copy.host);
        free(it->work.copy.snapshot);
        return; /* `copies` still has it */
    case SIM_CALL:
        free(it->work.call.details);
        return;
    case SIM_RECORD:
        sim_release_event(it->work.event);
        break;
    }
    free(it);
}

static void forget_old_copies(void) {
    size_t kept = 0;
    for (size_t i = 0; i < copies.count; i++) {
        item *copy = copies.items[i];
        bool matters = !is_before(copy, &host);
        for (size_t j = 0; j < pending.count && !matters; j++)
            matters = !is_before(copy, &pending.items[j]->moment);
        if (matters) {
            copies.items[kept++] = copy;
            continue;
        }
        if (copy->work.kind == SIM_CALL)
            free(copy->work.call.ranges);
        free(copy);
    }
    copies.count = kept;
}

CUresult sim_run_until(const sim_moment *moment) {
    gpu_sim_counts.waits++;
    sim_join(&host, moment);
    sim_lift_guards();
    size_t kept = 0;
    for (size_t i = 0; i < pending.count; i++) {
        item *it = pending.items[i];
        if (!is_before(it, &host)) {
            pending.items[kept++] = it;
            continue;
        }
        if (!sim_driver.sticky_error)
            sim_driver.sticky_error = run(it);
        release(it);
    }
    pending.count = kept;
    sim_restore_guards();
    forget_old_copies();
    sim_trace_wait();
    return sim_driver.sticky_error;
}

CUresult sim_finish_stream(sim_stream *stream) {
    join_implicitly(stream);
    return sim_run_until(&stream->end);
}

CUresult sim_finish_device(int device) {
    sim_moment end = {0};
    for (size_t i = 0; i < pending.count; i++)
        if (sim_streams[pending.items[i]->stream].device == device)
            sim_join(&end, &pending.items[i]->moment);
    return sim_run_until(&end);
}
