/* Random graphs give the same results, gradients and new state when compiled as on the eager backend in f64.
 *
 * LEHR_FUZZ_SEED is the first seed, and LEHR_FUZZ_COUNT the number of graphs. LEHR_TEST_BACKEND=cuda runs them on the
 * GPU. */
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/integers.h"
#include "base/sanitizer.h"
#include "ir/graph.h"
#include "runtime/tensor.h"
#include "support/random_graph.h"

enum {
    USUAL_COUNT = LEHR_RED_ZONE ? 16 : 128, /* the sanitizers make generated code slow to compile */
    SHARE_ON_GPU = 24,
    WHOLE_ON_GPU = 500,
    JITTERED_TAKES = 8,
    ULPS = 32,            /* of a result's largest element, or of 1 */
    SLACK_OF_F64 = 1024,  /* in which the reference's long sums are no better than those under test */
    TIMES_THE_SPREAD = 8, /* by which the jittered takes miss that result */
};

typedef struct {
    lehr_arena *arena;
    lehr_context *compiled, *eager;
    const char *isa;
} bench;

typedef struct {
    uint64_t seed;
    int count;
    take take;
    bool is_refused;
} step;

static lehr_graph *record(bench *b, lehr_context *context, step s, random_graph *graphs) {
    lehr_graph *g = lehr_begin(context);
    for (int i = 0; i < s.count; i++)
        graphs[i] = record_random_graph(g, s.seed + (uint64_t)i, s.take, b->arena);
    if (may_fail(s.seed)) {
        const lehr_value flag = lehr_number(g, s.is_refused);
        lehr_require(g, lehr_logical_not(g, flag), flag, "the step is refused", "do not refuse it");
    }
    return g;
}

static void run_graphs(bench *b, lehr_context *context, uint64_t seed, int count, take how, random_graph *graphs) {
    if (lehr_run(record(b, context, (step){seed, count, how, false}, graphs)) != LEHR_OK)
        fail_msg("LEHR_FUZZ_SEED=%" PRIu64 " LEHR_FUZZ_COUNT=%d: %s", seed, count, lehr_error_message(context));
}

static random_graph run_eagerly(bench *b, uint64_t seed, take how) {
    random_graph graph;
    run_graphs(b, b->eager, seed, 1, how, &graph);
    return graph;
}

static void release(random_graph graph) {
    LEHR_EACH (tensor, graph.tensors)
        lehr_tensor_destroy(*tensor);
}

typedef struct {
    double error; /* infinite for NaN */
    int64_t position;
    double largest; /* of the wanted elements */
} difference;

static difference difference_of(const lehr_tensor *got, const lehr_tensor *want) {
    const int64_t count = lehr_tensor_count(want);
    assert_int_equal(lehr_tensor_count(got), count);
    difference d = {0};
    for (int64_t i = 0; i < count; i++) {
        const double wanted = lehr_tensor_get(want, i), error = fabs(lehr_tensor_get(got, i) - wanted);
        d.largest = fmax(d.largest, fabs(wanted));
        if (!(error <= d.error))
            d = (difference){isnan(error) ? INFINITY : error, i, d.largest};
    }
    return d;
}

/* How far rounding moves each tensor in f32: the results of ill-conditioned graphs cannot be closer than that. */
static const double *measure_spread(bench *b, uint64_t seed, int size_set, random_graph want) {
    double *spread = LEHR_NEW(b->arena, double, want.tensors.count);
    for (int jitter = 0; jitter < JITTERED_TAKES; jitter++) {
        const random_graph got = run_eagerly(b, seed, (take){size_set, JITTERED_F32, jitter});
        for (int i = 0; i < want.tensors.count; i++)
            spread[i] = fmax(spread[i], difference_of(got.tensors.at[i], want.tensors.at[i]).error);
        release(got);
    }
    return spread;
}

static void print_graph(bench *b, uint64_t seed, int size_set) {
    lehr_graph *g = lehr_begin(b->eager);
    const random_graph graph = record_random_graph(g, seed, (take){.size_set = size_set}, b->arena);
    LEHR_EACH (tensor, graph.tensors) {
        const lehr_value old = (*tensor)->recorded.input, latest = (*tensor)->recorded.latest;
        if (old.node != latest.node)
            LEHR_PUSH(g->arena, g->assignments, {lehr_node_of(g, old), lehr_node_of(g, latest)});
    }
    (void)fputs(lehr_graph_text(g, b->arena), stderr);
    (void)fputs("with the symbols", stderr);
    LEHR_EACH (value, g->symbol_values)
        if (*value >= 0)
            (void)fprintf(stderr, " %" PRId64, *value);
    (void)fputs("\n", stderr);
}

static bool agrees_with_eager(bench *b, uint64_t seed, int size_set, random_graph got) {
    const random_graph want = run_eagerly(b, seed, (take){size_set, ALL_F64, 0});
    assert_int_equal(got.tensors.count, want.tensors.count);
    const double fineness = got.real == LEHR_F64 ? SLACK_OF_F64 * DBL_EPSILON / FLT_EPSILON : 1;
    const double *spread = NULL;
    bool agrees = true;
    for (int i = 0; agrees && i < want.tensors.count; i++) {
        const lehr_tensor *ours = got.tensors.at[i], *theirs = want.tensors.at[i];
        const difference d = difference_of(ours, theirs);
        const bool is_float = lehr_is_float(lehr_tensor_dtype(theirs));
        double tolerance = is_float ? fineness * ULPS * FLT_EPSILON * fmax(d.largest, 1) : 0;
        if (is_float && d.error > tolerance) {
            spread = spread ? spread : measure_spread(b, seed, size_set, want);
            tolerance += fineness * TIMES_THE_SPREAD * spread[i];
        }
        agrees = isfinite(d.error) && d.error <= tolerance;
        if (!agrees) {
            print_error("LEHR_FUZZ_SEED=%" PRIu64 " on %s, sizes %d: element %" PRId64 " of %" PRId64
                        " in tensor %d is %.17g, want %.17g within %.3g\n",
                        seed, b->isa, size_set, d.position, lehr_tensor_count(ours), i,
                        lehr_tensor_get(ours, d.position), lehr_tensor_get(theirs, d.position), tolerance);
            print_graph(b, seed, size_set);
        }
    }
    release(want);
    return agrees;
}

