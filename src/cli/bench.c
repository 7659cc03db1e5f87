/* lehr bench: the method of bench/bench.py. A first pass over the batches compiles, and then
 * rounds of four steps are timed. With several ranks, each takes a whole batch. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "cli/commands.h"
#include "cli/workloads.h"
#include "runtime/context.h"
#include "runtime/devices.h"

enum { ROUND = 4 };

typedef struct {
    lehr_context *context;
    const lehr_workload *workload;
    lehr_module *model;
    lehr_optimizer *optimizer;
    lehr_tensor *loss;
    int batch_count;
    lehr_batch *batches;
    double first_seconds, round_seconds;
    lehr_tensor *first_losses;
    int64_t graphs, peak_rss_mb, peak_device_mb;
} bench;

static lehr_tensor *stored_tensor(const lehr_tensor_file *file, char role, int rank, int step) {
    char name[32];
    (void)snprintf(name, sizeof name, "%c.%d.%d", role, rank, step);
    return lehr_find_tensor(file, name);
}

/* Every rank must have a batch for every step. */
static int count_stored_batches(lehr_context *context, const lehr_tensor_file *file, const char *path) {
    for (int step = 0;; step++) {
        bool has_any = false;
        int lacking = -1; /* a rank */
        for (int rank = lehr_rank_count(context) - 1; rank >= 0; rank--) {
            const bool has_x = stored_tensor(file, 'x', rank, step), has_y = stored_tensor(file, 'y', rank, step);
            has_any = has_any || has_x || has_y;
            lacking = has_x && has_y ? lacking : rank;
        }
        if (lacking < 0)
            continue;
        if (has_any || step == 0)
            lehr_fail(context, LEHR_ERROR_FILE,
                      "%s lacks %c.%d.%d; name each batch's tensors x.RANK.STEP and y.RANK.STEP", path,
                      stored_tensor(file, 'x', lacking, step) ? 'y' : 'x', lacking, step);
        return step;
    }
}

/* From the file, or drawn at random if `path` is NULL. */
static bool make_batches(bench *b, const char *path) {
    const lehr_tensor_file *file = path ? lehr_read_safetensors(b->context, path) : NULL;
    b->batch_count = path ? count_stored_batches(b->context, file, path) : ROUND;
    b->batches = b->batch_count > 0 ? calloc((size_t)b->batch_count, sizeof *b->batches) : NULL;
    if (!b->batches) {
        lehr_fail(b->context, LEHR_ERROR_MEMORY, "out of memory for %d batches; use fewer", b->batch_count);
        return false;
    }
    const int rank = lehr_rank(b->context);
    lehr_manual_seed(b->context, (uint64_t)rank + 1); /* the model has the seed 0 */
    for (int step = 0; step < b->batch_count; step++) {
        b->batches[step] = path ? (lehr_batch){.inputs = stored_tensor(file, 'x', rank, step),
                                               .targets = stored_tensor(file, 'y', rank, step)}
                                : b->workload->draw_batch(b->context, step);
        b->workload->mark_dynamic(b->batches[step].inputs);
        b->workload->mark_dynamic(b->batches[step].targets);
    }
    return true;
}

/* PyTorch's side of the race allows TF32 in matmuls too. */
static void choose_device(lehr_context *context, const lehr_command_line *arguments) {
    const bool only_compiles = arguments->json && !arguments->profile;
    lehr_set_tf32(context, LEHR_TF32_ALWAYS);
    if (arguments->architecture && !(only_compiles && arguments->device))
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "gpu_arch is only for --device cuda --json with no --profile; leave it out");
    else if (arguments->device && only_compiles)
        lehr_set_device_to_explain(context, arguments->device, arguments->architecture);
    else if (arguments->device)
        lehr_set_device(context, arguments->device);
}

static void choose_precision(lehr_context *context, const char *name) {
    if (name && strcmp(name, "bf16") == 0)
        lehr_set_precision(context, LEHR_PRECISION_BF16);
    else if (name && strcmp(name, "f32") != 0)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "--precision is \"%s\"; use f32 or bf16", name);
}

static lehr_status set_up(bench *b, const lehr_command_line *arguments) {
    choose_device(b->context, arguments);
    choose_precision(b->context, arguments->precision);
    if (arguments->fixed_sizes)
        lehr_set_dynamic(b->context, LEHR_DYNAMIC_FALSE);
    if (arguments->shards_parameters)
        lehr_shard_parameters(b->context);
    lehr_manual_seed(b->context, 0);
    b->model = b->workload->model(b->context);
    b->optimizer = b->workload->optimizer(b->model);
    b->loss = lehr_tensor_create(b->context, LEHR_F32, LEHR_SCALAR);
    b->first_losses = lehr_tensor_create(b->context, LEHR_F64, LEHR_INTS(b->batch_count));
    const lehr_status status =
        arguments->weights ? lehr_load_state(b->context, b->model, arguments->weights) : lehr_take_status(b->context);
    return status == LEHR_OK ? lehr_share_state(b->model) : status;
}

static lehr_graph *record_step(const bench *b, const lehr_batch *batch) {
    lehr_graph *g = lehr_begin(b->context);
    const lehr_value outputs = lehr_call(g, b->model, lehr_input(g, batch->inputs));
    const lehr_value loss = b->workload->loss(g, outputs, lehr_input(g, batch->targets));
    lehr_output(g, b->loss, loss);
    lehr_minimize(g, b->optimizer, loss);
    return g;
}

