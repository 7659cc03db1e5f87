/* cumsum. Its gradient is the same sum from the other end. */
#include "ops/scan.h"

#include <string.h>

#include "base/integers.h"
#include "kernel/routine.h"
#include "ops/checks.h"

enum { COLUMNS_PER_TASK = 256, ELEMENTS_PER_TASK = 1 << 15 };

/* The array as [slabs, length, columns]. A task takes a band of columns in some slabs. */
typedef struct {
    int64_t slabs, length, columns, slabs_per_task, bands;
} cut;

static cut cut_of(const lehr_routine_call *call) {
    const lehr_routine_array *x = call->operand;
    const int axis = ((const lehr_scan_attributes *)call->attributes)->axis;
    cut c = {.slabs = 1, .length = x->size[axis], .columns = 1};
    for (int other = 0; other < x->rank; other++)
        if (other != axis)
            *(other < axis ? &c.slabs : &c.columns) *= x->size[other];
    c.slabs_per_task = lehr_ceil_div(ELEMENTS_PER_TASK, lehr_max(c.length * lehr_min(c.columns, COLUMNS_PER_TASK), 1));
    c.bands = lehr_ceil_div(c.columns, COLUMNS_PER_TASK);
    return c;
}

static int64_t scan_tasks(const lehr_routine_call *call) {
    const cut c = cut_of(call);
    return c.length ? lehr_ceil_div(c.slabs, c.slabs_per_task) * c.bands : 0;
}

/* `length` rows of `width` elements, `step` apart. */
typedef struct {
    int64_t start, step, length, width;
} band;

/* A lone column keeps its total in a register. */
#define DEFINE_SCAN(name, element_type, total_type)                                                                    \
    static void name(const void *from, void *to, band b) {                                                             \
        const element_type *x = from;                                                                                  \
        __typeof__(element_type) *y = to;                                                                              \
        if (b.width == 1) {                                                                                            \
            total_type total = 0;                                                                                      \
            for (int64_t row = 0, at = b.start; row < b.length; row++, at += b.step)                                   \
                y[at] = (element_type)(total += x[at]);                                                                \
            return;                                                                                                    \
        }                                                                                                              \
        total_type totals[COLUMNS_PER_TASK];                                                                           \
        memset(totals, 0, (size_t)b.width * sizeof *totals);                                                           \
        for (int64_t row = 0, at = b.start; row < b.length; row++, at += b.step) {                                     \
            _Pragma("omp simd") for (int64_t i = 0; i < b.width; i++) y[at + i] =                                      \
                (element_type)(totals[i] += x[at + i]);                                                                \
        }                                                                                                              \
    }

/* A running f32 total would stop growing near 2^24 equal terms. Unsigned totals wrap, as i64 sums do elsewhere. */
DEFINE_SCAN(scan_f32, float, double)
DEFINE_SCAN(scan_f64, double, double)
DEFINE_SCAN(scan_i64, uint64_t, uint64_t)

static void scan_run(const lehr_routine_call *call, int64_t task, void *scratch) {
    (void)scratch;
    static void (*const scans[LEHR_DTYPE_COUNT])(const void *, void *, band) = {
        [LEHR_F32] = scan_f32, [LEHR_F64] = scan_f64, [LEHR_I64] = scan_i64};
    const cut c = cut_of(call);
    const bool from_end = ((const lehr_scan_attributes *)call->attributes)->from_end;
    const int64_t column = task % c.bands * COLUMNS_PER_TASK, first = task / c.bands * c.slabs_per_task;
    band b = {.step = from_end ? -c.columns : c.columns,
              .length = c.length,
              .width = lehr_min(COLUMNS_PER_TASK, c.columns - column)};
    for (int64_t slab = first; slab < lehr_min(first + c.slabs_per_task, c.slabs); slab++) {
        b.start = (slab * c.length + (from_end ? c.length - 1 : 0)) * c.columns + column;
        scans[call->operand->dtype](call->operand->data, call->result->data, b);
    }
}

static double scan_flops(const lehr_routine_call *call) {
    const cut c = cut_of(call);
    return (double)(c.slabs * c.length * c.columns);
}

static bool scan_verify(lehr_graph *g, const lehr_node *n) {
    (void)g;
    return n->in_count == 1 && lehr_same_type(&n->type, &n->in[0]->type) &&
           LEHR_ATTRIBUTES(scan, n)->axis < n->type.rank && (lehr_is_float(n->type.dtype) || n->type.dtype == LEHR_I64);
}

static void scan_describe(lehr_text *text, const lehr_graph *g, const lehr_node *n) {
    (void)g;
    const lehr_scan_attributes *a = n->attributes;
    lehr_append(text, "cumsum(%d%s)", a->axis, a->from_end ? ", from the end" : "");
}

static lehr_value scan_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    (void)wrt;
    const lehr_scan_attributes *a = n->attributes;
    return lehr_emit(g, n->op, LEHR_OPERANDS(dy), &n->type, &(lehr_scan_attributes){a->axis, !a->from_end});
}

static const lehr_routine scan_routine = {
    .tasks = scan_tasks, .run = scan_run, .flops = scan_flops, .wants_dense = true};

const lehr_op lehr_op_scan = {.name = "cumsum",
                              .kind = LEHR_OP_ROUTINE,
                              .attribute_bytes = sizeof(lehr_scan_attributes),
                              .routine = &scan_routine,
                              .verify = scan_verify,
                              .describe = scan_describe,
                              .grad = scan_grad};

lehr_value lehr_cumsum(lehr_graph *g, lehr_value x, int axis) {
    if (!lehr_node_of(g, x) || !lehr_check_axis(g, "cumsum", lehr_type_of(g, x)->rank, &axis))
        return LEHR_NO_VALUE;
    if (!lehr_is_float(lehr_dtype_of(g, x)))
        x = lehr_cast(g, x, LEHR_I64);
    return lehr_emit(g, &lehr_op_scan, LEHR_OPERANDS(x), lehr_type_of(g, x), &(lehr_scan_attributes){.axis = axis});
}
