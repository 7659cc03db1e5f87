/* sort, topk, the running extremes and searchsorted. A routine finds the positions, and a gather, which has the
 * gradient, takes the elements. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include <lehr/sequence.h>

#include "ops/index.h"
#include "ops/routines.h"
#include "ops/selection.h"

typedef enum { SORT, STABLE_SORT, TOP, SORTED_TOP, RUNNING_EXTREME } method;

typedef struct {
    method method;
    int descending;
} lehr_order_attributes;

static bool is_nan(const lehr_routine_array *x, int64_t i) {
    return x->dtype == LEHR_F64 && isnan(((const double *)x->data)[i]);
}

/* Keys rise with the numbers. 0 and -0 have one key, and so have all NaNs. */
static uint64_t key_of(const lehr_routine_array *x, int64_t i) {
    const uint64_t sign = 1ULL << 63;
    uint64_t bits;
    memcpy(&bits, (const uint64_t *)x->data + i, sizeof bits);
    if (x->dtype == LEHR_I64)
        return bits ^ sign;
    return is_nan(x, i) ? UINT64_MAX : bits > sign ? ~bits : bits | sign;
}

static void find_running_extremes(const lehr_routine_call *call, int64_t row, bool of_largest) {
    const int64_t length = lehr_row_length(call->operand), start = row * length;
    int64_t *positions = (int64_t *)call->result->data + start, best = 0;
    uint64_t best_key = 0;
    for (int64_t i = 0; i < length; i++) {
        const uint64_t rising = key_of(call->operand, start + i);
        const uint64_t key = of_largest || is_nan(call->operand, start + i) ? rising : ~rising;
        if (key >= best_key) {
            best = i;
            best_key = key;
        }
        positions[i] = best;
    }
}

static void order_row(const lehr_routine_call *call, int64_t row, lehr_sort_item *items) {
    const lehr_order_attributes *a = call->attributes;
    const int64_t length = lehr_row_length(call->operand), wanted = lehr_row_length(call->result);
    for (int64_t i = 0; i < length; i++) {
        const uint64_t key = key_of(call->operand, row * length + i);
        items[i] = (lehr_sort_item){a->descending ? ~key : key, a->method == STABLE_SORT ? i : 0, i};
    }
    if (a->method == SORT || a->method == STABLE_SORT)
        lehr_sort_items(items, length);
    else
        lehr_select_items(items, length, wanted, a->method == SORTED_TOP);
    for (int64_t i = 0; i < wanted; i++)
        ((int64_t *)call->result->data)[row * wanted + i] = items[i].position;
}

static void order_run(const lehr_routine_call *call, int64_t task, void *scratch) {
    const lehr_order_attributes *a = call->attributes;
    const lehr_rows rows = lehr_rows_of_task(call, task);
    for (int64_t row = rows.first; row < rows.end; row++)
        if (a->method == RUNNING_EXTREME)
            find_running_extremes(call, row, a->descending);
        else
            order_row(call, row, scratch);
}

static int64_t order_scratch_bytes(const lehr_routine_call *call) {
    return lehr_row_length(call->operand) * (int64_t)sizeof(lehr_sort_item);
}

static void order_describe(lehr_text *text, const lehr_graph *g, const lehr_node *n) {
    (void)g;
    static const char *const names[] = {"sort", "stable sort", "unsorted topk", "topk", "running extreme"};
    const lehr_order_attributes *a = n->attributes;
    lehr_append(text, "order(%s%s)", names[a->method], a->descending ? ", descending" : "");
}

static const lehr_routine order_routine = {
    .tasks = lehr_row_tasks, .run = order_run, .scratch_bytes = order_scratch_bytes, .wants_dense = true};

static const lehr_op order_op = {.name = "order",
                                 .kind = LEHR_OP_ROUTINE,
                                 .attribute_bytes = sizeof(lehr_order_attributes),
                                 .routine = &order_routine,
                                 .verify = lehr_has_operands,
                                 .describe = order_describe};

/* What a public function asks for. */
typedef struct {
    const char *op;
    lehr_order_attributes order;
    const lehr_size *count; /* NULL for all */
    bool gives_positions;
} request;

static lehr_value record_order(lehr_graph *g, lehr_value x, int axis, request r) {
    const lehr_type *type = lehr_type_of(g, x);
    if (lehr_stopped(g) || !lehr_check_axis(g, r.op, type->rank, &axis))
        return LEHR_NO_VALUE;
    const lehr_size count = r.count ? *r.count : type->size[axis];
    if (lehr_less_now(g, count, lehr_fixed(0)) || lehr_less_now(g, type->size[axis], count))
        return lehr_refuse(g, LEHR_ERROR_SHAPE, r.op, "k is %" PRId64 " for axis %d of %s; use 0 to that axis's size",
                           lehr_peek_size(g, count), axis, lehr_type_text(g, type));
    const int last = type->rank - 1;
    const lehr_value rows = lehr_move_axis(g, lehr_as_widest(g, x), axis, last);
    lehr_type found = lehr_with_size(lehr_type_of(g, rows), last, count);
    found.dtype = LEHR_I64;
    const lehr_value positions =
        lehr_move_axis(g, lehr_emit(g, &order_op, LEHR_OPERANDS(rows), &found, &r.order), last, axis);
    return r.gives_positions ? positions : lehr_emit_gather(g, x, axis, positions);
}

