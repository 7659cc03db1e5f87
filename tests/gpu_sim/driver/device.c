/* Starting the driver, and what it says of itself and its devices. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "driver/driver.h"
#include "driver/trace.h"
#include "machine/memory.h"
#include "ptx/forms.h"

struct sim_driver sim_driver;
gpu_sim_counters gpu_sim_counts;

static CUresult read_setting(const char *name, long standard, long lowest, long highest, int *value) {
    const char *text = getenv(name);
    char *end = NULL;
    const long number = text && *text ? strtol(text, &end, 10) : standard;
    if ((end && *end) || number < lowest || number > highest)
        return sim_report(CUDA_ERROR_INVALID_VALUE, "%s is `%s`, but must be a number from %ld to %ld", name, text,
                          lowest, highest);
    *value = (int)number;
    return CUDA_SUCCESS;
}

static CUresult read_driver_version(int *version) {
    return read_setting("GPU_SIM_DRIVER", 13000, 1000, 99000, version);
}

/* CUDA 11.0 reads PTX 7.0, and so on, but 12.5 and 12.6 share 8.5. By default the driver is as new as any NVRTC. */
static int newest_ptx(int driver_version) {
    const int version = (driver_version / 1000 - 4) * 10 + driver_version % 1000 / 10;
    if (!getenv("GPU_SIM_DRIVER"))
        return INT32_MAX;
    return version > 85 && version < 90 ? version - 1 : version;
}

/* As the real driver does, it takes the numbers up to the first that is no device's. */
static void choose_visible_devices(sim_settings *settings) {
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    const int present = settings->device_count;
    for (int i = 0; i < present; i++) {
        char *end = NULL;
        const long number = list ? strtol(list, &end, 10) : i;
        if ((list && end == list) || number < 0 || number >= present) {
            settings->device_count = i;
            return;
        }
        settings->visible[i] = (int)number;
        list = list ? end + (*end == ',') : NULL;
    }
}

static CUresult read_settings(sim_settings *settings) {
    cpu_set_t cores;
    const int core_count = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
    int driver_version = 0, mebibytes = 0;
    SIM_TRY(read_driver_version(&driver_version));
    SIM_TRY(read_setting("GPU_SIM_ARCH", 90, 30, 200, &settings->architecture));
    SIM_TRY(read_setting("GPU_SIM_DEVICES", 4, 0, SIM_MAX_DEVICES, &settings->device_count));
    SIM_TRY(read_setting("GPU_SIM_THREADS", SIM_MIN(core_count, 64), 1, 64, &settings->threads));
    SIM_TRY(read_setting("GPU_SIM_MEMORY_MB", 81559, 0, SIM_ADDRESS_SPACE >> 20, &mebibytes));
    SIM_TRY(read_setting("GPU_SIM_VECTOR_BITS", 512, 128, 512, &settings->vector_bits));
    SIM_TRY(read_setting("GPU_SIM_RACE_MILLIONS", 2, 0, INT32_MAX, &settings->race_millions));
    SIM_TRY(read_setting("GPU_SIM_SAMPLE", SIM_NO_SAMPLE, SIM_NO_SAMPLE, INT32_MAX, &settings->sample));
    SIM_TRY(sim_start_trace(getenv("GPU_SIM_TRACE")));
    choose_visible_devices(settings);
    settings->ptx_version = newest_ptx(driver_version);
    settings->memory_bytes = (uint64_t)mebibytes << 20;
    return CUDA_SUCCESS;
}

/* Each call reads the environment again, so one test can meet several machines. */
CUresult cuInit(unsigned flags) {
    SIM_LOCK();
    sim_settings settings;
    if (flags)
        return CUDA_ERROR_INVALID_VALUE;
    SIM_TRY(read_settings(&settings));
    if (!sim_memory_start())
        return sim_report(CUDA_ERROR_OUT_OF_MEMORY, "cannot reserve addresses for device memory; lift `ulimit -v`");
    sim_choose_interpreter(settings.vector_bits);
    sim_driver.settings = settings;
    sim_driver.is_started = settings.device_count > 0;
    return sim_driver.is_started ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *version) { return read_driver_version(version); }

/* NVRTC asks any driver that it finds for a private table of functions, and crashes if it cannot even ask. */
CUresult cuGetExportTable(const void **table, const CUuuid *name) {
    (void)name;
    *table = NULL;
    return CUDA_ERROR_NOT_FOUND;
}