static lehr_status run_first_pass(bench *b) {
    const double start = lehr_seconds();
    for (int step = 0; step < b->batch_count; step++) {
        const lehr_status status = lehr_run(record_step(b, &b->batches[step]));
        if (status != LEHR_OK)
            return status;
        lehr_tensor_set(b->first_losses, step, lehr_tensor_get(b->loss, 0));
    }
    b->first_seconds = lehr_seconds() - start;
    return LEHR_OK;
}

static int ascending(const void *a, const void *b) {
    const double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static lehr_status time_rounds(bench *b, int rounds) {
    double *seconds = lehr_tensor_data(lehr_tensor_create(b->context, LEHR_F64, LEHR_INTS(rounds)));
    if (!seconds)
        return lehr_take_status(b->context);
    for (int round = 0; round < rounds; round++) {
        const double start = lehr_seconds();
        for (int step = 0; step < ROUND; step++) {
            const lehr_status status = lehr_run(record_step(b, &b->batches[step % b->batch_count]));
            if (status != LEHR_OK)
                return status;
        }
        seconds[round] = lehr_seconds() - start;
    }
    qsort(seconds, (size_t)rounds, sizeof *seconds, ascending);
    b->round_seconds = (seconds[(rounds - 1) / 2] + seconds[rounds / 2]) / 2;
    return LEHR_OK;
}

/* getrusage is the second choice, as its peak includes that of the program that started this one. */
static long peak_rss_kb(void) {
    static const char label[] = "VmHWM:";
    struct rusage usage;
    long peak = getrusage(RUSAGE_SELF, &usage) == 0 ? usage.ru_maxrss : 0;
    FILE *status = fopen("/proc/self/status", "re");
    if (!status)
        return peak;
    for (char line[256]; fgets(line, sizeof line, status);)
        if (strncmp(line, label, strlen(label)) == 0)
            peak = strtol(line + strlen(label), NULL, 10);
    (void)fclose(status);
    return peak;
}

/* Replaces each number with the largest of all ranks, or with their mean. */
static lehr_status combine(lehr_context *context, double *numbers, int count, bool as_mean) {
    const int ranks = lehr_rank_count(context);
    double *all = lehr_tensor_data(lehr_tensor_create(context, LEHR_F64, LEHR_INTS(ranks, count)));
    const lehr_status status = lehr_gather_bytes(context, numbers, all, count * (int64_t)sizeof *numbers);
    for (int i = 0; status == LEHR_OK && i < count; i++) {
        double total = all[i];
        for (int64_t rank = 1; rank < ranks; rank++)
            total = as_mean ? total + all[rank * count + i] : fmax(total, all[rank * count + i]);
        numbers[i] = as_mean ? total / ranks : total;
    }
    return status;
}

static lehr_status combine_ranks(bench *b) {
    double largest[] = {(double)lehr_graph_count(b->context), (double)peak_rss_kb(),
                        (double)b->context->device->peak_bytes};
    const lehr_status status = combine(b->context, largest, sizeof largest / sizeof *largest, false);
    b->graphs = (int64_t)largest[0];
    b->peak_rss_mb = (int64_t)largest[1] / 1024;
    b->peak_device_mb = (int64_t)largest[2] >> 20;
    return status == LEHR_OK ? combine(b->context, lehr_tensor_data(b->first_losses), b->batch_count, true) : status;
}

static void print_result(const bench *b, bool with_losses) {
    const double step_seconds = b->round_seconds / ROUND;
    printf("{\"workload\": \"%s\", \"backend\": \"lehr\", \"ranks\": %d, \"threads\": %d, \"step_ms\": %.3f, "
           "\"compile_s\": %.3f, \"graphs\": %" PRId64 ", \"peak_rss_mb\": %" PRId64 ", \"peak_device_mb\": %" PRId64
           ", \"device\": \"%s\", \"lehr\": \"" LEHR_VERSION "\"",
           b->workload->name, lehr_rank_count(b->context), lehr_thread_count(), 1000 * step_seconds,
           b->first_seconds - b->batch_count * step_seconds, b->graphs, b->peak_rss_mb, b->peak_device_mb,
           b->context->device->ops->name);
    for (int step = 0; with_losses && step < b->batch_count; step++)
        printf("%s%.9g", step ? ", " : ", \"losses\": [", lehr_tensor_get(b->first_losses, step));
    puts(with_losses ? "]}" : "}");
}

static lehr_status measure(bench *b, const lehr_command_line *arguments) {
    lehr_status status = run_first_pass(b);
    if (status == LEHR_OK && arguments->save && (lehr_rank(b->context) == 0 || b->context->sharded_weights > 0))
        status = lehr_save_state(b->context, b->model, arguments->save);
    if (status == LEHR_OK && arguments->rounds > 0)
        status = time_rounds(b, arguments->rounds);
    if (status == LEHR_OK)
        status = combine_ranks(b);
    if (status == LEHR_OK)
        print_result(b, arguments->batches != NULL);
    return status;
}

lehr_status lehr_bench_command(lehr_context *context, const lehr_command_line *arguments) {
    bench b = {.context = context, .workload = lehr_find_workload(context, arguments->operands[0])};
    if (!b.workload || !make_batches(&b, arguments->batches))
        return lehr_take_status(context);
    lehr_status status = set_up(&b, arguments);
    if (status == LEHR_OK && (arguments->profile || arguments->json))
        status = lehr_print_explanation(context, record_step(&b, b.batches), arguments);
    else if (status == LEHR_OK)
        status = measure(&b, arguments);
    free(b.batches);
    return status;
}
