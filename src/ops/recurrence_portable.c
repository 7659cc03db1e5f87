/* A recurrent layer's sweeps on single numbers in f64. */
#include <math.h>
#include <string.h>

#include "base/integers.h"
#include "ops/recurrence.h"
#include "ops/routines.h"

typedef double number, lanes;
enum { WIDTH = 1, PANEL_WIDTH = 32 };

static double load(const lehr_routine_array *a, int64_t at, int64_t count) { return (void)count, lehr_real_at(a, at); }
static void store(const lehr_routine_array *a, int64_t at, int64_t count, double x) {
    (void)count;
    lehr_set_real(a, at, x);
}

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
static double tangent(double x) { return tanh(x); }
static double if_positive(double test, double x) { return test <= 0 ? 0 : x; }

static void pack(const lehr_sweep_packing *p) {
    double *panel = p->panels;
    for (int64_t first = 0; first < p->columns; first += PANEL_WIDTH, panel += p->panel_stride)
        for (int64_t k = 0; k < p->terms; k++)
            for (int64_t j = first; j < first + PANEL_WIDTH; j++)
                panel[k * PANEL_WIDTH + j - first] =
                    j < p->columns ? lehr_real_at(p->weight, p->start + k * p->term_stride + j * p->column_stride) : 0;
}

static void multiply(const lehr_sweep_product *p) {
    const double *panel = p->panels;
    const int64_t panels = lehr_ceil_div(p->columns, PANEL_WIDTH) * p->group_panels;
    for (int64_t n = 0; n < panels; n++, panel += p->terms * PANEL_WIDTH)
        for (int64_t i = 0; i < p->rows; i++) {
            double sums[PANEL_WIDTH] = {0};
            for (int64_t k = 0; k < p->terms; k++) {
                const double factor = lehr_real_at(p->a, p->start + i * p->stride + k);
#pragma omp simd
                for (int j = 0; j < PANEL_WIDTH; j++)
                    sums[j] += factor * panel[k * PANEL_WIDTH + j];
            }
            memcpy((double *)p->products + i * p->product_stride + n * PANEL_WIDTH, sums, sizeof sums);
        }
}

#include "ops/recurrence_sweep.h"

static double sweep_flops(const lehr_routine_call *call) {
    const sweep s = sweep_of(call);
    return 2 * (double)(s.steps * s.samples) * (double)(s.counts.gates * s.hidden * s.hidden);
}

const lehr_routine lehr_portable_recurrence = {SWEEP_ROUTINE, .flops = sweep_flops, .wants_dense = true};
