#include "support/steps.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "runtime/context.h"
#include "runtime/devices.h"
#include "support/gpu_sim.h"

static int warnings;

static void count_warnings(void *user, const char *message) {
    (void)user;
    if (strstr(message, "keeps recompiling")) /* as a table of cases in one context does */
        return;
    print_error("%s\n", message);
    warnings += strstr(message, "lehr: warning:") != NULL;
}

lehr_backend compiled_backend(void) {
    const char *name = getenv("LEHR_TEST_BACKEND");
    if (name && strcmp(name, "cuda") != 0 && strcmp(name, "cpu") != 0)
        fail_msg("LEHR_TEST_BACKEND is \"%s\"; set it to cpu or cuda", name);
    return name && strcmp(name, "cuda") == 0 ? LEHR_BACKEND_CUDA : LEHR_BACKEND_CPU;
}

bool takes_a_share(void) { return compiled_backend() == LEHR_BACKEND_CUDA && !getenv("LEHR_TEST_WHOLE"); }

void use_backend(lehr_context *context, lehr_backend backend) {
    if (backend != LEHR_BACKEND_CUDA) {
        lehr_set_backend(context, backend);
        return;
    }
    use_gpu_sim();
    lehr_device *gpu = lehr_open_device(context, backend, 0, NULL);
    context->device = gpu ? gpu : context->device;
    lehr_set_tf32(context, LEHR_TF32_NEVER);
}

lehr_context *open_context(lehr_backend backend) {
    lehr_context *context = lehr_context_create();
    assert_non_null(context);
    use_backend(context, backend);
    lehr_set_log_writer(context, count_warnings, NULL);
    return context;
}

void close_context(lehr_context *context) {
    const bool failed = lehr_failed(context), warned = warnings > 0;
    if (failed)
        print_error("an error was left pending: %s\n", lehr_error_message(context));
    warnings = 0;
    lehr_context_destroy(context);
    assert_false(failed);
    assert_false(warned);
}

int eager_setup(void **state) {
    *state = open_context(LEHR_BACKEND_EAGER);
    return 0;
}

int cpu_setup(void **state) {
    *state = open_context(LEHR_BACKEND_CPU);
    return 0;
}

int cuda_setup(void **state) {
    *state = open_context(LEHR_BACKEND_CUDA);
    return 0;
}

int compiled_setup(void **state) {
    *state = open_context(compiled_backend());
    return 0;
}

int context_teardown(void **state) {
    close_context(*state);
    return 0;
}

lehr_tensor *tensor_of(lehr_context *context, lehr_dtype dtype, lehr_ints shape, numbers elements) {
    lehr_tensor *tensor = lehr_tensor_create(context, dtype, shape);
    assert_non_null(tensor);
    assert_int_equal(lehr_tensor_count(tensor), elements.count);
    for (int i = 0; i < elements.count; i++)
        lehr_tensor_set(tensor, i, elements.at[i]);
    return tensor;
}

lehr_value zeros_in(lehr_graph *g, lehr_dtype dtype, lehr_ints shape) {
    return lehr_input(g, lehr_tensor_create(lehr_graph_context(g), dtype, shape));
}

lehr_value random_input(lehr_graph *g, lehr_ints shape, double deviation) {
    lehr_tensor *tensor = lehr_tensor_create(lehr_graph_context(g), LEHR_F32, shape);
    lehr_tensor_fill_normal(tensor, 0, deviation);
    return lehr_input(g, tensor);
}

lehr_tensor *output_of(lehr_graph *g, lehr_value value) {
    lehr_tensor *tensor = lehr_tensor_create(lehr_graph_context(g), LEHR_F32, LEHR_SCALAR);
    lehr_output(g, tensor, value);
    return tensor;
}

void run_step_at(lehr_graph *g, const char *file, int line) {
    lehr_context *context = lehr_graph_context(g);
    if (lehr_run(g) != LEHR_OK)
        fail_msg("%s:%d: the step failed: %s", file, line, lehr_error_message(context));
}

bool is_close(double got, double want, double tolerance) {
    if (isnan(want))
        return isnan(got);
    return isinf(want) ? got == want : fabs(got - want) <= tolerance;
}

void assert_holds_at(const lehr_tensor *tensor, numbers want, const char *file, int line) {
    if (lehr_tensor_count(tensor) != want.count)
        fail_msg("%s:%d: %" PRId64 " elements, want %d", file, line, lehr_tensor_count(tensor), want.count);
    for (int i = 0; i < want.count; i++)
        if (!is_close(lehr_tensor_get(tensor, i), want.at[i], 1e-6 * (1 + fabs(want.at[i]))))
            fail_msg("%s:%d: element %d is %.9g, want %.9g", file, line, i, lehr_tensor_get(tensor, i), want.at[i]);
}

void assert_shape_at(const lehr_tensor *tensor, lehr_ints want, const char *file, int line) {
    const lehr_ints got = lehr_tensor_shape(tensor);
    if (got.count != want.count)
        fail_msg("%s:%d: rank %d, want %d", file, line, got.count, want.count);
    for (int axis = 0; axis < want.count; axis++)
        if (got.at[axis] != want.at[axis])
            fail_msg("%s:%d: axis %d is %" PRId64 ", want %" PRId64, file, line, axis, got.at[axis], want.at[axis]);
}

void assert_error_at(lehr_context *context, lehr_status got, lehr_status want, const char *const *parts,
                     const char *file, int line) {
    const char *message = lehr_error_message(context);
    if (got != want)
        fail_msg("%s:%d: status %d, want %d; the latest message is: %s", file, line, got, want, message);
    assert_null(strchr(message, '\n'));
    for (; *parts; parts++)
        assert_contains_at(message, *parts, file, line);
}
