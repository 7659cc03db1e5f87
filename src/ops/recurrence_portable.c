/* A recurrent layer's sweeps on single numbers in f64. */
#include <math.h>

#include "ops/routines.h"

typedef double number, lanes;
enum { WIDTH = 1 };

static double load(const lehr_routine_array *a, int64_t at, int64_t count) { return (void)count, lehr_real_at(a, at); }
static void store(const lehr_routine_array *a, int64_t at, int64_t count, double x) {
    (void)count;
    lehr_set_real(a, at, x);
}

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
static double tangent(double x) { return tanh(x); }
static double if_positive(double test, double x) { return test <= 0 ? 0 : x; }

static int64_t padded(int64_t columns) { return columns; }

static void pack_weight(const lehr_routine_array *weight, int64_t terms, int64_t columns, bool transposes, double *to) {
    for (int64_t k = 0; k < terms; k++)
        for (int64_t j = 0; j < columns; j++)
            to[k * columns + j] = lehr_real_at(weight, transposes ? j * terms + k : k * columns + j);
}

static void multiply(const lehr_routine_array *a, int64_t start, int64_t stride, int64_t rows, int64_t terms,
                     const double *weight, int64_t columns, double *products) {
    for (int64_t i = 0; i < rows * columns; i++)
        products[i] = 0;
    for (int64_t k = 0; k < terms; k++)
        for (int64_t i = 0; i < rows; i++) {
            const double factor = lehr_real_at(a, start + i * stride + k);
#pragma omp simd
            for (int64_t j = 0; j < columns; j++)
                products[i * columns + j] += factor * weight[k * columns + j];
        }
}

#include "ops/recurrence_sweep.h"

static double sweep_flops(const lehr_routine_call *call) {
    const sweep s = sweep_of(call);
    return 2 * (double)(s.steps * s.samples) * (double)(s.terms * s.columns);
}

const lehr_routine lehr_portable_recurrence = {.tasks = sweep_tasks,
                                               .run = sweep_run,
                                               .scratch_bytes = sweep_scratch_bytes,
                                               .flops = sweep_flops,
                                               .wants_dense = true};
