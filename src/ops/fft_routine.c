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
    return (int64_t)(table_bytes(m) + n * (sizeof(number) + sizeof(int)) +
                     (m == n ? 0 : (n + 3 * (size_t)m) * sizeof(number)));
}

static number times(number a, number b) { return (number){a.r * b.r - a.i * b.i, a.r * b.i + a.i * b.r}; }
static number conjugate(number a) { return (number){a.r, -a.i}; }

typedef struct {
    kiss_fft_cfg table;
    int n, m;      /* where they are equal, the table has the transform's own direction, and the rest is not used */
    number *chirp; /* n */
    number *filter, *signal, *spectrum; /* m each */
} plan;

static plan prepare(kiss_fft_cfg table, int n, int m, bool is_inverse, number *room) {
    const plan p = {table, n, m, room, room + n, room + n + m, room + n + 2L * m};
    memset(p.signal, 0, (size_t)m * sizeof(number));
    for (int64_t k = 0; k < n; k++) {
        const double angle = (is_inverse ? M_PI : -M_PI) * (double)(k * k % (2L * n)) / n;
        p.chirp[k] = (number){(float)cos(angle), (float)sin(angle)};
        p.signal[k] = p.signal[(m - k) % m] = (number){(float)(cos(angle) / m), (float)(-sin(angle) / m)};
    }
    kiss_fft(table, p.signal, p.filter);
    return p;
}

/* The inverse transform within it is a forward one, between two conjugations. */
static void convolve(const plan *p, const number *x, number *y) {
    for (int k = 0; k < p->m; k++)
        p->signal[k] = k < p->n ? times(x[k], p->chirp[k]) : (number){0, 0};
    kiss_fft(p->table, p->signal, p->spectrum);
    for (int k = 0; k < p->m; k++)
        p->signal[k] = conjugate(times(p->spectrum[k], p->filter[k]));
    kiss_fft(p->table, p->signal, p->spectrum);
    for (int k = 0; k < p->n; k++)
        y[k] = times(conjugate(p->spectrum[k]), p->chirp[k]);
}

static void transform(const plan *p, const number *x, number *y) {
    if (p->m == p->n)
        kiss_fft(p->table, x, y);
    else
        convolve(p, x, y);
}

static int sign_of(int64_t x) { return (x > 0) - (x < 0); }
static float finite_part(float x) { return isfinite(x) ? x : 0; }
static float non_finite_part(float x, int sign) { return sign && !isfinite(x) ? (float)sign * x : 0; }

/* An infinity or a NaN reaches only the parts of the result in which its factor is not 0, whichever products the
 * algorithm would form. So the finite numbers are transformed alone, and the others are added by the definition. */
static void transform_non_finite(const plan *p, bool is_inverse, const number *x, number *y, number *room) {
    const int64_t n = p->n;
    int *places = (int *)(room + n), count = 0;
    for (int j = 0; j < n; j++) {
        room[j] = (number){finite_part(x[j].r), finite_part(x[j].i)};
        if (!isfinite(x[j].r) || !isfinite(x[j].i))
            places[count++] = j;
    }
    transform(p, room, y);
    for (int64_t k = 0; k < n; k++)
        for (int i = 0; i < count && !(isnan(y[k].r) && isnan(y[k].i)); i++) {
            const number z = x[places[i]];
            const int64_t step = places[i] * k % n;
            const int cosine = sign_of(n - 4 * lehr_min(step, n - step));
            const int sine = sign_of(step) * sign_of(is_inverse ? n - 2 * step : 2 * step - n);
            y[k].r += non_finite_part(z.r, cosine) + non_finite_part(z.i, -sine);
            y[k].i += non_finite_part(z.r, sine) + non_finite_part(z.i, cosine);
        }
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
    number *chirps = (number *)((char *)scratch + bytes), *room = m == n ? chirps : chirps + n + 3L * m;
    const plan p = m == n ? (plan){.table = table, .n = n, .m = m} : prepare(table, n, m, is_inverse, chirps);
    for (int64_t at = first * n; at < end * n; at += n) {
        transform(&p, x + at, y + at);
        if (!isfinite(y[at].r) || !isfinite(y[at].i)) /* it is the sum of the row */
            transform_non_finite(&p, is_inverse, x + at, y + at, room);
    }
}

static double fft_flops(const lehr_routine_call *call) {
    return 5 * (double)row_count(call) * length_of(call) * log2(length_of(call));
}

const lehr_routine lehr_fft_routine = {
    .tasks = fft_tasks, .run = fft_run, .scratch_bytes = fft_scratch_bytes, .flops = fft_flops, .wants_dense = true};
