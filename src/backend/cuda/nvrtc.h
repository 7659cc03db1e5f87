/* NVRTC, NVIDIA's compiler as a library, loaded at run time. Its types are restated here like the driver's. */
#ifndef LEHR_BACKEND_CUDA_NVRTC_H
#define LEHR_BACKEND_CUDA_NVRTC_H

#include "base/error.h"

typedef unsigned nvrtcResult;
typedef struct _nvrtcProgram *nvrtcProgram; /* NOLINT(bugprone-reserved-identifier): the tag is NVRTC's */

/* clang-format off */
#define LEHR_NVRTC_FUNCTIONS(X)                                                                                        \
    X(version, nvrtcVersion, (int *major, int *minor))                                                                 \
    X(architecture_count, nvrtcGetNumSupportedArchs, (int *count))                                                     \
    X(architectures, nvrtcGetSupportedArchs, (int *architectures))                                                     \
    X(create, nvrtcCreateProgram, (nvrtcProgram *program, const char *source, const char *name, int header_count,      \
                                   const char *const *headers, const char *const *header_names))                       \
    X(destroy, nvrtcDestroyProgram, (nvrtcProgram *program))                                                           \
    X(compile, nvrtcCompileProgram, (nvrtcProgram program, int option_count, const char *const *options))              \
    X(log_size, nvrtcGetProgramLogSize, (nvrtcProgram program, size_t *bytes))                                         \
    X(log, nvrtcGetProgramLog, (nvrtcProgram program, char *log))                                                      \
    X(ptx_size, nvrtcGetPTXSize, (nvrtcProgram program, size_t *bytes))                                                \
    X(ptx, nvrtcGetPTX, (nvrtcProgram program, char *ptx))                                                             \
    X(cubin_size, nvrtcGetCUBINSize, (nvrtcProgram program, size_t *bytes))                                            \
    X(cubin, nvrtcGetCUBIN, (nvrtcProgram program, char *cubin))
/* clang-format on */

typedef struct {
#define LEHR_FIELD(field, name, parameters) nvrtcResult(*field) parameters;
    LEHR_NVRTC_FUNCTIONS(LEHR_FIELD)
#undef LEHR_FIELD
    int major, minor;
} lehr_nvrtc;

/* Finds one whose code runs on a driver for that version of CUDA, or with 0 any. It stays loaded. */
bool lehr_load_nvrtc(lehr_nvrtc *nvrtc, int cuda_version, lehr_error *error);
/* The newest architecture that it compiles for, up to `wanted`; as in 90 for sm_90. 0 if there is none. */
int lehr_nvrtc_architecture(const lehr_nvrtc *nvrtc, int wanted);

#endif
