/* Finds NVRTC: where LEHR_NVRTC says, where the dynamic loader looks, in a CUDA toolkit, or in NVIDIA's pip package. */
#include "backend/cuda/nvrtc.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "base/environment.h"

enum { NEWEST_MAJOR = 13, OLDEST_MAJOR = 12, MOST_ARCHITECTURES = 256 };

#define TOOLKIT "{lib64,lib}"
#define PACKAGE "nvidia/{cu13,cuda_nvrtc}/lib"
#define PYTHON "lib/python3*/{site,dist}-packages/" PACKAGE

/* Patterns of folders, each below the one that a variable names. */
static const struct {
    const char *variable, *pattern;
} places[] = {
    {"CUDA_HOME", TOOLKIT},      {"CUDA_PATH", TOOLKIT},
    {"VIRTUAL_ENV", PYTHON},     {"CONDA_PREFIX", "{lib," PYTHON "}"},
    {"HOME", ".local/" PYTHON},  {NULL, "{usr/local/cuda,opt/cuda,usr/local/cuda-*}/" TOOLKIT},
    {NULL, "usr/local/" PYTHON},
};

static const struct {
    const char *name;
    size_t offset;
} functions[] = {
#define ROW(field, name, parameters) {#name, offsetof(lehr_nvrtc, field)},
    LEHR_NVRTC_FUNCTIONS(ROW)
#undef ROW
};

static void *open_library(const char *path) { return dlopen(path, RTLD_NOW | RTLD_LOCAL); }

/* Opens the first file below the folder that matches. */
static void *open_match(const char *folder, const char *pattern, const char *name, int major) {
    char plain[2 * PATH_MAX], whole[3 * PATH_MAX];
    size_t length = 0;
    for (; *folder && length + 2 < sizeof plain; plain[length++] = *folder++)
        if (strchr("*?[]{},\\", *folder))
            plain[length++] = '\\';
    (void)snprintf(whole, sizeof whole, "%.*s/%s/%s.so.%d*", (int)length, plain, pattern, name, major);
    glob_t found = {0};
    void *library = NULL;
    if (glob(whole, GLOB_BRACE, NULL, &found) == 0)
        for (size_t i = 0; !library && i < found.gl_pathc; i++)
            library = open_library(found.gl_pathv[i]);
    globfree(&found);
    return library;
}

/* Likewise from the folder of the library that holds the address. */
static void *open_near(const void *address, const char *pattern, const char *name, int major) {
    Dl_info holder;
    if (!dladdr(address, &holder) || !strchr(holder.dli_fname, '/'))
        return NULL;
    char folder[PATH_MAX];
    (void)snprintf(folder, sizeof folder, "%.*s", (int)(strrchr(holder.dli_fname, '/') - holder.dli_fname),
                   holder.dli_fname);
    return open_match(folder, pattern, name, major);
}

static void *search(int major) {
    char name[sizeof "libnvrtc.so.2147483647"];
    (void)snprintf(name, sizeof name, "libnvrtc.so.%d", major);
    void *library = open_library(name);
    if (!library) /* lehr's wheel has its libraries in site-packages/lehr/_native */
        library = open_near(places, "../../" PACKAGE, "libnvrtc", major);
    for (int i = 0; !library && i < LEHR_LENGTH(places); i++) {
        const char *root = places[i].variable ? getenv(places[i].variable) : "/";
        if (root && *root == '/')
            library = open_match(root, places[i].pattern, "libnvrtc", major);
    }
    return library;
}

static bool take_functions(lehr_nvrtc *nvrtc, void *library) {
    void *address = NULL;
    for (int i = 0; i < LEHR_LENGTH(functions); i++) {
        address = library ? dlsym(library, functions[i].name) : NULL;
        if (!address)
            return false;
        memcpy((char *)nvrtc + functions[i].offset, &address, sizeof address);
    }
    if (nvrtc->version(&nvrtc->major, &nvrtc->minor) != 0 || nvrtc->major < OLDEST_MAJOR)
        return false;
    /* NVRTC asks the loader for this by name, and the loader does not look beside NVRTC. */
    (void)open_near(address, ".", "libnvrtc-builtins", nvrtc->major);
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
        void *library = open_library(chosen);
        if (!take_functions(nvrtc, library))
            return lehr_error_set(error, LEHR_ERROR_DEVICE,
                                  "cuda: LEHR_NVRTC is %s, which is no NVRTC of CUDA 12 or later (%s); set it to the "
                                  "path of libnvrtc.so, or unset it and run pip install %s",
                                  chosen, library ? "it is another library" : dlerror(), package);
        return suits(nvrtc, newest, error);
    }
    bool is_found = false;
    for (int major = NEWEST_MAJOR; major >= OLDEST_MAJOR; major--) {
        is_found = take_functions(nvrtc, search(major)) || is_found;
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
