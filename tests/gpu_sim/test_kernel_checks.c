/* Each check on a kernel, with the smallest kernel that breaks it, and the nearest that does not. */
#include "harness.h"

#include <string.h>

enum { THREADS = 64 };

/* `in` has 64 written ints, `out` has room for 64, and so has the shared array `s`. t is the thread. Of the two blocks,
 * the second returns at once unless the case says otherwise. */
static const struct {
    const char *body;
    CUresult result;
    const char *message;
} cases[] = {
    {"out[t] = in[t + 1];", 700, "thread 63, `ld.global.u32` on PTX line"},
    {"out[t] = in[t - 1];", 700, "out of bounds, at offset -4 of an allocation of 256 bytes"},
    {"out[2 * t] = 1;", 700, "out of bounds, at offset 256 of an allocation of 256 bytes"},
    {"out[t] = *(int *)(long long)(in[t] + 4096);", 700, "which is not in device memory"},
    {"out[t] = ((int2 *)(in + 1))[t / 4].x * ((int2 *)(in + 1))[t / 4].y + *(long long *)(in + 1) / 3;", 716,
     "misaligned access, at offset 4"},
    {"out[t] += 1;", 719, "read of what was never written, at offset 0"},
    {"((char *)out)[4 * t] = 1; __syncthreads(); in[t] = out[t ^ 1];", 719, "never written, at offset 5"},
    {"int local[8] = {t, 2}; local[in[t] + 8] = 1; out[t] = local[in[0]];", 700, "of the 32 bytes of local memory"},

    {"s[t] = t; __syncthreads(); out[t] = s[63 - t];"},
    {"s[t + 1] = t; __syncthreads(); out[t] = s[t];", 700, "out of bounds, at offset 256 of a shared array of 256"},
    {"s[t] = t; __syncthreads(); out[t] = s[t * 1000];", 700, "out of bounds, at offset 4000 of a shared array"},
    {"s[t] = t; __syncthreads(); out[t] = *(int *)((char *)s + t);", 716, "misaligned access, at offset 1 of a shared"},
    {"if (t) s[t] = t; __syncthreads(); out[t] = s[t];", 719, "read of what was never written"},
    {"s[t] = t; out[t] = s[t % 32];", 719, "race: thread 0 wrote this with no __syncthreads since"},
    {"s[t] = t; out[t] = s[t ^ 1];", 719, "race: thread 1 wrote this with no __syncwarp since"},
    {"s[t] = t; __syncwarp(); out[t] = s[t ^ 1];"},
    {"s[t] = t; __syncwarp(3u << (t & 30)); out[t] = s[t ^ 1];"},
    {"s[t] = t; __syncwarp(3u << (t & 30)); out[t] = s[t ^ 2];", 719, "no __syncwarp since"},
    {"s[t] = t; __syncwarp(); out[t] = s[t ^ 1]; s[t] = 0;", 719, "race: thread 1 read this with no __syncwarp"},
    {"s[t] = t; __syncwarp(); out[t] = s[t ^ 1]; __syncwarp(); s[t] = 0;"},
    {"s[t] = t; __syncthreads(); out[t] = s[t ^ 32]; s[t] = -1;", 719, "with no __syncthreads since"},
    {"s[t] = t; __syncthreads(); out[t] = s[0]; __syncwarp(); if (t == 63) s[0] = 1;", 719, "and others read this"},
    {"s[0] = t; __syncthreads(); out[t] = s[0];", 719, "race: thread 0 wrote this"},
    {"s[0] = 7; __syncthreads(); out[t] = s[0];"},
    {"((volatile char *)s)[t] = t; __syncthreads(); out[t] = s[t / 4];"},
    {"s[t] = 0; __syncthreads(); atomicAdd((int *)s, 1); out[t] = s[0];", 719, "race"},

    {"COPY; asm(\"cp.async.wait_all;\"); __syncthreads(); out[t] = s[63 - t];"},
    {"COPY; __syncthreads(); out[t] = s[t];", 719, "race with a cp.async that was not waited for"},
    {"COPY; asm(\"cp.async.wait_group 0;\"); out[t] = s[t];", 719, "not waited for"},
    {"COPY; asm(\"cp.async.commit_group; cp.async.wait_group 1;\"); out[t] = s[t];", 719, "not waited for"},
    {"COPY; asm(\"cp.async.commit_group; cp.async.commit_group; cp.async.wait_group 1;\"); out[t] = s[t];"},
    {"COPY; __syncthreads(); asm(\"cp.async.wait_all;\"); out[t] = s[t % 32];", 719, "no __syncthreads since"},

    {"if (t >= 32) return; __syncthreads(); out[t] = 1;", 719, "thread 32 never reaches this barrier: it has returned"},
    {"if (t == 5) return; __syncthreads(); out[t] = 1;", 719, "thread 5 never reaches this barrier"},
    {"for (int i = 0; i <= t / 32; i++) __syncthreads();", 719, "never reaches this barrier"},
    {"if (t % 32 < 16) out[t] = __shfl_xor_sync(~0u, t, 1);", 719, "thread 16 never reaches this instruction"},
    {"if (t % 32 < 16) out[t] = __shfl_xor_sync(0xffff, t, 1);"},
    {"if (t % 32 < 16) out[t] = __shfl_xor_sync(0xffff, t, 16);", 719, "it reads from lane 16, which takes no part"},
    {"out[t] = __shfl_xor_sync(0xffff, t, 1);", 715, "its mask leaves the thread out"},

    {"out[t] = in[t]; __syncthreads(); in[t] = out[63 - t] + 1;"},
    {"out[t] = t; in[t] = out[t % 32];", 719, "race: thread 0 wrote this with no barrier since, at offset 0"},
    {"in[t] = in[t ^ 1] + 1;", 719, "race: thread 1 read this with no barrier since"},
    {"out[t / 2] = t;", 719, "race: thread 0 wrote this"},
    {"out[t] = t; __syncthreads(); in[t] = __ldg(out + 63 - t);", 719, "the read-only cache may miss"},
    {"BOTH_BLOCKS out[t] = in[t];"},
    {"BOTH_BLOCKS out[t] = blockIdx.x;", 719, "race: another block wrote this in the same launch"},
    {"BOTH_BLOCKS if (blockIdx.x) in[t] = 1; else out[t] = in[t];", 719, "race: another block read this"},

    {"atomicAdd(in, t);"},
    {"atomicAdd((float *)in, 1.0f);", 715, "a floating-point atomic"},
    {"BOTH_BLOCKS if (blockIdx.x && t == 9) __trap();", 719, "block (1, 0, 0), thread 9, `trap`"},
};

