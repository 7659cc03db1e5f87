/* Faults planted in lehr's own kernels and in its use of the driver, one at a time. The simulator must name each.
 *
 * A fault in a kernel is an edit of the text that lehr gives NVRTC. One in the use of the driver is a call that is
 * dropped or changed. Each runs in a process of its own, which this program starts again. */
#include "support/scratch.h"

#include <string.h>

#include <lehr/lehr.h>

#include "backend/cuda/gpu.h"
#include "runtime/context.h"
#include "runtime/devices.h"
#include "support/gpu_sim.h"

enum { MOST_OPERANDS = 3, MOST_AXES = 4, MOST_HEADERS = 32, NOT_PLANTED = 3 };

static lehr_value product(lehr_graph *g, const lehr_value *x) { return lehr_matmul(g, x[0], x[1]); }
static lehr_value row_sums(lehr_graph *g, const lehr_value *x) { return lehr_standardize(g, x[0], LEHR_INTS(1), 0); }
static lehr_value column_sums(lehr_graph *g, const lehr_value *x) { return lehr_sum(g, x[0], LEHR_INTS(0), false); }
static lehr_value running_sums(lehr_graph *g, const lehr_value *x) { return lehr_cumsum(g, x[0], 1); }
static lehr_value attention(lehr_graph *g, const lehr_value *x) { return lehr_attention(g, x[0], x[1], x[2], NULL); }

static lehr_value convolution(lehr_graph *g, const lehr_value *x) {
    return lehr_conv2d(g, x[0], x[1], LEHR_NO_VALUE, &(lehr_conv2d_options){.padding = {1, 1}});
}

static lehr_value scatter(lehr_graph *g, const lehr_value *x) {
    const lehr_value rows = lehr_floor_divide(g, lehr_arange(g, lehr_fixed(300), LEHR_I64), lehr_integer(g, 19));
    const lehr_value picked = lehr_index_select(g, x[0], 0, rows);
    return lehr_grad(g, lehr_sum(g, lehr_mul(g, picked, picked), LEHR_ALL_AXES, false), x[0]);
}

typedef enum {
    PRODUCT,
    CONVOLUTION,
    ATTENTION,
    EXACT_ATTENTION,
    LONG_ROWS,
    SHORT_ROWS,
    COLUMNS,
    SCAN,
    SCATTER,
    STEP_COUNT
} step_name;

/* A 0 ends a shape, and an empty shape ends the operands. */
static const struct {
    lehr_value (*record)(lehr_graph *g, const lehr_value *operands);
    int64_t shapes[MOST_OPERANDS][MOST_AXES];
} steps[] = {
    [PRODUCT] = {product, {{141, 76}, {76, 132}}},
    [CONVOLUTION] = {convolution, {{2, 8, 9, 9}, {20, 8, 3, 3}}},
    [ATTENTION] = {attention, {{1, 2, 150, 128}, {1, 2, 150, 128}, {1, 2, 150, 128}}},
    [EXACT_ATTENTION] = {attention, {{1, 1, 20, 16}, {1, 1, 20, 16}, {1, 1, 20, 16}}},
    [LONG_ROWS] = {row_sums, {{3, 5000}}},
    [SHORT_ROWS] = {row_sums, {{50, 40}}},
    [COLUMNS] = {column_sums, {{300, 40}}},
    [SCAN] = {running_sums, {{5, 300}}},
    [SCATTER] = {scatter, {{17, 45}}},
};

static lehr_driver real_driver;

static CUresult no_wait(CUstream stream) { return (void)stream, 0; }
static CUresult no_opt_in(CUfunction f, CUfunction_attribute which, int value) {
    return (void)f, (void)which, (void)value, 0;
}
static CUresult no_context(CUcontext context) { return (void)context, real_driver.set_context(NULL); }
static CUresult small_block(CUdeviceptr *block, size_t bytes) { return real_driver.allocate(block, bytes / 2); }

static CUresult upload_elsewhere(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    return (void)stream, real_driver.upload(to, from, bytes, NULL);
}

static CUresult upload_and_reuse(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    const CUresult result = real_driver.upload(to, from, bytes, stream);
    memset((void *)from, 0, bytes);
    return result;
}

typedef struct {
    step_name step;
    const char *right, *wrong; /* the first place where a kernel's text has `right` */
    const char *message;
    lehr_driver calls; /* those that replace the driver's */
} fault;

