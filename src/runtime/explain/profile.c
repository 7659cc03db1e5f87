/* Times a step's kernels. The step writes only to memory of the profile's own, and starts each run from the same state.
 */
#include <math.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>

#include "ops/ops.h"
#include "runtime/devices.h"
#include "runtime/explain/explain.h"
#include "runtime/launch.h"
#include "runtime/tensor.h"

enum { FEWEST_RUNS = 3, MOST_RUNS = 25, ENOUGH_SECONDS = 1 };

typedef struct {
    double run[MOST_RUNS];
} timings;

typedef struct {
    lehr_recording *recording;
    lehr_bindings bindings;
    lehr_tensor **copies; /* of the outputs, and then of the assigned inputs */
    int kernel_count;
    double *totals;   /* by kernel */
    timings *samples; /* likewise */
    int runs;
} bench;

static lehr_tensor *tensor_for(lehr_graph *g, const lehr_node *n) {
    lehr_tensor *tensor = lehr_tensor_create(g->context, n->type.dtype, LEHR_SCALAR);
    if (tensor)
        lehr_tensor_take_type(g, tensor, &n->type);
    return tensor;
}

static int64_t slot_of(const lehr_assignment *assignment) { return LEHR_ATTRIBUTES(input, assignment->input)->slot; }

static bool set_up(bench *b) {
    lehr_graph *g = &b->recording->graph;
    lehr_binding *inputs = lehr_bind_inputs(g->arena, b->recording->inputs.at, b->recording->inputs.count);
    lehr_binding *outputs = LEHR_NEW(g->arena, lehr_binding, g->outputs.count);
    b->copies = LEHR_NEW(g->arena, lehr_tensor *, g->outputs.count + g->assignments.count);
    b->totals = LEHR_NEW(g->arena, double, b->kernel_count);
    b->samples = LEHR_NEW(g->arena, timings, b->kernel_count);
    if (!inputs || !outputs || !b->copies || !b->totals || !b->samples)
        return false;
    lehr_tensor **copy = b->copies;
    for (int i = 0; i < g->outputs.count; i++)
        outputs[i].tensor = *copy++ = tensor_for(g, g->outputs.at[i]);
    LEHR_EACH (assignment, g->assignments)
        inputs[slot_of(assignment)].tensor = *copy++ = tensor_for(g, assignment->input);
    b->bindings = (lehr_bindings){g, inputs, outputs, b->recording->inputs.count, .is_isolated = true};
    return !lehr_failed(g->context);
}

static bool run_once(const bench *b, lehr_program *program) {
    const lehr_graph *g = &b->recording->graph;
    LEHR_EACH (assignment, g->assignments) {
        const int64_t slot = slot_of(assignment);
        const lehr_tensor *original = b->recording->inputs.at[slot].tensor;
        memcpy(lehr_tensor_for_writing(b->bindings.inputs[slot].tensor), lehr_tensor_for_reading(original),
               (size_t)lehr_bytes_in(original));
    }
    return lehr_launch_program(g->context, program, &b->bindings);
}

static bool take_samples(bench *b, lehr_program *program) {
    if (!run_once(b, program)) /* the first run meets cold pages */
        return false;
    b->bindings.seconds = b->totals;
    const double end = omp_get_wtime() + ENOUGH_SECONDS;
    for (; b->runs < FEWEST_RUNS || (b->runs < MOST_RUNS && omp_get_wtime() < end); b->runs++) {
        for (int i = 0; i < b->kernel_count; i++)
            b->samples[i].run[b->runs] = -b->totals[i];
        if (!run_once(b, program))
            return false;
        for (int i = 0; i < b->kernel_count; i++)
            b->samples[i].run[b->runs] += b->totals[i];
    }
    return true;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void sum_up(const bench *b, lehr_report *report, lehr_kernel_report *kernels) {
    double least = 0, serial = 0;
    for (int i = 0; i < b->kernel_count; i++) {
        lehr_kernel_report *k = &kernels[i];
        double *samples = b->samples[i].run;
        qsort(samples, (size_t)b->runs, sizeof *samples, ascending);
        k->seconds = samples[b->runs / 2];
        report->seconds += k->seconds;
        if (k->seconds > 0) {
            k->flops_share = k->flops / k->seconds / report->peak_flops_per_second;
            k->bandwidth_share = (double)k->bytes / k->seconds / report->peak_bytes_per_second;
        }
        least += k->seconds * fmin(1, fmax(k->flops_share, k->bandwidth_share)); /* a cache may beat the memory */
        serial += k->tasks == 1 ? k->seconds : 0;
    }
    if (report->seconds > 0) {
        report->roofline_share = least / report->seconds;
        report->serial_share = serial / report->seconds;
    }
}

bool lehr_profile(lehr_program *program, lehr_report *report, lehr_kernel_report *kernels) {
    lehr_context *context = report->context;
    const lehr_graph *g = &context->recording.graph;
    bench b = {.recording = &context->recording, .kernel_count = report->kernel_count};
    const bool ok = set_up(&b) && take_samples(&b, program);
    for (int i = 0; b.copies && i < g->outputs.count + g->assignments.count; i++)
        lehr_tensor_destroy(b.copies[i]);
    lehr_device *device =
        program->device->ops->measure_peaks ? program->device : lehr_open_device(context, LEHR_BACKEND_CPU, 0, NULL);
    lehr_peaks peaks;
    if (!ok || !device || !device->ops->measure_peaks(device, &peaks))
        return false;
    report->is_profile = true;
    report->peak_flops_per_second = peaks.flops_per_second;
    report->peak_bytes_per_second = peaks.bytes_per_second;
    sum_up(&b, report, kernels);
    return true;
}