static CUresult run_case(const void *kernel) {
    static const int zeros[THREADS];
    CUdeviceptr in, out;
    cuMemAlloc_v2(&in, sizeof zeros);
    cuMemAlloc_v2(&out, sizeof zeros);
    cuMemcpyHtoD_v2(in, zeros, sizeof zeros);
    launch((CUfunction)kernel, 2, THREADS, NULL, in, out);
    const CUresult result = cuCtxSynchronize();
    const bool is_sticky = cuMemAlloc_v2(&in, 1) == result;
    return is_sticky ? result : CUDA_ERROR_NOT_READY;
}

static void each_fault_gives_one_line_and_a_sticky_error(void **state) {
    scratch *s = *state;
    lehr_text source = {.arena = &s->arena};
    lehr_append(&source, "%s",
                "#define asm asm volatile\n#define BOTH_BLOCKS\n"
                "#define COPY asm(\"cp.async.ca.shared.global [%0], [%1], 4;\""
                "  :: \"r\"((unsigned)__cvta_generic_to_shared((int *)s + t)), \"l\"(in + t) : \"memory\")\n");
    for (size_t i = 0; i < SIM_COUNT(cases); i++)
        lehr_append(&source,
                    "extern \"C\" __global__ void case_%zu(int *in, int *out) {"
                    "  __shared__ volatile int s[64]; const int t = threadIdx.x; %s %s }\n",
                    i, strstr(cases[i].body, "BOTH_BLOCKS") ? "" : "if (blockIdx.x) return;", cases[i].body);
    start_driver();
    CUmodule module = load_module(compile_cuda(s, lehr_string(&source), false));
    for (size_t i = 0; i < SIM_COUNT(cases); i++) {
        const char *name = lehr_format(&s->arena, "case_%zu", i);
        const outcome seen = in_child(s, run_case, kernel_of(module, name));
        if (seen.signal || seen.result != cases[i].result || count_lines(seen.message) != (cases[i].result != 0))
            fail_msg("`%s` gave %d and signal %d, not %d: %s", cases[i].body, seen.result, seen.signal, cases[i].result,
                     seen.message);
        if (cases[i].result) {
            assert_contains(seen.message, lehr_format(&s->arena, "gpu-sim: kernel %s, ", name));
            assert_contains(seen.message, cases[i].message);
        }
    }
}

static CUresult load(const void *image) {
    CUmodule module;
    return cuModuleLoadData(&module, image);
}

static void code_that_it_cannot_run_is_refused(void **state) {
    scratch *s = *state;
    static const struct {
        const char *version, *target, *statement;
        CUresult result;
        const char *message;
    } programs[] = {
        {"8.0", "sm_80", "add.s32 %r0, %r1, -1;"},
        {"8.0", "sm_80", "sad.s32 %r0, %r1, %r1, %r1;", 218,
         "kernel k, PTX line 2: the simulator does not know the instruction `sad.s32`"},
        {"8.0", "sm_80", "add.sat.s32 %r0, %r1, 1;", 218, "does not know the instruction `add.sat.s32`"},
        {"8.0", "sm_80", "add.s64 %r0, %r1, 1;", 218, "`add.s64` with these operands"},
        {"8.0", "sm_80", "mov.u32 %r0, %clock;", 218, "`%clock` is not declared"},
        {"8.0", "sm_80", "bra nowhere;", 218, "the label `nowhere` is not defined"},
        {"8.0", "sm_80", "{", 218, "the text ends too soon"},
        {"8.0", "sm_100", "", 218, "code for sm_100 does not run on sm_90"},
        {"8.5", "sm_80", "", 222, "this is PTX 8.5, and the driver reads up to 8.4"},
    };
    scratch_setenv(s, "GPU_SIM_DRIVER", "12040");
    start_driver();
    for (size_t i = 0; i < SIM_COUNT(programs); i++) {
        const char *ptx =
            lehr_format(&s->arena, ".version %s .target %s .address_size 64\n.entry k() { .reg .b32 %%r<2>; %s }",
                        programs[i].version, programs[i].target, programs[i].statement);
        const outcome seen = in_child(s, load, ptx);
        assert_int_equal(seen.result, programs[i].result);
        assert_int_equal(count_lines(seen.message), seen.result != 0);
        assert_contains(seen.message, seen.result ? programs[i].message : "");
    }
    assert_int_equal(load(compile_cuda(s, "__global__ void k() {}", true)), CUDA_ERROR_NO_BINARY_FOR_GPU);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(each_fault_gives_one_line_and_a_sticky_error),
        scratch_test(code_that_it_cannot_run_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
