/* Streams and events. */
#include <stdlib.h>

#include "driver/queue.h"
#include "machine/memory.h"

CUresult sim_find_stream(CUstream *stream) {
    const int device = sim_current_device();
    const uintptr_t legacy_handle = 1;
    if ((uintptr_t)*stream <= legacy_handle) {
        *stream = &sim_streams[device];
        sim_streams[device].device = device;
        return CUDA_SUCCESS;
    }
    if ((uintptr_t)*stream - (uintptr_t)sim_streams >= sizeof sim_streams || !(*stream)->exists)
        return sim_report(CUDA_ERROR_INVALID_HANDLE, "%p is no stream, or was destroyed", (void *)*stream);
    if ((*stream)->device != device)
        return sim_report(CUDA_ERROR_INVALID_HANDLE, "the stream is of device %d, and the current context of device %d",
                          (*stream)->device, device);
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    SIM_ENTER();
    for (sim_stream *s = sim_streams + SIM_MAX_DEVICES; s < sim_streams + SIM_MAX_STREAMS; s++) {
        if (!s->exists && sim_has_passed(&s->end)) {
            *s = (sim_stream){true, !(flags & CU_STREAM_NON_BLOCKING), .device = sim_current_device()};
            *stream = s;
            return CUDA_SUCCESS;
        }
    }
    return sim_report(CUDA_ERROR_OUT_OF_MEMORY, "the simulator has only %d streams", SIM_MAX_STREAMS - SIM_MAX_DEVICES);
}

CUresult cuStreamDestroy_v2(CUstream stream) {
    SIM_ENTER();
    SIM_TRY(sim_find_stream(&stream));
    stream->exists = false;
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
    SIM_ENTER();
    SIM_TRY(sim_find_stream(&stream));
    return sim_finish_stream(stream);
}

/* Work is never ready when it is first asked about. It is the second time, so that polling ends. */
static CUresult poll(const sim_moment *moment, bool *was_polled) {
    if (*was_polled || sim_has_passed(moment))
        return sim_run_until(moment);
    *was_polled = true;
    return CUDA_ERROR_NOT_READY;
}

CUresult cuStreamQuery(CUstream stream) {
    SIM_ENTER();
    SIM_TRY(sim_find_stream(&stream));
    return poll(&stream->end, &stream->was_polled);
}

static CUresult check_event(CUevent event) {
    return event ? CUDA_SUCCESS : sim_report(CUDA_ERROR_INVALID_HANDLE, "the event is null");
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    SIM_ENTER();
    SIM_TRY(sim_find_stream(&stream));
    SIM_TRY(check_event(event));
    if (flags)
        return CUDA_ERROR_INVALID_VALUE;
    sim_join(&stream->end, &event->moment);
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    SIM_ENTER();
    *event = sim_allocate(sizeof **event);
    (*event)->is_timed = !(flags & CU_EVENT_DISABLE_TIMING);
    (*event)->references = 1;
    return CUDA_SUCCESS;
}

void sim_release_event(sim_event *event) {
    if (!--event->references)
        free(event);
}

CUresult cuEventDestroy_v2(CUevent event) {
    SIM_LOCK();
    SIM_TRY(check_event(event));
    sim_release_event(event);
    return sim_driver.sticky_error;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    SIM_ENTER();
    SIM_TRY(sim_find_stream(&stream));
    SIM_TRY(check_event(event));
    sim_enqueue(stream, (sim_work){SIM_RECORD, .event = event});
    event->references++;
    event->moment = stream->end;
    event->is_recorded = true;
    event->was_polled = false;
    return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
    SIM_ENTER();
    SIM_TRY(check_event(event));
    return sim_run_until(&event->moment);
}

CUresult cuEventQuery(CUevent event) {
    SIM_ENTER();
    SIM_TRY(check_event(event));
    return poll(&event->moment, &event->was_polled);
}

/* This is the time that the simulator took, which says nothing about a GPU. */
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    SIM_ENTER();
    if (!start || !end || !start->is_timed || !end->is_timed || !start->is_recorded || !end->is_recorded)
        return sim_report(CUDA_ERROR_INVALID_HANDLE, "a time needs two events that were made for timing, and recorded");
    if (!sim_has_passed(&start->moment) || !sim_has_passed(&end->moment))
        return CUDA_ERROR_NOT_READY;
    *milliseconds = (float)(1e3 * (end->seconds - start->seconds));
    return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime_v2(float *milliseconds, CUevent start, CUevent end) {
    return cuEventElapsedTime(milliseconds, start, end);
}
