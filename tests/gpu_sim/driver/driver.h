/* The driver's state. One lock guards all of it, and is held while kernels run. */
#ifndef GPU_SIM_DRIVER_H
#define GPU_SIM_DRIVER_H

#include <stdatomic.h>

#include "driver/api.h"
#include "driver/counters.h"
#include "machine/memory.h"

/* The simulated machine, as the environment describes it. */
typedef struct {
    int architecture, device_count, threads, vector_bits;
    int race_millions; /* each kernel's budget for races on global memory */
    int sample;        /* see sim_launch */
    int ptx_version;   /* the newest that the driver reads */
    uint64_t memory_bytes;
    int visible[SIM_MAX_DEVICES]; /* each device's number in the machine */
} sim_settings;

typedef struct sim_context {
    int references;
} sim_context;

extern struct sim_driver {
    bool is_started;
    sim_settings settings;
    _Atomic CUresult sticky_error; /* After a fault on the device, every call fails so until the process ends. */
} sim_driver;

enum { SIM_MAX_BLOCK_THREADS = 1024, SIM_DEFAULT_SHARED_BYTES = 48 * 1024, SIM_MAX_PARAMETER_BYTES = 4096 };

int sim_max_shared_bytes(void); /* of a block that opts in */
CUresult sim_check_device(CUdevice device);
int sim_current_device(void);
CUresult sim_check_context(const char *call);
CUresult sim_check_capture(const char *call);

int sim_lock(void);
void sim_unlock(const int *held);

#define SIM_TRY(call)                                                                                                  \
    do {                                                                                                               \
        const CUresult result_ = (call);                                                                               \
        if (result_)                                                                                                   \
            return result_;                                                                                            \
    } while (0)

/* Holds the lock until the function returns. */
#define SIM_LOCK() const int held_ __attribute__((cleanup(sim_unlock), unused)) = sim_lock()

/* The start of each call that needs a context. */
#define SIM_ENTER()                                                                                                    \
    SIM_LOCK();                                                                                                        \
    SIM_TRY(sim_check_context(__func__))

#endif