static void expect_same_bits(uint64_t seed, random_graph a, random_graph b, bool in_outputs, const char *cause) {
    for (int i = 0; i < a.tensors.count; i++)
        if ((in_outputs || !a.tensors.at[i]->recorded.is_output) &&
            difference_of(a.tensors.at[i], b.tensors.at[i]).error != 0)
            fail_msg("LEHR_FUZZ_SEED=%" PRIu64 ": %s changed tensor %d", seed, cause, i);
}

static void check_refusal(bench *b, uint64_t seed, int count) {
    random_graph got[GRAPHS_PER_PROGRAM], unrun[GRAPHS_PER_PROGRAM];
    const step refused = {.seed = seed, .count = count, .is_refused = true};
    assert_int_equal(lehr_run(record(b, b->compiled, refused, got)), LEHR_ERROR_VALUE);
    record(b, b->eager, refused, unrun);
    for (int i = 0; i < count; i++)
        expect_same_bits(seed + (uint64_t)i, got[i], unrun[i], false, "a refused step");
}

static void check_other_threads(bench *b, uint64_t seed, int count, const random_graph *first) {
    random_graph again[GRAPHS_PER_PROGRAM];
    const int threads = omp_get_max_threads();
    omp_set_num_threads(threads == 1 ? 2 : 1);
    run_graphs(b, b->compiled, seed, count, (take){0}, again);
    omp_set_num_threads(threads);
    for (int i = 0; i < count; i++)
        expect_same_bits(seed + (uint64_t)i, first[i], again[i], true, "the number of threads");
}

/* Returns how many of the graphs are wrong. */
static int check_program(scratch *s, uint64_t seed, int count) {
    static const char *const isas[] = {"avx512", "avx2", "baseline"};
    lehr_arena arena = {.error = &s->error};
    bench b = {.arena = &arena, .isa = isas[seed / GRAPHS_PER_PROGRAM % LEHR_LENGTH(isas)]};
#ifdef __x86_64__
    scratch_setenv(s, "LEHR_ISA", b.isa);
#endif
    b.compiled = open_context(compiled_backend());
    b.isa = compiled_backend() == LEHR_BACKEND_CUDA ? "cuda" : b.isa;
    b.eager = open_context(LEHR_BACKEND_EAGER);
    unsigned wrong = 0;
    for (int size_set = 0; size_set < SIZE_SETS; size_set++) {
        random_graph graphs[GRAPHS_PER_PROGRAM];
        run_graphs(&b, b.compiled, seed, count, (take){.size_set = size_set}, graphs);
        if (size_set == 0)
            check_other_threads(&b, seed, count, graphs);
        for (int i = 0; i < count; i++) {
            const bool is_checked = (size_set == 0 || graphs[i].is_dynamic) && !(wrong >> i & 1U);
            if (is_checked && !agrees_with_eager(&b, seed + (uint64_t)i, size_set, graphs[i]))
                wrong |= 1U << i;
            release(graphs[i]);
        }
    }
    if (may_fail(seed))
        check_refusal(&b, seed, count);
    if (lehr_graph_count(b.compiled) != 1)
        fail_msg("LEHR_FUZZ_SEED=%" PRIu64 " LEHR_FUZZ_COUNT=%d: other sizes took another program", seed, count);
    close_context(b.eager);
    close_context(b.compiled);
    lehr_arena_release(&arena);
    return __builtin_popcount(wrong);
}

static int64_t setting(const char *name, int64_t usual) {
    const char *text = getenv(name);
    if (!text)
        return usual;
    char *end;
    const int64_t number = strtoll(text, &end, 10);
    if (end == text || *end || number < 0 || number > INT64_MAX / 2)
        fail_msg("%s is \"%s\"; set it to a whole number from 0 up", name, text);
    return number;
}

static void compiled_graphs_agree_with_eager_f64(void **state) {
    const int64_t usual = compiled_backend() == LEHR_BACKEND_CPU ? USUAL_COUNT
                          : takes_a_share()                      ? SHARE_ON_GPU
                                                                 : WHOLE_ON_GPU;
    const int64_t first = setting("LEHR_FUZZ_SEED", 0), end = first + setting("LEHR_FUZZ_COUNT", usual);
    int64_t wrong = 0;
    for (int64_t seed = first, next; seed < end; seed = next) {
        next = lehr_min(lehr_round_up(seed + 1, GRAPHS_PER_PROGRAM), end);
        wrong += check_program(*state, (uint64_t)seed, (int)(next - seed));
    }
    print_message("%" PRId64 " of %" PRId64 " graphs agree\n", end - first - wrong, end - first);
    assert_int_equal(wrong, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(compiled_graphs_agree_with_eager_f64)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
