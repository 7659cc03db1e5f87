/* Modules, their kernels, and the limits of a launch. */
#include <stdlib.h>
#include <string.h>

#include "driver/queue.h"

typedef struct sim_entry {
    const sim_kernel *kernel;
    int device;
    int max_dynamic_shared_bytes;
    int64_t race_budget;
} sim_entry;

typedef struct sim_module {
    sim_program program;
    sim_entry *entries;
    struct sim_module *next;
} sim_module;

static sim_module *modules;

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    SIM_ENTER();
    if (!image)
        return CUDA_ERROR_INVALID_VALUE;
    if (strncmp(image, "\177ELF", 4) == 0)
        return CUDA_ERROR_NO_BINARY_FOR_GPU;
    const sim_target target = {sim_current_device(), sim_driver.settings.architecture, sim_driver.settings.ptx_version};
    sim_program program;
    SIM_TRY(sim_parse_program(image, target, &program));
    sim_entry *entries = sim_allocate(program.kernels.count * sizeof *entries);
    for (size_t i = 0; i < program.kernels.count; i++) {
        const sim_kernel *kernel = &program.kernels.items[i];
        entries[i] = (sim_entry){kernel, target.device, SIM_DEFAULT_SHARED_BYTES - (int)kernel->static_shared_bytes,
                                 sim_driver.settings.race_millions * INT64_C(1000000)};
    }
    gpu_sim_counts.modules++;
    *module = modules = sim_duplicate(&(sim_module){program, entries, modules}, sizeof **module);
    return CUDA_SUCCESS;
}

static CUresult find_module(CUmodule module, sim_module ***link) {
    for (*link = &modules; **link; *link = &(**link)->next)
        if (**link == module)
            return CUDA_SUCCESS;
    return sim_report(CUDA_ERROR_INVALID_HANDLE, "%p is no module, or was unloaded", (void *)module);
}

