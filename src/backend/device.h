/* A device compiles graphs and holds the memory that they run on. Each backend is one table of these functions. */
#ifndef LEHR_BACKEND_DEVICE_H
#define LEHR_BACKEND_DEVICE_H

#include "backend/allocator.h"
#include "ir/program.h"

/* Device memory. Copies and programs take effect in the order that they were queued. A function that fails sets the
 * device's error. */
typedef struct {
    /* NULL on failure. The bytes are not cleared. */
    char *(*allocate)(lehr_device *device, int64_t bytes);
    /* Earlier work may still use the block. It sets no error. */
    void (*release)(lehr_device *device, char *block);
    /* Neither waits for earlier work, and `from` may change as soon as they return. upload_ahead overlaps earlier work,
     * which must not use `to`, and completes before any later work. */
    bool (*upload)(lehr_device *device, char *to, const void *from, int64_t bytes);
    bool (*upload_ahead)(lehr_device *device, char *to, const void *from, int64_t bytes);
    /* Between two blocks that do not overlap. It does not wait. */
    bool (*copy)(lehr_device *device, char *to, const char *from, int64_t bytes);
    /* Waits for the copy, and so for all earlier programs, whose faults it reports. With 0 bytes it only waits. */
    bool (*download)(lehr_device *device, void *to, const char *from, int64_t bytes);
    /* Free memory, plus what the device holds for programs' temporaries, which it can reuse. */
    int64_t (*available_bytes)(lehr_device *device);
    /* Of a shared device: later work goes on this stream, after all earlier work. */
    void (*use_stream)(lehr_device *device, void *stream);
} lehr_memory_ops;

typedef struct {
    int index; /* among the machine's devices of its kind */
    /* If set, no hardware is opened, and the device can only compile and describe. It names an architecture such as
     * "sm_80", or is empty for the backend's default. */
    const char *architecture;
    const lehr_logger *logger;
    lehr_error *error; /* both outlive the device */
} lehr_device_request;

typedef struct {
    double flops_per_second, bytes_per_second;
} lehr_peaks;

typedef struct {
    const char *name;
    lehr_backend backend;
    const lehr_target *target;
    /* How many such devices the machine has. It is cheap, and reports no error. NULL for the host, which is always
     * one. */
    int (*count)(void);
    /* NULL on failure. */
    lehr_device *(*open)(const lehr_device_request *request);
    void (*close)(lehr_device *device);
    /* Sets up a faster transport for the transfers within a step. Collective. The first program that has a transfer
     * calls it too. NULL if transfers use `link` itself, which outlives the device. */
    bool (*connect)(lehr_device *device, lehr_link *link);
    /* For lehr doctor: the name of the library that `connect` loads, and its version, which lives as long as the
     * device. The version is NULL, with an error, if the library is unusable. Both fields are NULL without `connect`.
     */
    const char *transport;
    const char *(*transport_version)(lehr_device *device);
    /* The program keeps no pointer into the recorded graph, except to its sizes. NULL on failure; the status is
     * LEHR_ERROR_FILE if the only problem is a missing or broken compiler. `description` is NULL except in
     * lehr_explain. */
    lehr_program *(*compile)(lehr_device *device, const lehr_graph *recorded, lehr_description *description);
    /* Measures peak FLOP/s (f32 or TF32) and memory bandwidth. NULL for the eager backend, which runs on the CPU. */
    bool (*measure_peaks)(lehr_device *device, lehr_peaks *peaks);
    /* NULL if programs run on the host's memory. Otherwise a program's inputs and outputs are addresses on the device,
     * and its run only queues the work. */
    const lehr_memory_ops *memory;
    /* Whether the eager backend takes a graph whose compile failed with LEHR_ERROR_FILE. */
    bool falls_back_to_eager;
} lehr_device_ops;

/* The start of each backend's own struct. */
struct lehr_device {
    const lehr_device_ops *ops;
    lehr_device_request request;
    /* One line with the hardware and the versions of all that decides its results. */
    const char *identity;
    int64_t peak_bytes;       /* the most device memory that it has held at one time */
    lehr_allocator allocator; /* of the library that it is shared with, if there is one */
};

static inline bool lehr_is_shared(const lehr_device *device) { return device->allocator.allocate != NULL; }

/* The table of backends, by lehr_backend. NULL past its end. */
const lehr_device_ops *lehr_backend_ops(lehr_backend backend);

#endif
