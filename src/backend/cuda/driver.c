#include "backend/cuda/driver.h"

#include <dlfcn.h>

#include "backend/cuda/libraries.h"
#include "base/arena.h"

enum { OLDEST_CUDA = 12000 };

static const lehr_library_function functions[] = {
#define ROW(field, name, parameters) {#name, offsetof(lehr_driver, field)},
    LEHR_DRIVER_FUNCTIONS(ROW)
#undef ROW
};

const char *lehr_driver_error_text(const lehr_driver *driver, CUresult result) {
    const char *text = NULL;
    return driver->error_string(result, &text) == LEHR_CUDA_SUCCESS && text ? text : "an unknown error";
}

static bool refuse_absent_driver(lehr_error *error, const char *cause) {
    return lehr_error_set(error, LEHR_ERROR_DEVICE,
                          "cuda: there is no NVIDIA driver (%s); install one, start a container with --gpus all, or "
                          "use device=cpu",
                          cause);
}

static bool start(lehr_driver *driver, lehr_error *error) {
    CUresult result = driver->init(0);
    if (result == LEHR_CUDA_SUCCESS)
        result = driver->device_count(&driver->gpus);
    if (result == LEHR_CUDA_ERROR_NO_DEVICE || (result == LEHR_CUDA_SUCCESS && driver->gpus == 0))
        return lehr_error_set(error, LEHR_ERROR_DEVICE,
                              "cuda: the NVIDIA driver finds no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES, or use "
                              "device=cpu");
    return result == LEHR_CUDA_SUCCESS ||
           lehr_error_set(error, LEHR_ERROR_DEVICE,
                          "cuda: the NVIDIA driver cannot start: %s (error %u); check nvidia-smi, or use device=cpu",
                          lehr_driver_error_text(driver, result), result);
}

bool lehr_load_driver(lehr_driver *driver, lehr_error *error) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return refuse_absent_driver(error, dlerror());
    const char *missing = lehr_find_functions(driver, library, functions, LEHR_LENGTH(functions));
    if (!driver->init || !driver->version || driver->version(&driver->cuda_version) != LEHR_CUDA_SUCCESS ||
        driver->init(0) == LEHR_CUDA_ERROR_STUB_LIBRARY)
        return refuse_absent_driver(error, "libcuda.so.1 is only a toolkit's stub");
    if (driver->cuda_version < OLDEST_CUDA)
        return lehr_error_set(error, LEHR_ERROR_DEVICE,
                              "cuda: the NVIDIA driver is for CUDA %d.%d, and lehr needs 12.0 or later; update it to "
                              "version 525 or later, or use device=cpu",
                              driver->cuda_version / 1000, driver->cuda_version % 1000 / 10);
    if (missing)
        return lehr_error_set(error, LEHR_ERROR_DEVICE,
                              "cuda: the NVIDIA driver lacks %s; install it again, or use device=cpu", missing);
    return start(driver, error);
}