static const fault faults[] = {
    /* Contractions */
    {PRODUCT, "wait_for_copies<STAGES - 2>();", "wait_for_copies<STAGES - 1>();", "a cp.async that was not waited for"},
    {PRODUCT, "close_group_of_copies();\n            if (s >= 0", "if (s >= 0", "a cp.async that was not waited for"},
    {PRODUCT, "\"memory\");\n    __syncthreads();", "\"memory\");", "race"},
    {PRODUCT, "wait_for_copies<0>();\n        if (has_work)", "if (has_work)", "race"},
    {PRODUCT, "multiply(a, b);\n        __syncthreads();", "multiply(a, b);", "race"},
    {PRODUCT, " && first_line + line < count;", ";", "read of what was never written"},
    {PRODUCT, "ALONG_TERMS ? SLICE + SLICE / 4 :", "ALONG_TERMS ? SLICE + 2 :", "misaligned access"},
    {PRODUCT, "modulo(started++, STAGES)", "started++", "out of bounds"},
    {PRODUCT, "static_assert(!IN_PAIRS);", "if (lane == 31) return;", "never reaches this"},
    {CONVOLUTION, "exists && is_within(position, end)", "exists", "out of bounds"},
    /* Attention */
    {EXACT_ATTENTION, "weights.store(of_warp);\n            __syncwarp();", "weights.store(of_warp);",
     "no __syncwarp since"},
    {ATTENTION, "finish_copies(); /* and all are done", "/*", "read this with no"},
    {ATTENTION, "pack_at<COUNT>(to.at(row, column)) = {};", ";", "read of what was never written"},
    {ATTENTION, "now = largest_of_row(now);", "if (query < h.q.rows) now = largest_of_row(now);", "never reaches this"},
    {ATTENTION, "if (row >= to.rows || ", "if (", "another block wrote this"},
    /* Loops */
    {LONG_ROWS, "__syncthreads(); /* until all have read the previous reduction's */\n        if (threadIdx.x % WARP",
     "if (threadIdx.x % WARP", "read this with no"},
    {LONG_ROWS, "of_warp[LANES / WARP];", "of_warp[LANES / WARP - 1];", "out of bounds"},
    {LONG_ROWS, "of_warp[threadIdx.x / WARP] = value;", "atomicAdd((float *)of_warp, (float)value);",
     "a floating-point atomic"},
    {SHORT_ROWS, "__shfl_down_sync(lanes,", "__shfl_down_sync(lanes >> 1,", "its mask leaves the thread out"},
    {COLUMNS, "= value;\n        __syncthreads();\n        if (threadIdx.x < LANES) {",
     "= value;\n        if (threadIdx.x < LANES) { __syncthreads();", "never reaches this barrier"},
    /* Scans and scatters */
    {SCAN, "of_segment[team][lane] = total;\n        __syncthreads();", "of_segment[team][lane] = total;", "race"},
    {SCATTER, "i, run, count);\n        __syncthreads();", "i, run, count);", "race"},
    {SCATTER, "if (place < 0 || (i > 0 && sorted[i - 1].place == place))", "if (place < 0)", "race"},
    /* The driver */
    {COLUMNS, .message = "before it waited for its stream", .calls.wait_for_stream = no_wait},
    {COLUMNS, .message = "race with a copy on another stream", .calls.upload = upload_elsewhere},
    {COLUMNS, .message = "the host changed a pinned buffer", .calls.upload = upload_and_reuse},
    {COLUMNS, .message = "out of bounds", .calls.allocate = small_block},
    {COLUMNS, .message = "no current context", .calls.set_context = no_context},
    {ATTENTION, .message = "which cuFuncSetAttribute raises", .calls.set_function_attribute = no_opt_in},
};

/* The child */

static const fault *planted;
static lehr_nvrtc real_nvrtc;
static _Atomic bool was_planted;

static nvrtcResult create_with_fault(nvrtcProgram *program, const char *source, const char *name, int header_count,
                                     const char *const *headers, const char *const *header_names) {
    const char *texts[MOST_HEADERS];
    char *edited = NULL;
    for (int i = 0; i < header_count && i < MOST_HEADERS; i++) {
        const char *found = edited ? NULL : strstr(headers[i], planted->right);
        texts[i] = headers[i];
        if (found && asprintf(&edited, "%.*s%s%s", (int)(found - headers[i]), headers[i], planted->wrong,
                              found + strlen(planted->right)) >= 0) {
            texts[i] = edited;
            was_planted = true;
        }
    }
    const nvrtcResult result = real_nvrtc.create(program, source, name, header_count, texts, header_names);
    free(edited);
    return result;
}

