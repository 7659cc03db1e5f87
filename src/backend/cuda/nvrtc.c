#include "backend/cuda/nvrtc.h"

#include <dlfcn.h>
#include <limits.h>

#include "backend/cuda/libraries.h"
#include "base/arena.h"
#include "base/environment.h"

enum { NEWEST_MAJOR = 13, OLDEST_MAJOR = 12, MOST_ARCHITECTURES = 256 };

static const lehr_library_function functions[] = {
#define ROW(field, name, parameters) {#name, offsetof(lehr_nvrtc, field)},
    LEHR_NVRTC_FUNCTIONS(ROW)
#undef ROW
};

static bool take_functions(lehr_nvrtc *nvrtc, void *library) {
    if (!library || lehr_find_functions(nvrtc, library, functions, LEHR_LENGTH(functions)))
        return false;
    if (nvrtc->version(&nvrtc->major, &nvrtc->minor) != 0 || nvrtc->major < OLDEST_MAJOR)
        return false;
    /* NVRTC asks the loader for this by name, and the loader does not look beside NVRTC. */
    (void)lehr_open_library_beside(dlsym(library, functions->name), "libnvrtc-builtins", nvrtc->major);
    return true;
}

/* A driver runs the code of its own major version of CUDA, and of earlier ones. */
static bool suits(const lehr_nvrtc *nvrtc, int newest_major, lehr_error *error) {
    return nvrtc->major <= newest_major ||
           lehr_error_set(error, LEHR_ERROR_DEVICE,
                          "cuda: the NVIDIA driver is for CUDA %d, which is too old for NVRTC %d.%d; update the "
                          "driver, or run pip install nvidia-cuda-nvrtc-cu12",
                          newest_major, nvrtc->major, nvrtc->minor);
}

bool lehr_load_nvrtc(lehr_nvrtc *nvrtc, int cuda_version, lehr_error *error) {
    const int newest = cuda_version ? cuda_version / 1000 : INT_MAX;
    const char *package = newest == OLDEST_MAJOR ? "nvidia-cuda-nvrtc-cu12" : "nvidia-cuda-nvrtc";
    const char *chosen = lehr_variable("LEHR_NVRTC");
    if (chosen) {
        void *library = dlopen(chosen, RTLD_NOW | RTLD_LOCAL);
        if (!take_functions(nvrtc, library))
            return lehr_error_set(error, LEHR_ERROR_DEVICE,
                                  "cuda: LEHR_NVRTC is %s, which is no NVRTC of CUDA 12 or later (%s); set it to the "
                                  "path of libnvrtc.so, or unset it and run pip install %s",
                                  chosen, library ? "it is another library" : dlerror(), package);
        return suits(nvrtc, newest, error);
    }
    bool is_found = false;
    for (int major = NEWEST_MAJOR; major >= OLDEST_MAJOR; major--) {
        is_found = take_functions(nvrtc, lehr_open_nvidia_library("libnvrtc", major)) || is_found;
        if (is_found && nvrtc->major <= newest)
            return true;
    }
    return is_found ? suits(nvrtc, newest, error)
                    : lehr_error_set(error, LEHR_ERROR_DEVICE,
                                     "cuda: NVRTC, which compiles the kernels, was not found; run pip install %s, "
                                     "install a CUDA toolkit, or set LEHR_NVRTC to the path of libnvrtc.so",
                                     package);
}

int lehr_nvrtc_architecture(const lehr_nvrtc *nvrtc, int wanted) {
    int count = 0, known[MOST_ARCHITECTURES], best = 0;
    if (nvrtc->architecture_count(&count) != 0 || count > MOST_ARCHITECTURES || nvrtc->architectures(known) != 0)
        return 0;
    for (int i = 0; i < count; i++)
        if (known[i] <= wanted && known[i] > best)
            best = known[i];
    return best;
}
