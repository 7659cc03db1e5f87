/* cumsum as a call of kernels/scan.cuh. */
#include "ops/scan.h"

#include "backend/cuda/emitter.h"
#include "backend/cuda/plan.h"
#include "base/integers.h"

enum { THREADS = 256 };

static const lehr_function_family family = {"scan", "scan.cuh", .per_module = 16};

typedef struct {
    const lehr_gpu_call *call;
    lehr_size lines, length;
    int lanes;
} gpu_scan;

static void plan_scan(lehr_gpu_plan *plan, const void *details) {
    const gpu_scan *s = details;
    if (lehr_planned(plan, s->length) > 0)
        lehr_add_launch(plan, s->call, lehr_ceil_div(lehr_planned(plan, s->lines), s->lanes), NULL);
}

/* A long line is cut into segments, but neighbouring columns stay in one warp. */
static int segments_for(double length, double columns) {
    enum { WARP = 32, SHORT_SEGMENT = 4 };
    int segments = 1;
    while (segments < (columns >= WARP ? THREADS / WARP : THREADS) && segments * SHORT_SEGMENT < length)
        segments *= 2;
    return segments;
}

void lehr_compile_scan(lehr_gpu_compilation *c, const lehr_invocation *invocation) {
    const lehr_scan_attributes *a = invocation->node->attributes;
    const lehr_strided *x = &invocation->arrays[0], *y = &invocation->arrays[1];
    lehr_sizes *sizes = c->g->sizes;
    const lehr_size slabs = lehr_axes_count(sizes, &x->type, lehr_every_axis(a->axis)), length = x->type.size[a->axis],
                    columns = lehr_axes_count(sizes, &x->type, ~lehr_every_axis(a->axis + 1));
    const int segments = segments_for(lehr_guess(c, length), lehr_guess(c, columns));
    lehr_cuda_emitter *e = lehr_start_function(c);
    const char *from = lehr_cuda_element(e, x->buffer, x->start).text;
    const char *to = lehr_cuda_element(e, y->buffer, y->start).text;
    const char *slabs_text = lehr_cuda_index(e, slabs).text, *length_text = lehr_cuda_index(e, length).text;
    lehr_put(&e->printer, 0, "scan<%d, %d, %s>(&%s, &%s, %s, %s, %s, %s);", THREADS / segments, segments,
             lehr_dtype_in_c(lehr_is_float(x->type.dtype) ? LEHR_F64 : LEHR_I64), from, to, slabs_text, length_text,
             lehr_cuda_index(e, columns).text, a->from_end ? "true" : "false");
    const gpu_scan compiled = {lehr_finish_function(e, &family, THREADS, 0, (const char *[]){NULL}),
                               lehr_sizes_mul(sizes, slabs, columns), length, THREADS / segments};
    lehr_plan_with(c, plan_scan, &compiled, sizeof compiled);
}
