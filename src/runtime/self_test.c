#include "runtime/self_test.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <sys/stat.h>

#include <lehr/ops.h>

#include "codegen/disk_cache.h"
#include "runtime/context.h"
#include "runtime/devices.h"

enum { MOST_OPERANDS = 3, MOST_AXES = 4, SEED = 1 };

/* One step of the test. Only a device with its own memory takes those after the first. */
typedef enum { IN_F32, IN_TF32, IN_BF16, MODE_COUNT } mode;

static const struct {
    const char *text;
    double tolerance; /* as a share of an array's largest magnitude */
} modes[MODE_COUNT] = {{"", 1e-4}, {" in TF32", 1e-2}, {" in bf16", 3e-2}};

static lehr_value maths(lehr_graph *g, const lehr_value *x) {
    const lehr_value turned = lehr_mul(g, lehr_sin(g, x[0]), lehr_tanh(g, lehr_transpose(g, x[1], 0, 1)));
    return lehr_add(g, lehr_gelu(g, turned), lehr_softplus(g, x[0]));
}

static lehr_value reductions(lehr_graph *g, const lehr_value *x) {
    const lehr_value rows = lehr_log_softmax(g, lehr_standardize(g, x[0], LEHR_INTS(0), 1e-5), 1);
    return lehr_mul(g, rows, lehr_amax(g, x[0], LEHR_ALL_AXES, true));
}

static lehr_value matmul(lehr_graph *g, const lehr_value *x) { return lehr_linear(g, x[0], x[1], x[2]); }

static lehr_value convolution(lehr_graph *g, const lehr_value *x) {
    return lehr_conv2d(g, x[0], x[1], x[2], &(lehr_conv2d_options){.stride = {2, 1}, .padding = {1, 1}});
}

static lehr_value attention(lehr_graph *g, const lehr_value *x) {
    return lehr_attention(g, x[0], x[1], x[2], &(lehr_attention_options){.is_causal = true});
}

/* Its gradient scatters several rows onto each. */
static lehr_value gather(lehr_graph *g, const lehr_value *x) {
    const lehr_value rows = lehr_floor_divide(g, lehr_arange(g, lehr_fixed(100), LEHR_I64), lehr_integer(g, 7));
    return lehr_index_select(g, x[0], 0, rows);
}

static lehr_value cumsum(lehr_graph *g, const lehr_value *x) { return lehr_cumsum(g, x[0], 1); }
static lehr_value dropout(lehr_graph *g, const lehr_value *x) { return lehr_dropout(g, x[0], 0.3); }

/* The sizes are no multiples of a tile or a warp. A 0 ends a shape, and an empty shape ends the operands. */
typedef struct {
    const char *name;
    lehr_value (*record)(lehr_graph *g, const lehr_value *operands);
    int64_t shapes[MOST_OPERANDS][MOST_AXES];
    mode last_mode; /* that it is tested in */
} family;

static const family families[] = {
    {"elementwise maths", maths, {{45, 67}, {67, 45}}},
    {"a reduction", reductions, {{150, 301}}},
    {"a reduction of aligned rows", reductions, {{70, 72}}},
    {"matmul", matmul, {{141, 76}, {135, 76}, {135}}, IN_BF16},
    {"convolution", convolution, {{3, 20, 11, 9}, {36, 20, 3, 3}, {36}}, IN_TF32},
    {"attention", attention, {{1, 4, 75, 32}, {1, 2, 75, 32}, {1, 2, 75, 32}}, IN_BF16},
    {"gather and scatter", gather, {{17, 45}}},
    {"cumsum", cumsum, {{5, 300}}},
    {"dropout", dropout, {{33, 50}}},
};

enum { FAMILY_COUNT = LEHR_LENGTH(families) };

/* By family: the result, and then each operand's gradient. */
typedef struct {
    lehr_tensor *at[FAMILY_COUNT][1 + MOST_OPERANDS];
} results;

static lehr_value random_input(lehr_graph *g, const int64_t *shape) {
    int rank = 0;
    while (rank < MOST_AXES && shape[rank])
        rank++;
    lehr_tensor *tensor = lehr_tensor_create(g->context, LEHR_F32, (lehr_ints){rank, shape});
    lehr_tensor_fill_normal(tensor, 0, 1);
    return lehr_input(g, tensor);
}

static lehr_tensor *output(lehr_graph *g, lehr_value value) {
    lehr_tensor *tensor = lehr_tensor_create(g->context, LEHR_F32, LEHR_SCALAR);
    lehr_output(g, tensor, value);
    return tensor;
}

static void record_family(lehr_graph *g, const family *f, lehr_tensor **outputs) {
    lehr_value operands[MOST_OPERANDS];
    int count = 0;
    for (; count < MOST_OPERANDS && f->shapes[count][0]; count++)
        operands[count] = random_input(g, f->shapes[count]);
    const lehr_value y = f->record(g, operands);
    const lehr_value loss = lehr_sum(g, lehr_mul(g, y, y), LEHR_ALL_AXES, false);
    outputs[0] = output(g, y);
    for (int i = 0; i < count; i++)
        outputs[1 + i] = output(g, lehr_grad(g, loss, operands[i]));
}

