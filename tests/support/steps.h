/* Contexts, small tensors and steps for tests of the public API. A helper that cannot do its job fails the test. */
#ifndef LEHR_TESTS_STEPS_H
#define LEHR_TESTS_STEPS_H

#include <lehr/lehr.h>

#include "support/scratch.h"

/* The backend under test: the CPU's, or with LEHR_TEST_BACKEND=cuda the GPU's. */
lehr_backend compiled_backend(void);
/* The simulator is slow, so a GPU gets a share of each large test, unless LEHR_TEST_WHOLE is set. */
bool takes_a_share(void);
/* Like lehr_set_backend, but a GPU is the simulated one, skips its self-test, and multiplies in full f32. */
void use_backend(lehr_context *context, lehr_backend backend);

/* Closing fails the test if an error is pending, or if a warning was written: a fallback must not pass for a compiled
 * backend. */
lehr_context *open_context(lehr_backend backend);
void close_context(lehr_context *context);

/* These list a test whose *state is a fresh context: on the eager backend alone, or on the one under test too. */
#define context_test(test) cmocka_unit_test_setup_teardown(test, eager_setup, context_teardown)
#define backend_test(test) test_on(eager, test), test_on(compiled, test)
#define test_on(backend, test)                                                                                         \
    ((struct CMUnitTest){#test " on " #backend, test, backend##_setup, context_teardown, NULL})
int eager_setup(void **state);
int cpu_setup(void **state);
int cuda_setup(void **state);
int compiled_setup(void **state);
int context_teardown(void **state);

typedef struct {
    int count;
    const double *at;
} numbers;

#define NUMBERS(...) ((numbers){LEHR_COUNT_OF(double, __VA_ARGS__), (const double[]){__VA_ARGS__}})

lehr_tensor *tensor_of(lehr_context *context, lehr_dtype dtype, lehr_ints shape, numbers elements);
/* An f32 tensor of rank 1. */
#define vector_of(context, ...)                                                                                        \
    tensor_of(context, LEHR_F32, LEHR_INTS(NUMBERS(__VA_ARGS__).count), NUMBERS(__VA_ARGS__))
/* An input of zeros, for a test of shapes. */
lehr_value zeros_in(lehr_graph *g, lehr_dtype dtype, lehr_ints shape);
/* An f32 input of normal numbers around 0. */
lehr_value random_input(lehr_graph *g, lehr_ints shape, double deviation);
/* A new tensor that the step will write the value to. */
lehr_tensor *output_of(lehr_graph *g, lehr_value value);

#define run_step(g) run_step_at(g, __FILE__, __LINE__)
void run_step_at(lehr_graph *g, const char *file, int line);

/* Whether both are NaN, or the same infinity, or at most `tolerance` apart. */
bool is_close(double got, double want, double tolerance);

/* The tensor's elements, to the precision of a few f32 operations. */
#define assert_holds(tensor, ...) assert_holds_at(tensor, NUMBERS(__VA_ARGS__), __FILE__, __LINE__)
void assert_holds_at(const lehr_tensor *tensor, numbers want, const char *file, int line);

#define assert_shape(tensor, ...) assert_shape_at(tensor, LEHR_INTS(__VA_ARGS__), __FILE__, __LINE__)
void assert_shape_at(const lehr_tensor *tensor, lehr_ints want, const char *file, int line);

/* The status `got` is `want`, and the context's message is one line that holds each of the given parts. */
#define assert_error(context, got, want, ...)                                                                          \
    assert_error_at(context, got, want, (const char *const[]){__VA_ARGS__, NULL}, __FILE__, __LINE__)
/* Likewise for the pending error, which it takes. */
#define assert_pending(context, want, ...) assert_error(context, lehr_take_status(context), want, __VA_ARGS__)
void assert_error_at(lehr_context *context, lehr_status got, lehr_status want, const char *const *parts,
                     const char *file, int line);

#endif
