#include "backend/cuda/device.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cuda/compile.h"
#include "backend/cuda/data_link.h"
#include "backend/cuda/memory.h"
#include "backend/cuda/peak.h"
#include "base/environment.h"
#include "ops/attention.h"

enum {
    OLDEST_ARCHITECTURE = 80, /* the first with cp.async and TF32 */
    USUAL_ARCHITECTURE = 90,
};

static bool runs_routine(const lehr_node *n) {
    return lehr_is_attention(n) && lehr_compute_dtype(n->type.dtype) == LEHR_F32;
}

static const lehr_target target = {
    .multiplies = 1U << LEHR_BF16 | 1U << LEHR_F16,
    .fuses = true,
    .runs_routine = runs_routine,
    .widest_reducing_epilogue = LEHR_WIDEST_TILE,
    .chain_rows = 0, /* a chain's few rows would leave most of the GPU idle */
};

static int count_gpus(void) {
    lehr_driver driver;
    return lehr_load_driver(&driver, &(lehr_error){0}) ? driver.gpus : 0;
}

/* Reads "sm_80"; 0 if it is no such name. */
static int parse_architecture(const char *name) {
    if (strncmp(name, "sm_", 3) != 0 || !isdigit((unsigned char)name[3]))
        return 0;
    char *end;
    const long number = strtol(name + 3, &end, 10);
    return *end || number > 9999 ? 0 : (int)number;
}

static bool open_for_compiling(lehr_gpu *gpu) {
    const lehr_device_request *request = &gpu->base.request;
    const char *name = request->architecture;
    gpu->architecture = *name ? parse_architecture(name) : USUAL_ARCHITECTURE;
    if (gpu->architecture < OLDEST_ARCHITECTURE)
        return lehr_error_set(request->error, LEHR_ERROR_ARGUMENT,
                              "gpu_arch is \"%s\"; use sm_80 or a later one, such as sm_90 for an H100", name);
    if (!lehr_load_nvrtc(&gpu->nvrtc, 0, request->error))
        return false;
    const int known = lehr_nvrtc_architecture(&gpu->nvrtc, gpu->architecture);
    if (known != gpu->architecture)
        return lehr_error_set(request->error, LEHR_ERROR_ARGUMENT,
                              "gpu_arch is \"%s\", which NVRTC %d.%d does not know; use sm_%d, or a newer NVRTC", name,
                              gpu->nvrtc.major, gpu->nvrtc.minor, known);
    gpu->base.identity =
        lehr_format(&gpu->arena, "sm_%d with no GPU, NVRTC %d.%d", known, gpu->nvrtc.major, gpu->nvrtc.minor);
    return true;
}

static bool ask_attribute(const lehr_gpu *gpu, CUdevice_attribute attribute, int *value) {
    return lehr_gpu_check(gpu, gpu->driver.device_attribute(value, attribute, gpu->number), "tell its architecture");
}

static bool choose_gpu(lehr_gpu *gpu) {
    const lehr_device_request *request = &gpu->base.request;
    const lehr_driver *driver = &gpu->driver;
    if (request->index >= driver->gpus)
        return lehr_error_set(request->error, LEHR_ERROR_DEVICE,
                              "there is no cuda:%d, as the driver finds %d GPU%s; use cuda:0%s, or check "
                              "CUDA_VISIBLE_DEVICES",
                              request->index, driver->gpus, driver->gpus > 1 ? "s" : "",
                              driver->gpus > 1 ? lehr_format(&gpu->arena, " to cuda:%d", driver->gpus - 1) : "");
    char name[256] = "";
    int major, minor;
    if (!lehr_gpu_check(gpu, driver->get_device(&gpu->number, request->index), "open") ||
        !lehr_gpu_check(gpu, driver->device_name(name, sizeof name - 1, gpu->number), "tell its name") ||
        !ask_attribute(gpu, LEHR_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major) ||
        !ask_attribute(gpu, LEHR_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor))
        return false;
    const int architecture = 10 * major + minor;
    if (architecture < OLDEST_ARCHITECTURE)
        return lehr_error_set(request->error, LEHR_ERROR_DEVICE,
                              "cuda:%d (%s) is sm_%d, and lehr needs sm_80 or later; use an A100, an RTX 30 or a newer "
                              "GPU, or device=cpu",
                              request->index, name, architecture);
    if (!lehr_load_nvrtc(&gpu->nvrtc, driver->cuda_version, request->error))
        return false;
    gpu->architecture = lehr_nvrtc_architecture(&gpu->nvrtc, architecture); /* a newer GPU takes its PTX */
    gpu->base.identity =
        lehr_format(&gpu->arena, "%s (sm_%d), driver for CUDA %d.%d, NVRTC %d.%d", name, architecture,
                    driver->cuda_version / 1000, driver->cuda_version % 1000 / 10, gpu->nvrtc.major, gpu->nvrtc.minor);
    return true;
}

static bool is_on(const char *variable, bool by_default) {
    const char *value = lehr_variable(variable);
    return value ? strcmp(value, "0") != 0 : by_default;
}

static void read_switches(lehr_gpu *gpu) {
    gpu->waits_after_each_launch = is_on("LEHR_CUDA_SYNC", false);
    gpu->uses = (lehr_gpu_features){.merging = is_on("LEHR_CUDA_MERGE", true),
                                    .vectors = is_on("LEHR_CUDA_VECTORS", true),
                                    .splits = is_on("LEHR_CUDA_SPLIT", true),
                                    .graphs = is_on("LEHR_CUDA_GRAPHS", true) && !gpu->waits_after_each_launch,
                                    .cublas = is_on("LEHR_CUBLASLT", true)};
}

/* The primary context is the one that PyTorch uses too. */
static bool open_for_running(lehr_gpu *gpu) {
    return lehr_load_driver(&gpu->driver, gpu->base.request.error) && choose_gpu(gpu) &&
           lehr_gpu_check(gpu, gpu->driver.retain_context(&gpu->context, gpu->number), "open") && lehr_gpu_enter(gpu) &&
           lehr_open_gpu_memory(gpu);
}

static void close_gpu(lehr_device *device) {
    lehr_gpu *gpu = (lehr_gpu *)device;
    if (gpu->context) {
        (void)gpu->driver.set_context(gpu->context);
        lehr_close_data_link(gpu);
        lehr_close_gpu_memory(gpu);
        lehr_close_cublas(&gpu->cublas);
        (void)gpu->driver.release_context(gpu->number);
    }
    lehr_arena_release(&gpu->arena);
    free(gpu);
}

static lehr_device *open_gpu(const lehr_device_request *request) {
    lehr_gpu *gpu = malloc(sizeof *gpu);
    if (!gpu) {
        lehr_error_no_memory(request->error, sizeof *gpu);
        return NULL;
    }
    *gpu = (lehr_gpu){.base = {&lehr_cuda_device, *request}, .arena = {.error = request->error}};
    read_switches(gpu);
    if ((request->architecture ? open_for_compiling(gpu) : open_for_running(gpu)) && request->error->status == LEHR_OK)
        return &gpu->base;
    close_gpu(&gpu->base);
    return NULL;
}

const lehr_device_ops lehr_cuda_device = {
    .name = "cuda",
    .backend = LEHR_BACKEND_CUDA,
    .target = &target,
    .count = count_gpus,
    .open = open_gpu,
    .close = close_gpu,
    .connect = lehr_connect_gpus,
    .transport = "nccl",
    .transport_version = lehr_nccl_version,
    .compile = lehr_cuda_compile,
    .measure_peaks = lehr_measure_gpu_peaks,
    .memory = &lehr_gpu_memory,
};
