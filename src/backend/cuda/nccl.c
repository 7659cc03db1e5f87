#include "backend/cuda/nccl.h"

#include <dlfcn.h>

#include "backend/cuda/libraries.h"
#include "base/arena.h"
#include "base/environment.h"

static const lehr_library_function functions[] = {
#define ROW(field, name, parameters) {#name, offsetof(lehr_nccl, field)},
    LEHR_NCCL_FUNCTIONS(ROW) ROW(error_string, ncclGetErrorString, ())
#undef ROW
};

bool lehr_load_nccl(lehr_nccl *nccl, int cuda_version, lehr_error *error) {
    const char *setting = lehr_variable("LEHR_NCCL"), *path = setting && *setting == '/' ? setting : NULL;
    void *library = path ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : lehr_open_nvidia_library("libnccl", 2);
    const char *missing = library ? lehr_find_functions(nccl, library, functions, LEHR_LENGTH(functions)) : NULL;
    return (library && !missing) ||
           lehr_error_set(error, LEHR_ERROR_DEVICE,
                          "cuda: several GPUs need NCCL, and %s %s%s; run pip install nvidia-nccl-cu%d, or "
                          "set LEHR_NCCL=0 to exchange through the host's memory",
                          path ? path : "libnccl.so.2", library ? "lacks " : "was not found", library ? missing : "",
                          cuda_version / 1000);
}