#define DESCRIPTION(name, code, text) {name, #name, text},
static const struct {
    CUresult result;
    const char *name, *text;
} results[] = {SIM_RESULTS(DESCRIPTION)};

static CUresult describe(CUresult result, bool by_name, const char **text) {
    *text = NULL;
    for (size_t i = 0; i < SIM_COUNT(results); i++)
        if (results[i].result == result)
            *text = by_name ? results[i].name : results[i].text;
    return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult result, const char **name) { return describe(result, true, name); }
CUresult cuGetErrorString(CUresult result, const char **text) { return describe(result, false, text); }

CUresult sim_check_device(CUdevice device) {
    if (!sim_driver.is_started)
        return CUDA_ERROR_NOT_INITIALIZED;
    return device >= 0 && device < sim_driver.settings.device_count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    SIM_TRY(sim_check_device(ordinal));
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    SIM_TRY(sim_check_device(0));
    *count = sim_driver.settings.device_count;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
    SIM_TRY(sim_check_device(device));
    const int architecture = sim_driver.settings.architecture;
    (void)snprintf(name, size, architecture == 90 ? "Simulated H100" : "Simulated sm_%d", architecture);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    SIM_TRY(sim_check_device(device));
    *uuid = (CUuuid){"gpu-sim"};
    uuid->bytes[14] = (char)sim_driver.settings.architecture;
    uuid->bytes[15] = (char)sim_driver.settings.visible[device];
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) {
    SIM_TRY(sim_check_device(device));
    *bytes = sim_driver.settings.memory_bytes;
    return CUDA_SUCCESS;
}

int sim_max_shared_bytes(void) {
    const int architecture = sim_driver.settings.architecture;
    if (architecture == 90 || architecture / 10 == 10)
        return 227 * 1024;
    if (architecture == 80 || architecture == 87)
        return 163 * 1024;
    return architecture > 80 ? 99 * 1024 : 64 * 1024;
}

CUresult cuDeviceGetAttribute(int *value, int attribute, CUdevice device) {
    SIM_TRY(sim_check_device(device));
    const int architecture = sim_driver.settings.architecture;
    const int attributes[][2] = {
        {1, SIM_MAX_BLOCK_THREADS},          /* MAX_THREADS_PER_BLOCK */
        {2, 1024},                           /* MAX_BLOCK_DIM_X */
        {3, 1024},                           /* MAX_BLOCK_DIM_Y */
        {4, 64},                             /* MAX_BLOCK_DIM_Z */
        {5, INT32_MAX},                      /* MAX_GRID_DIM_X */
        {6, UINT16_MAX},                     /* MAX_GRID_DIM_Y */
        {7, UINT16_MAX},                     /* MAX_GRID_DIM_Z */
        {8, SIM_DEFAULT_SHARED_BYTES},       /* MAX_SHARED_MEMORY_PER_BLOCK */
        {10, 32},                            /* WARP_SIZE */
        {12, 65536},                         /* MAX_REGISTERS_PER_BLOCK */
        {13, 1980000},                       /* CLOCK_RATE */
        {16, 132},                           /* MULTIPROCESSOR_COUNT */
        {18, 0},                             /* INTEGRATED */
        {20, 0},                             /* COMPUTE_MODE */
        {33, device},                        /* PCI_BUS_ID */
        {36, 2619000},                       /* MEMORY_CLOCK_RATE */
        {37, 5120},                          /* GLOBAL_MEMORY_BUS_WIDTH */
        {38, 50 << 20},                      /* L2_CACHE_SIZE */
        {39, 2048},                          /* MAX_THREADS_PER_MULTIPROCESSOR */
        {41, 1},                             /* UNIFIED_ADDRESSING */
        {75, architecture / 10},             /* COMPUTE_CAPABILITY_MAJOR */
        {76, architecture % 10},             /* COMPUTE_CAPABILITY_MINOR */
        {81, sim_max_shared_bytes() + 1024}, /* MAX_SHARED_MEMORY_PER_MULTIPROCESSOR */
        {82, 65536},                         /* MAX_REGISTERS_PER_MULTIPROCESSOR */
        {97, sim_max_shared_bytes()},        /* MAX_SHARED_MEMORY_PER_BLOCK_OPTIN */
    };
    for (size_t i = 0; i < SIM_COUNT(attributes); i++) {
        if (attributes[i][0] == attribute) {
            *value = attributes[i][1];
            return CUDA_SUCCESS;
        }
    }
    return sim_report(CUDA_ERROR_INVALID_VALUE, "the simulator does not know the device's attribute %d", attribute);
}
