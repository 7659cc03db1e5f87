/* Other work on the machine can only slow a trial, so each probe takes its best. */
#include "backend/cpu/peak.h"

#include <math.h>
#include <omp.h>
#include <string.h>
#include <unistd.h>

#include "base/integers.h"
#include "base/machine.h"
#include "base/memory.h"

enum { FEWEST_TRIALS = 3, SPIN_ROUNDS = 1 << 19, PIECE_FLOATS = 1 << 18 };

static bool tries_again(int trials, double began) { return trials < FEWEST_TRIALS || omp_get_wtime() - began < 0.1; }

double lehr_peak_flops_per_second(const lehr_isa *isa) {
    double best = 0;
    const double began = omp_get_wtime();
    for (int trial = 0; tries_again(trial, began); trial++) {
        double flops = 0;
        const double start = omp_get_wtime();
#pragma omp parallel reduction(+ : flops) num_threads(lehr_team_size())
        flops += isa->spin(SPIN_ROUNDS);
        best = fmax(best, flops / (omp_get_wtime() - start));
    }
    return best;
}

int64_t lehr_cache_bytes(int level) {
#ifdef _SC_LEVEL3_CACHE_SIZE
    return lehr_max(0, sysconf(level == 2 ? _SC_LEVEL2_CACHE_SIZE : _SC_LEVEL3_CACHE_SIZE));
#else
    return 0 * level;
#endif
}

/* Several times the last cache, which then holds little of it. */
static int64_t stream_bytes(void) { return lehr_bound(4 * lehr_cache_bytes(3), INT64_C(128) << 20, INT64_C(1) << 30); }

/* x += y reads two arrays and writes one, and fetches no line only to overwrite it. */
double lehr_peak_bytes_per_second(const lehr_isa *isa, lehr_error *error) {
    const int64_t piece_bytes = PIECE_FLOATS * sizeof(float), pairs = stream_bytes() / (2 * piece_bytes);
    lehr_memory memory = {0};
    if (!lehr_memory_reserve(&memory, 2 * pairs * piece_bytes, 0, error))
        return 0;
    float *floats = (float *)memory.bytes;
#pragma omp parallel for schedule(static) num_threads(lehr_team_size())
    for (int64_t i = 0; i < pairs; i++)
        memset(floats + 2 * i * PIECE_FLOATS, 0, 2 * (size_t)piece_bytes);
    double best = 0;
    const double began = omp_get_wtime();
    for (int trial = 0; tries_again(trial, began); trial++) {
        const double start = omp_get_wtime();
#pragma omp parallel for schedule(static) num_threads(lehr_team_size())
        for (int64_t i = 0; i < pairs; i++)
            isa->add(floats + 2 * i * PIECE_FLOATS, floats + (2 * i + 1) * PIECE_FLOATS, PIECE_FLOATS);
        best = fmax(best, (double)(3 * pairs * piece_bytes) / (omp_get_wtime() - start));
    }
    lehr_memory_release(&memory);
    return best;
}