static lehr_order_attributes of_sort(const lehr_sort_options *o) {
    return (lehr_order_attributes){o && o->stable ? STABLE_SORT : SORT, o && o->descending};
}

static lehr_order_attributes of_topk(const lehr_topk_options *o) {
    return (lehr_order_attributes){o && o->unsorted ? TOP : SORTED_TOP, !(o && o->smallest)};
}

lehr_value lehr_sort(lehr_graph *g, lehr_value x, int axis, const lehr_sort_options *options) {
    return record_order(g, x, axis, (request){"sort", of_sort(options)});
}

lehr_value lehr_argsort(lehr_graph *g, lehr_value x, int axis, const lehr_sort_options *options) {
    return record_order(g, x, axis, (request){"argsort", of_sort(options), .gives_positions = true});
}

lehr_value lehr_topk(lehr_graph *g, lehr_value x, lehr_size k, int axis, const lehr_topk_options *options) {
    return record_order(g, x, axis, (request){"topk", of_topk(options), &k});
}

lehr_value lehr_argtopk(lehr_graph *g, lehr_value x, lehr_size k, int axis, const lehr_topk_options *options) {
    return record_order(g, x, axis, (request){"argtopk", of_topk(options), &k, .gives_positions = true});
}

lehr_value lehr_cummax(lehr_graph *g, lehr_value x, int axis) {
    return record_order(g, x, axis, (request){"cummax", {RUNNING_EXTREME, true}});
}

lehr_value lehr_cummin(lehr_graph *g, lehr_value x, int axis) {
    return record_order(g, x, axis, (request){"cummin", {RUNNING_EXTREME, false}});
}

lehr_value lehr_argcummax(lehr_graph *g, lehr_value x, int axis) {
    return record_order(g, x, axis, (request){"argcummax", {RUNNING_EXTREME, true}, .gives_positions = true});
}

lehr_value lehr_argcummin(lehr_graph *g, lehr_value x, int axis) {
    return record_order(g, x, axis, (request){"argcummin", {RUNNING_EXTREME, false}, .gives_positions = true});
}

/* searchsorted */

typedef struct {
    int right;
} lehr_search_attributes;

/* As in PyTorch, the search goes right at a NaN on either side. */
static int64_t search(const lehr_routine_call *call, int64_t row, int64_t value) {
    const lehr_routine_array *sorted = &call->operand[0], *values = &call->operand[1];
    const bool right = ((const lehr_search_attributes *)call->attributes)->right;
    const uint64_t wanted = key_of(values, value);
    int64_t low = 0, high = lehr_row_length(sorted);
    while (low < high) {
        const int64_t middle = low + (high - low) / 2, at = row * lehr_row_length(sorted) + middle;
        const uint64_t key = key_of(sorted, at);
        if (key < wanted || (right && key == wanted) || is_nan(sorted, at))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void search_run(const lehr_routine_call *call, int64_t task, void *scratch) {
    (void)scratch;
    const lehr_rows rows = lehr_rows_of_task(call, task);
    const int64_t count = lehr_row_length(call->result);
    for (int64_t i = rows.first * count; i < rows.end * count; i++)
        ((int64_t *)call->result->data)[i] = search(call, call->operand->rank > 1 ? i / count : 0, i);
}

static const lehr_routine search_routine = {.tasks = lehr_row_tasks, .run = search_run, .wants_dense = true};

static const lehr_op search_op = {.name = "searchsorted",
                                  .kind = LEHR_OP_ROUTINE,
                                  .attribute_bytes = sizeof(lehr_search_attributes),
                                  .routine = &search_routine,
                                  .verify = lehr_has_operands};

lehr_value lehr_searchsorted(lehr_graph *g, lehr_value sorted, lehr_value values, bool right) {
    const lehr_type *table = lehr_type_of(g, sorted), *sought = lehr_type_of(g, values);
    if (lehr_stopped(g))
        return LEHR_NO_VALUE;
    bool fits = table->rank == 1 || (table->rank > 1 && table->rank == sought->rank);
    for (int axis = 0; fits && axis < table->rank - 1; axis++)
        fits = lehr_sizes_agree(g, search_op.name, table->size[axis], sought->size[axis]);
    if (!fits)
        return lehr_refuse(g, LEHR_ERROR_SHAPE, search_op.name,
                           "it cannot look for %s in %s; give it a sorted vector, or the values' leading sizes",
                           lehr_type_text(g, sought), lehr_type_text(g, table));
    const lehr_dtype dtype = lehr_is_float(table->dtype) || lehr_is_float(sought->dtype) ? LEHR_F64 : LEHR_I64;
    sorted = lehr_cast(g, sorted, dtype);
    values = lehr_cast(g, sought->rank ? values : lehr_unsqueeze(g, values, 0), dtype);
    const lehr_type found = lehr_with_dtype(lehr_type_of(g, values), LEHR_I64);
    const lehr_value places =
        lehr_emit(g, &search_op, LEHR_OPERANDS(sorted, values), &found, &(lehr_search_attributes){right});
    return lehr_emit_reshape(g, places, sought);
}
