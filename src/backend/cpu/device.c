#include "backend/cpu/device.h"

#include <stdlib.h>

#include "backend/cpu/compile.h"
#include "backend/cpu/peak.h"
#include "backend/cpu/product.h"
#include "ops/attention.h"

typedef struct {
    lehr_device base;
    const lehr_isa *isa;
} cpu;

static bool runs_routine(const lehr_node *n) {
    const bool is_attention = n->op == &lehr_op_attention || n->op == &lehr_op_attention_backward;
    return n->type.dtype == LEHR_F32 || (is_attention && lehr_is_half(n->type.dtype));
}

static const lehr_target target = {
    .multiplies = 1U << LEHR_BF16 | 1U << LEHR_F16,
    .converts_operands = true,
    .fuses = true,
    .runs_routine = runs_routine,
    .widest_reducing_epilogue = 512, /* a wider block of a product would have too few rows */
    .chain_rows = LEHR_CHAIN_ROWS,
};

static lehr_device *open_cpu(const lehr_device_request *request) {
    cpu *self = malloc(sizeof *self);
    if (!self) {
        lehr_error_no_memory(request->error, sizeof *self);
        return NULL;
    }
    const lehr_isa *isa = lehr_choose_isa(request->logger);
    *self = (cpu){{&lehr_cpu_device, *request, isa->name}, isa};
    return &self->base;
}

static void close_cpu(lehr_device *device) { free(device); }

static lehr_program *compile(lehr_device *device, const lehr_graph *recorded, lehr_description *description) {
    return lehr_cpu_compile(recorded, &target, ((cpu *)device)->isa, device->request.logger, description);
}

static bool measure_peaks(lehr_device *device, lehr_peaks *peaks) {
    const lehr_isa *isa = ((cpu *)device)->isa;
    *peaks = (lehr_peaks){lehr_peak_flops_per_second(isa), lehr_peak_bytes_per_second(isa, device->request.error)};
    return peaks->bytes_per_second > 0;
}

const lehr_device_ops lehr_cpu_device = {
    .name = "cpu",
    .backend = LEHR_BACKEND_CPU,
    .target = &target,
    .open = open_cpu,
    .close = close_cpu,
    .compile = compile,
    .measure_peaks = measure_peaks,
    .falls_back_to_eager = true,
};
