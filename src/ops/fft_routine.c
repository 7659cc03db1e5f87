/* KISS FFT has butterflies for the factors 2, 3 and 5. For any other it would take quadratic time, and allocate. Such a
 * length goes through Bluestein's algorithm instead: a convolution with a chirp, by transforms of a good length. */
#include "ops/fft_routine.h"

#include <kiss_fft.h>
#include <math.h>
#include <string.h>

#include "base/integers.h"
#include "ops/routines.h"

typedef kiss_fft_cpx number;

/* Each task makes its own table of sines, which costs as much as a few transforms. */
enum { LEAST_ROWS_PER_TASK = 16, ELEMENTS_PER_TASK = 1 << 15 };

static int length_of(const lehr_routine_call *call) { return (int)call->result->size[call->result->rank - 2]; }
static int64_t row_count(const lehr_routine_call *call) {
    return lehr_leading_count(call->result, call->result->rank - 2);
}
static int64_t rows_per_task(const lehr_routine_call *call) {
    return lehr_max(LEAST_ROWS_PER_TASK, ELEMENTS_PER_TASK / length_of(call));
}
static int64_t fft_tasks(const lehr_routine_call *call) { return lehr_ceil_div(row_count(call), rows_per_task(call)); }

/* The length of the transforms that KISS FFT makes. */
static int working_length(int n) { return kiss_fft_next_fast_size(n) == n ? n : kiss_fft_next_fast_size(2 * n - 1); }

static size_t table_bytes(int length) {
    size_t bytes = 0;
    (void)kiss_fft_alloc(length, false, NULL, &bytes);
    return bytes;
}

static int64_t fft_scratch_bytes(const lehr_routine_call *call) {
    const int n = length_of(call), m = working_length(n);
    return (int64_t)(table_bytes(m) + (m == n ? 0 : (n + 3 * (size_t)m) * sizeof(number)));
}

static number times(number a, number b) { return (number){a.r * b.r - a.i * b.i, a.r * b.i + a.i * b.r}; }
static number conjugate(number a) { return (number){a.r, -a.i}; }

typedef struct {
    kiss_fft_cfg forward;
    int n, m;
    number *chirp;                      /* n */
    number *filter, *signal, *spectrum; /* m each */
} bluestein;

static bluestein prepare(kiss_fft_cfg forward, int n, int m, bool is_inverse, number *room) {
    const bluestein b = {forward, n, m, room, room + n, room + n + m, room + n + 2L * m};
    memset(b.signal, 0, (size_t)m * sizeof(number));
    for (int64_t k = 0; k < n; k++) {
        const double angle = (is_inverse ? M_PI : -M_PI) * (double)(k * k % (2L * n)) / n;
        b.chirp[k] = (number){(float)cos(angle), (float)sin(angle)};
        b.signal[k] = b.signal[(m - k) % m] = (number){(float)(cos(angle) / m), (float)(-sin(angle) / m)};
    }
    kiss_fft(forward, b.signal, b.filter);
    return b;
}

/* The inverse transform within it is a forward one, between two conjugations. */
static void convolve(const bluestein *b, const number *x, number *y) {
    for (int k = 0; k < b->m; k++)
        b->signal[k] = k < b->n ? times(x[k], b->chirp[k]) : (number){0, 0};
    kiss_fft(b->forward, b->signal, b->spectrum);
    for (int k = 0; k < b->m; k++)
        b->signal[k] = conjugate(times(b->spectrum[k], b->filter[k]));
    kiss_fft(b->forward, b->signal, b->spectrum);
    for (int k = 0; k < b->n; k++)
        y[k] = times(conjugate(b->spectrum[k]), b->chirp[k]);
}

static void fft_run(const lehr_routine_call *call, int64_t task, void *scratch) {
    const bool is_inverse = ((const lehr_fft_attributes *)call->attributes)->is_inverse;
    const int n = length_of(call), m = working_length(n);
    const int64_t first = task * rows_per_task(call), end = lehr_min(first + rows_per_task(call), row_count(call));
    const number *x = call->operand->data;
    number *y = call->result->data;
    if (n == 1) {
        memcpy(y + first, x + first, (size_t)(end - first) * sizeof *y);
        return;
    }
    size_t bytes = table_bytes(m);
    kiss_fft_cfg table = kiss_fft_alloc(m, is_inverse && m == n, scratch, &bytes);
    if (m == n) {
        for (int64_t row = first; row < end; row++)
            kiss_fft(table, x + row * n, y + row * n);
        return;
    }
    const bluestein b = prepare(table, n, m, is_inverse, (number *)((char *)scratch + bytes));
    for (int64_t row = first; row < end; row++)
        convolve(&b, x + row * n, y + row * n);
}

static double fft_flops(const lehr_routine_call *call) {
    return 5 * (double)row_count(call) * length_of(call) * log2(length_of(call));
}

const lehr_routine lehr_fft_routine = {
    .tasks = fft_tasks, .run = fft_run, .scratch_bytes = fft_scratch_bytes, .flops = fft_flops, .wants_dense = true};
