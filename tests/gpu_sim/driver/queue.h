/* Work that was asked for and has not run. It runs as late as the API allows: when the host waits for it. */
#ifndef GPU_SIM_QUEUE_H
#define GPU_SIM_QUEUE_H

#include "driver/call.h"
#include "driver/driver.h"
#include "machine/launch.h"

enum { SIM_MAX_STREAMS = 128 };

/* A vector clock. Work is numbered as it is queued, and this has each stream's last work before some moment. */
typedef struct {
    uint64_t after[SIM_MAX_STREAMS];
} sim_moment;

typedef struct sim_stream {
    bool exists, is_blocking, was_polled;
    int device;
    sim_moment end; /* what its next work follows */
} sim_stream;

typedef struct sim_event {
    bool is_timed, is_recorded, was_polled;
    int references; /* its handle, and each record that is queued */
    sim_moment moment;
    double seconds;
} sim_event;

/* One of `to` and `from` is 0 where that side is the host, or a value. */
typedef struct {
    uint64_t to, from, size;
    uint8_t *host;
    uint8_t *snapshot; /* of an upload's source, as it was when the upload was queued */
    bool is_pinned;
    uint32_t pattern;
} sim_copy;

typedef struct {
    gpu_sim_function *function;
    void *details;
    gpu_sim_range *ranges;
    size_t count, detail_bytes;
} sim_call;

typedef enum { SIM_KERNEL, SIM_COPY, SIM_CALL, SIM_RECORD } sim_work_kind;

typedef struct {
    sim_work_kind kind;
    union {
        sim_launch launch;
        sim_copy copy;
        sim_call call;
        sim_event *event;
    };
} sim_work;

extern sim_stream sim_streams[SIM_MAX_STREAMS]; /* first each device's default stream */

/* Turns a handle, which may be null, into a stream of the current device. */
CUresult sim_find_stream(CUstream *stream);

void sim_join(sim_moment *moment, const sim_moment *other);
void sim_enqueue(sim_stream *stream, sim_work work); /* takes the work's memory */
/* The same for a kernel or a call, which goes into the graph instead if this thread captures one. */
CUresult sim_enqueue_or_capture(sim_stream *stream, sim_work work);
bool sim_is_loaded(const sim_kernel *kernel);
bool sim_has_passed(const sim_moment *moment);

/* These run work, and return the sticky error. */
CUresult sim_run_until(const sim_moment *moment);
CUresult sim_finish_stream(sim_stream *stream);
CUresult sim_finish_device(int device);

/* What the queue calls in the other files. */
CUresult sim_run_copy(const sim_copy *copy);
CUresult sim_run_call(const sim_call *call);
void sim_release_event(sim_event *event);

#endif