/* All families are one step, which costs one compile. */
static bool run_families(lehr_context *context, lehr_device *device, mode m, results *out) {
    context->device = device;
    lehr_set_tf32(context, m == IN_F32 ? LEHR_TF32_NEVER : LEHR_TF32_ALWAYS);
    lehr_set_precision(context, m == IN_BF16 ? LEHR_PRECISION_BF16 : LEHR_PRECISION_F32);
    lehr_manual_seed(context, SEED);
    lehr_graph *g = lehr_begin(context);
    for (int i = 0; i < FAMILY_COUNT; i++)
        if (m <= families[i].last_mode)
            record_family(g, &families[i], out->at[i]);
    context->error.status = lehr_run(g); /* it stays pending */
    return !lehr_failed(context);
}

/* The first element that is too far off, or -1. */
static int64_t first_mismatch(const lehr_tensor *got, const lehr_tensor *want, double tolerance) {
    double largest = 0;
    for (int64_t i = 0; i < lehr_tensor_count(want); i++)
        largest = fmax(largest, fabs(lehr_tensor_get(want, i)));
    for (int64_t i = 0; i < lehr_tensor_count(want); i++)
        if (!(fabs(lehr_tensor_get(got, i) - lehr_tensor_get(want, i)) <= tolerance * largest))
            return i;
    return -1;
}

static bool compare(lehr_context *context, lehr_device *device, mode m) {
    results got = {0}, want = {0};
    if (!run_families(context, lehr_open_device(context, LEHR_BACKEND_EAGER, 0, NULL), m, &want) ||
        !run_families(context, device, m, &got))
        return false;
    if (context->programs.at[context->programs.count - 1]->device != device) /* it fell back to the eager backend */
        return lehr_fail(context, LEHR_ERROR_FILE, "%s", context->error.message);
    for (int f = 0; f < FAMILY_COUNT; f++)
        for (int i = 0; i <= MOST_OPERANDS; i++) {
            const int64_t at = first_mismatch(got.at[f][i], want.at[f][i], modes[m].tolerance);
            if (at >= 0)
                return lehr_fail(context, LEHR_ERROR_DEVICE,
                                 "%s failed its self-test: %s%s%s gave %g at element %" PRId64
                                 ", not %g; use another device, and report this with the output of lehr doctor",
                                 lehr_device_name(&context->arena, device->ops, device->request.index),
                                 i ? "the gradient of " : "", families[f].name, modes[m].text,
                                 lehr_tensor_get(got.at[f][i], at), at, lehr_tensor_get(want.at[f][i], at));
        }
    return !lehr_failed(context);
}

static void discard(void *user, const char *message) {
    (void)user;
    (void)message;
}

bool lehr_self_test(const lehr_device *device) {
    lehr_context *context = lehr_context_create();
    lehr_set_log_writer(context, discard, NULL);
    lehr_set_dynamic(context, LEHR_DYNAMIC_FALSE);
    lehr_device *own = context ? lehr_open_device(context, device->ops->backend, device->request.index, NULL) : NULL;
    bool passed = own != NULL;
    for (mode m = IN_F32; passed && m < (device->ops->memory ? MODE_COUNT : IN_TF32); m++)
        passed = compare(context, own, m);
    if (!passed)
        lehr_error_set(device->request.error, lehr_take_status(context), "%s", lehr_error_message(context));
    lehr_context_destroy(context);
    return passed;
}

/* The library's file tells one build from another. */
static const char *build_identity(lehr_arena *arena) {
    Dl_info library;
    struct stat file;
    if (!dladdr(families, &library) || stat(library.dli_fname, &file) != 0)
        return NULL;
    return lehr_format(arena, "the self-test of lehr " LEHR_VERSION ", %jd bytes from %jd", (intmax_t)file.st_size,
                       (intmax_t)file.st_mtime);
}

/* Without a cache that works, the test runs each time. */
bool lehr_self_test_once(const lehr_device *device) {
    static const char note[] = "passed";
    lehr_error ignored = {0};
    lehr_arena arena = {.error = &ignored};
    lehr_cache_entry entry;
    const char *build = build_identity(&arena);
    const bool can_remember = build && lehr_cache_entry_locate(&entry, build, device->identity, &arena);
    bool passed = can_remember && lehr_cache_entry_check(&entry, &ignored) == LEHR_ENTRY_SOUND;
    if (!passed && (passed = lehr_self_test(device)) && can_remember)
        lehr_cache_entry_write(&entry, note, sizeof note, &ignored);
    lehr_arena_release(&arena);
    return passed;
}
