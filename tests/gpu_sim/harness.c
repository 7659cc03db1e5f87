#include "harness.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

void start_driver(void) {
    CUcontext context;
    assert_ok(cuInit(0));
    assert_ok(cuDevicePrimaryCtxRetain(&context, 0));
    assert_ok(cuCtxSetCurrent(context));
}

static void *nvrtc_function(const char *name) {
    static void *library;
    library = library ? library : dlopen("libnvrtc.so.13", RTLD_NOW);
    library = library ? library : dlopen("libnvrtc.so.12", RTLD_NOW);
    if (!library)
        fail_msg("there is no NVRTC; `make check` installs one");
    return dlsym(library, name);
}

static const char *output_of(scratch *s, void *program, const char *kind) {
    int (*get_size)(void *, size_t *) = nvrtc_function(lehr_format(&s->arena, "nvrtcGet%sSize", kind));
    int (*get)(void *, char *) = nvrtc_function(lehr_format(&s->arena, "nvrtcGet%s", kind));
    size_t size;
    assert_int_equal(get_size(program, &size), 0);
    char *output = LEHR_NEW(&s->arena, char, size + 1);
    assert_int_equal(get(program, output), 0);
    return output;
}

const char *compile_cuda(scratch *s, const char *source, bool as_cubin) {
    int (*create)(void **, const char *, const char *, int, void *, void *) = nvrtc_function("nvrtcCreateProgram");
    int (*compile)(void *, int, const char *const *) = nvrtc_function("nvrtcCompileProgram");
    int (*destroy)(void **) = nvrtc_function("nvrtcDestroyProgram");
    const char *const options[] = {as_cubin ? "-arch=sm_80" : "-arch=compute_80", "--fmad=false"};
    void *program;
    assert_int_equal(create(&program, source, "test.cu", 0, NULL, NULL), 0);
    if (compile(program, SIM_COUNT(options), options) != 0)
        fail_msg("%s", output_of(s, program, "ProgramLog"));
    const char *code = output_of(s, program, as_cubin ? "CUBIN" : "PTX");
    destroy(&program);
    return code;
}

CUmodule load_module(const char *ptx) {
    CUmodule module;
    assert_ok(cuModuleLoadData(&module, ptx));
    return module;
}

CUfunction kernel_of(CUmodule module, const char *name) {
    CUfunction kernel;
    assert_ok(cuModuleGetFunction(&kernel, module, name));
    return kernel;
}

CUdeviceptr on_device(const void *bytes, size_t size) {
    CUdeviceptr address;
    assert_ok(cuMemAlloc_v2(&address, size));
    if (bytes)
        assert_ok(cuMemcpyHtoD_v2(address, bytes, size));
    assert_ok(cuCtxSynchronize());
    return address;
}

CUresult launch(CUfunction kernel, unsigned blocks, unsigned threads, CUstream stream, CUdeviceptr a, CUdeviceptr b) {
    return cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream, (void *[]){&a, &b}, NULL);
}

outcome in_child(scratch *s, CUresult (*action)(const void *argument), const void *argument) {
    CUresult *result = mmap(NULL, sizeof *result, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(result != MAP_FAILED);
    const char *path = scratch_write_text(s, "child.err", "");
    const pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        (void)signal(SIGSEGV, SIG_DFL);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        dup2(open(path, O_WRONLY), STDERR_FILENO);
        *result = action(argument);
        _exit(0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    const outcome seen = {*result, WIFSIGNALED(status) ? WTERMSIG(status) : 0, scratch_read(s, "child.err", NULL)};
    munmap(result, sizeof *result);
    return seen;
}
