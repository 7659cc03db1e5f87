/* A device compiles graphs and holds the memory that they run on. Each backend is one table of these functions. */
#ifndef LEHR_BACKEND_DEVICE_H
#define LEHR_BACKEND_DEVICE_H

#include "backend/allocator.h"
#include "ir/program.h"

/* Memory that is not the host's. Copies and programs take effect in the order that they were asked for. A function that
 * fails sets the device's error. */
typedef struct {
    /* NULL on failure. The bytes are not cleared. */
    char *(*allocate)(lehr_device *device, int64_t bytes);
    /* Earlier work may still use the block. It sets no error. */
    void (*release)(lehr_device *device, char *block);
    /* Neither waits for earlier work, and `from` may change as soon as they return. An upload ahead runs beside earlier
     * work, which must not use `to`, and before any later work. */
    bool (*upload)(lehr_device *device, char *to, const void *from, int64_t bytes);
    bool (*upload_ahead)(lehr_device *device, char *to, const void *from, int64_t bytes);
    /* Between two blocks that do not overlap. It does not wait. */
    bool (*copy)(lehr_device *device, char *to, const char *from, int64_t bytes);
    /* Waits for the copy, and so for all earlier programs, whose faults it reports. With 0 bytes it only waits. */
    bool (*download)(lehr_device *device, void *to, const char *from, int64_t bytes);
    /* What is free, and what the device holds for programs' temporaries, which it can use again. */
    int64_t (*available_bytes)(lehr_device *device);
    /* Of a shared device: later work goes on this stream, after all earlier work. */
    void (*use_stream)(lehr_device *device, void *stream);
} lehr_memory_ops;

typedef struct {
    int index; /* among the machine's devices of its kind */
    /* If set, no hardware is opened, and the device only compiles and describes: for a kind such as "sm_80", or for the
     * backend's default if it is empty. */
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
    /* How many the machine has, found cheaply and with no message. NULL for the host, of which there is one. */
    int (*count)(void);
    /* NULL on failure. */
    lehr_device *(*open)(const lehr_device_request *request);
    void (*close)(lehr_device *device);
    /* Sets up a faster way for the transfers within a step. Collective. The first program that has a transfer calls it
     * too. NULL if they travel over `link` itself, which outlives the device. */
    bool (*connect)(lehr_device *device, lehr_link *link);
    /* It keeps no pointer into the recorded graph but to its sizes. NULL on failure, which is LEHR_ERROR_FILE if only a
     * missing or broken compiler is at fault. `description` is NULL but for lehr_explain. */
    lehr_program *(*compile)(lehr_device *device, const lehr_graph *recorded, lehr_description *description);
    /* In f32 or TF32, and of main memory. NULL for the eager backend, which runs on the CPU. */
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
    int64_t peak_bytes;       /* the most that it has held of its own memory at one time */
    lehr_allocator allocator; /* of the library that it is shared with, if there is one */
};

static inline bool lehr_is_shared(const lehr_device *device) { return device->allocator.allocate != NULL; }

/* The table of backends, by lehr_backend. NULL past its end. */
const lehr_device_ops *lehr_backend_ops(lehr_backend backend);

#endif