static void plant(lehr_gpu *gpu, const fault *f) {
    planted = f;
    real_nvrtc = gpu->nvrtc;
    real_driver = gpu->driver;
    if (f->right)
        gpu->nvrtc.create = create_with_fault;
#define REPLACE(field, name, parameters) gpu->driver.field = f->calls.field ? f->calls.field : gpu->driver.field;
    LEHR_DRIVER_FUNCTIONS(REPLACE)
}

static void record(lehr_graph *g, step_name name, lehr_tensor *result) {
    lehr_value operands[MOST_OPERANDS];
    for (int i = 0; i < MOST_OPERANDS && steps[name].shapes[i][0]; i++) {
        const int64_t *shape = steps[name].shapes[i];
        int rank = 0;
        while (rank < MOST_AXES && shape[rank])
            rank++;
        lehr_tensor *tensor = lehr_tensor_create(g->context, LEHR_F32, (lehr_ints){rank, shape});
        lehr_tensor_fill_normal(tensor, 0, 1);
        operands[i] = lehr_input(g, tensor);
    }
    lehr_output(g, result, steps[name].record(g, operands));
}

/* The device is opened directly, since its self-test would only cost time. */
static int run_step(step_name name, const fault *f) {
    lehr_context *context = lehr_context_create();
    lehr_device *device = lehr_open_device(context, LEHR_BACKEND_CUDA, 0, NULL);
    if (device) {
        context->device = device;
        if (f)
            plant((lehr_gpu *)device, f);
        lehr_set_tf32(context, name == EXACT_ATTENTION ? LEHR_TF32_NEVER : LEHR_TF32_ALWAYS);
        lehr_tensor *result = lehr_tensor_create(context, LEHR_F32, LEHR_SCALAR);
        lehr_graph *g = lehr_begin(context);
        record(g, name, result);
        context->error.status = lehr_run(g);
        (void)lehr_tensor_get(result, 0);
    }
    const bool failed = lehr_failed(context);
    if (failed)
        puts(lehr_error_message(context));
    (void)fflush(stdout);
    _Exit(f && f->right && !was_planted ? NOT_PLANTED : failed); /* a ruined driver frees nothing */
}

/* The tests */

static scratch_result run_child(scratch *s, const char *kind, int number) {
    return scratch_run(s, THIS_PROGRAM, kind, lehr_format(&s->arena, "%d", number));
}

static void with_no_fault_each_step_runs_in_silence(void **state) {
    for (int step = 0; step < STEP_COUNT; step++) {
        const scratch_result result = run_child(*state, "step", step);
        assert_string_equal(result.err, "");
        assert_string_equal(result.out, "");
        assert_int_equal(result.status, 0);
    }
}

static void each_fault_is_named(void **state) {
    scratch *s = *state;
    int missed = 0;
    for (int i = 0; i < LEHR_LENGTH(faults); i++) {
        const fault *f = &faults[i];
        /* The cache does not know of an edit, so each needs its own. */
        scratch_setenv(s, "LEHR_CACHE_DIR", scratch_path(s, lehr_format(&s->arena, "cache%d", f->right ? i : -1)));
        const scratch_result result = run_child(s, "fault", i);
        const char *start = f->right ? "gpu-sim: kernel " : "gpu-sim: ", *named = strstr(result.err, f->message);
        if (result.status == NOT_PLANTED)
            print_error("no kernel has the text `%s` any more; plant this fault anew\n", f->right);
        else if (strncmp(result.err, start, strlen(start)) != 0 || !named || named > strchr(result.err, '\n'))
            print_error("fault %d did not give \"%s\", but: %s%s\n", i, f->message, result.err, result.out);
        else
            continue;
        missed++;
    }
    assert_int_equal(missed, 0);
}

int main(int count, char **arguments) {
    if (count == 3) {
        const long number = strtol(arguments[2], NULL, 10);
        const fault *f = strcmp(arguments[1], "fault") == 0 ? &faults[number] : NULL;
        return run_step(f ? f->step : (step_name)number, f);
    }
    use_gpu_sim();
    const struct CMUnitTest tests[] = {
        scratch_test(with_no_fault_each_step_runs_in_silence),
        scratch_test(each_fault_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