CUresult cuModuleUnload(CUmodule module) {
    SIM_ENTER();
    sim_module **link;
    SIM_TRY(find_module(module, &link));
    SIM_TRY(sim_finish_device(sim_current_device()));
    *link = module->next;
    sim_free_program(&module->program);
    free(module->entries);
    free(module);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    SIM_ENTER();
    sim_module **link;
    SIM_TRY(find_module(module, &link));
    for (size_t i = 0; i < module->program.kernels.count; i++) {
        if (strcmp(module->entries[i].kernel->name, name) == 0) {
            *function = &module->entries[i];
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_NOT_FOUND;
}

static CUresult check_function(CUfunction function) {
    for (const sim_module *m = modules; m; m = m->next)
        if ((uintptr_t)function - (uintptr_t)m->entries < m->program.kernels.count * sizeof *m->entries &&
            function->device == sim_current_device())
            return CUDA_SUCCESS;
    return sim_report(CUDA_ERROR_INVALID_HANDLE, "%p is no kernel of a module that is loaded on this device",
                      (void *)function);
}

bool sim_is_loaded(const sim_kernel *kernel) {
    for (const sim_module *m = modules; m; m = m->next)
        if ((uintptr_t)kernel - (uintptr_t)m->program.kernels.items < m->program.kernels.count * sizeof *kernel)
            return true;
    return false;
}

static uint32_t max_threads(const sim_kernel *kernel) {
    return kernel->max_threads ? SIM_MIN(kernel->max_threads, SIM_MAX_BLOCK_THREADS) : SIM_MAX_BLOCK_THREADS;
}

/* Only ptxas knows a kernel's registers and spills, so they are given as 0. */
CUresult cuFuncGetAttribute(int *value, int attribute, CUfunction function) {
    SIM_ENTER();
    SIM_TRY(check_function(function));
    const int architecture = sim_driver.settings.architecture;
    const int attributes[] = {
        (int)max_threads(function->kernel),         /* MAX_THREADS_PER_BLOCK */
        (int)function->kernel->static_shared_bytes, /* SHARED_SIZE_BYTES */
        0,                                          /* CONST_SIZE_BYTES */
        0,                                          /* LOCAL_SIZE_BYTES */
        0,                                          /* NUM_REGS */
        architecture,                               /* PTX_VERSION */
        architecture,                               /* BINARY_VERSION */
        0,                                          /* CACHE_MODE_CA */
        function->max_dynamic_shared_bytes,         /* MAX_DYNAMIC_SHARED_SIZE_BYTES */
    };
    if ((size_t)attribute >= SIM_COUNT(attributes))
        return sim_report(CUDA_ERROR_INVALID_VALUE, "the simulator does not know a kernel's attribute %d", attribute);
    *value = attributes[attribute];
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, int attribute, int value) {
    SIM_ENTER();
    SIM_TRY(check_function(function));
    const int preferred_carveout = 9;
    if (attribute == preferred_carveout)
        return CUDA_SUCCESS;
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        return sim_report(CUDA_ERROR_INVALID_VALUE, "a kernel's attribute %d cannot be set", attribute);
    const int limit = sim_max_shared_bytes() - (int)function->kernel->static_shared_bytes;
    if (value < 0 || value > limit)
        return sim_report(CUDA_ERROR_INVALID_VALUE,
                          "kernel %s: %d bytes of dynamic shared memory are past the device's limit of %d",
                          function->kernel->name, value, limit);
    function->max_dynamic_shared_bytes = value;
    return CUDA_SUCCESS;
}

static CUresult check_shape(const sim_kernel *kernel, const char *what, const uint32_t size[3],
                            const uint32_t limit[3]) {
    for (int axis = 0; axis < 3; axis++)
        if (size[axis] == 0 || size[axis] > limit[axis])
            return sim_report(CUDA_ERROR_INVALID_VALUE, "kernel %s: the %s is %u along %c, but must be from 1 to %u",
                              kernel->name, what, size[axis], 'x' + axis, limit[axis]);
    return CUDA_SUCCESS;
}

static CUresult check_limits(const sim_entry *entry, const sim_launch *launch) {
    const sim_kernel *kernel = entry->kernel;
    const uint32_t *block = launch->block, *required = kernel->required_block;
    SIM_TRY(check_shape(kernel, "grid", launch->grid, (const uint32_t[]){INT32_MAX, UINT16_MAX, UINT16_MAX}));
    SIM_TRY(check_shape(kernel, "block", block, (const uint32_t[]){1024, 1024, 64}));
    if (block[0] * block[1] * block[2] > max_threads(kernel))
        return sim_report(CUDA_ERROR_INVALID_VALUE, "kernel %s: a block of %u threads is past its limit of %u",
                          kernel->name, block[0] * block[1] * block[2], max_threads(kernel));
    if (required[0] && memcmp(block, required, sizeof launch->block) != 0)
        return sim_report(CUDA_ERROR_INVALID_VALUE, "kernel %s: the block must be (%u, %u, %u)", kernel->name,
                          required[0], required[1], required[2]);
    if ((int64_t)launch->dynamic_shared_bytes > entry->max_dynamic_shared_bytes)
        return sim_report(CUDA_ERROR_INVALID_VALUE,
                          "kernel %s: %u bytes of dynamic shared memory are past its limit of %d, which "
                          "cuFuncSetAttribute raises",
                          kernel->name, launch->dynamic_shared_bytes, entry->max_dynamic_shared_bytes);
    if (kernel->parameter_bytes > SIM_MAX_PARAMETER_BYTES)
        return sim_report(CUDA_ERROR_INVALID_VALUE, "kernel %s: %u bytes of parameters are past the limit of %d",
                          kernel->name, kernel->parameter_bytes, SIM_MAX_PARAMETER_BYTES);
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void **parameters,
                        void **extra) {
    SIM_ENTER();
    SIM_TRY(sim_find_stream(&stream));
    SIM_TRY(check_function(function));
    const sim_kernel *kernel = function->kernel;
    sim_launch launch = {kernel,
                         {grid_x, grid_y, grid_z},
                         {block_x, block_y, block_z},
                         shared_bytes,
                         .parameter_bytes = kernel->parameter_bytes,
                         .race_budget = &function->race_budget,
                         .sample = sim_driver.settings.sample};
    SIM_TRY(check_limits(function, &launch));
    if (extra || (kernel->parameters.count && !parameters))
        return sim_report(CUDA_ERROR_INVALID_VALUE, "kernel %s: the simulator needs a pointer to each parameter",
                          kernel->name);
    launch.parameters = sim_allocate(kernel->parameter_bytes);
    for (size_t i = 0; i < kernel->parameters.count; i++)
        memcpy(launch.parameters + kernel->parameters.items[i].start, parameters[i], kernel->parameters.items[i].size);
    return sim_enqueue_or_capture(stream, (sim_work){SIM_KERNEL, .launch = launch});
}
