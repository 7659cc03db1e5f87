#include "driver/queue.h"

#include <stdlib.h>

#include "driver/host_guard.h"
#include "machine/memory.h"

typedef struct {
    sim_work work;
    int stream;
    sim_moment moment; /* its own end */
} item;

sim_stream sim_streams[SIM_MAX_STREAMS];

/* In the order of the calls, which is one that the streams allow. */
static SIM_ARRAY(item *) pending;
/* The copies that are pending, or that some pending work does not follow. */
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
    if (work.kind == SIM_COPY)
        SIM_APPEND(copies) = it;
}

typedef SIM_ARRAY(sim_hazard) hazard_list;

static hazard_list hazards_for(const item *it) {
    hazard_list hazards = {0};
    for (size_t i = 0; i < copies.count; i++) {
        const item *other = copies.items[i];
        if (is_before(other, &it->moment) || is_before(it, &other->moment))
            continue;
        const sim_copy *copy = &other->work.copy;
        if (copy->to)
            SIM_APPEND(hazards) = (sim_hazard){copy->to, copy->size, true};
        if (copy->from)
            SIM_APPEND(hazards) = (sim_hazard){copy->from, copy->size, false};
    }
    return hazards;
}

static CUresult run_copy(const sim_copy *copy, const hazard_list *hazards) {
    for (size_t i = 0; i < hazards->count; i++) {
        const sim_hazard *h = &hazards->items[i];
        const bool writes_it = copy->to < h->start + h->size && h->start < copy->to + copy->size;
        const bool reads_it = copy->from < h->start + h->size && h->start < copy->from + copy->size;
        if (writes_it || (reads_it && h->is_written))
            return sim_report(CUDA_ERROR_LAUNCH_FAILED,
                              "race between copies on two streams, which no event orders, at %s",
                              sim_describe_address(h->start).text);
    }
    return sim_run_copy(copy);
}

static CUresult run(item *it) {
    hazard_list hazards = hazards_for(it);
    CUresult result = CUDA_SUCCESS;
    switch (it->work.kind) {
    case SIM_KERNEL:
        it->work.launch.hazards = hazards.items;
        it->work.launch.hazard_count = hazards.count;
        result = sim_run_launch(&it->work.launch, sim_driver.settings.threads);
        break;
    case SIM_COPY:
        result = run_copy(&it->work.copy, &hazards);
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
        if (matters)
            copies.items[kept++] = copy;
        else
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
