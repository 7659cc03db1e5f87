/* Writing by index. A routine combines what lands on one place, and the rest is gathers and sums. */
#include <string.h>

#include <lehr/custom.h>

#include "ops/index.h"
#include "ops/routines.h"

/* scatter_by, along the last axis of f64 or i64 */

typedef struct {
    lehr_function function;
} lehr_scatter_attributes;

static void scatter_by_run(const lehr_routine_call *call, int64_t task, void *scratch) {
    (void)scratch;
    const lehr_function_rules *by = &lehr_functions[((const lehr_scatter_attributes *)call->attributes)->function];
    const int64_t length = lehr_row_length(call->result), count = lehr_row_length(&call->operand[1]);
    const int64_t *index = call->operand[1].data;
    const lehr_scalar *source = call->operand[2].data;
    const lehr_rows rows = lehr_rows_of_task(call, task);
    for (int64_t row = rows.first; row < rows.end; row++) {
        lehr_scalar *y = (lehr_scalar *)call->result->data + row * length;
        memcpy(y, (const lehr_scalar *)call->operand->data + row * length, (size_t)length * sizeof *y);
        for (int64_t i = row * count; i < (row + 1) * count; i++) {
            if (index[i] < 0 || index[i] >= length)
                continue;
            lehr_scalar *place = &y[index[i]];
            if (call->result->dtype == LEHR_F64)
                place->real = by->real(place->real, source[i].real);
            else
                place->integer = by->integer(place->integer, source[i].integer);
        }
    }
}

static void scatter_by_describe(lehr_text *text, const lehr_graph *g, const lehr_node *n) {
    (void)g;
    lehr_append(text, "scatter_by(%s)", lehr_functions[LEHR_ATTRIBUTES(scatter, n)->function].name);
}

static const lehr_routine scatter_by_routine = {.tasks = lehr_row_tasks, .run = scatter_by_run, .wants_dense = true};

static const lehr_op scatter_by_op = {.name = "scatter_reduce",
                                      .kind = LEHR_OP_ROUTINE,
                                      .attribute_bytes = sizeof(lehr_scatter_attributes),
                                      .routine = &scatter_by_routine,
                                      .verify = lehr_has_operands,
                                      .describe = scatter_by_describe,
                                      .grad = lehr_lacks_second_gradient};

lehr_value lehr_emit_scatter_by(lehr_graph *g, lehr_function function, lehr_value x, int axis, lehr_value index,
                                lehr_value source) {
    const int last = lehr_type_of(g, x)->rank - 1;
    lehr_value rows[] = {x, index, source};
    for (int i = 0; i < LEHR_LENGTH(rows); i++)
        rows[i] = lehr_move_axis(g, lehr_as_widest(g, rows[i]), axis, last);
    const lehr_value y = lehr_emit(g, &scatter_by_op, (lehr_operands){LEHR_LENGTH(rows), rows},
                                   lehr_type_of(g, rows[0]), &(lehr_scatter_attributes){function});
    return lehr_cast(g, lehr_move_axis(g, y, last, axis), lehr_dtype_of(g, x));
}

/* The operands of a write, once they are known to fit. */
typedef struct {
    lehr_value x, source;
    int axis;
    lehr_value given_index, index; /* the second has the source's shape */
} scattering;

static bool check_scattering(lehr_graph *g, const char *op, scattering *s) {
    const lehr_type *array = lehr_type_of(g, s->x), *given = lehr_type_of(g, s->given_index),
                    *source = lehr_type_of(g, s->source);
    if (lehr_stopped(g) || !lehr_check_axis(g, op, array->rank, &s->axis))
        return false;
    const lehr_type wanted = lehr_with_size(array, s->axis, source->size[s->axis]);
    const lehr_type of_index = lehr_only_axes(&wanted, lehr_long_axes(given) | 1U << s->axis);
    if (source->dtype != array->dtype || !lehr_shapes_agree(g, op, source, &wanted) ||
        !lehr_shapes_agree(g, op, given, &of_index)) {
        lehr_refuse(
            g, LEHR_ERROR_SHAPE, op,
            "x is %s, the index %s and the source %s; give the last two one shape, which is x's but on axis %d, "
            "and the source x's dtype",
            lehr_type_text(g, array), lehr_type_text(g, given), lehr_type_text(g, source), s->axis);
        return false;
    }
    s->source = lehr_emit_assume(g, s->source, &wanted);
    s->given_index = lehr_emit_assume(g, lehr_checked_index(g, op, s->given_index, array->size[s->axis]), &of_index);
    s->index = lehr_emit_broadcast(g, s->given_index, &wanted);
    return !lehr_stopped(g);
}

/* An i64 for each place. It has the size 1 where the given index has. */
static lehr_value for_each_place(lehr_graph *g, const scattering *s, int64_t number) {
    const lehr_type type = lehr_with_size(lehr_type_of(g, s->given_index), s->axis, lehr_size_of(g, s->x, s->axis));
    return lehr_emit_constant(g, &type, (lehr_scalar){.integer = number});
}

static lehr_value at_places(lehr_graph *g, const scattering *s, lehr_value x) {
    return lehr_emit_gather(g, x, s->axis, s->index);
}

static lehr_value zero_unless(lehr_graph *g, lehr_value condition, lehr_value x) {
    return lehr_where(g, condition, x, lehr_full_like(g, x, 0));
}

/* scatter */

static lehr_value overwrite(lehr_graph *g, const scattering *s) {
    const lehr_value numbers = lehr_emit_iota(g, lehr_type_of(g, s->given_index), 1U << s->axis);
    const lehr_value last_writer =
        lehr_emit_scatter_by(g, LEHR_FN_MAX, for_each_place(g, s, -1), s->axis, s->given_index, numbers);
    const lehr_value writer = lehr_emit_broadcast(g, last_writer, lehr_type_of(g, s->x));
    const lehr_value stays = lehr_lt(g, writer, lehr_integer(g, 0));
    const lehr_value y = lehr_where(g, stays, s->x, lehr_emit_gather(g, s->source, s->axis, writer));
    if (!lehr_is_float(lehr_dtype_of(g, y)))
        return y;
    const lehr_value dy = lehr_detach(g, y), of_x = zero_unless(g, stays, dy);
    return lehr_custom_gradient(g, dy, (lehr_value[]){s->x, s->source}, (lehr_value[]){of_x, at_places(g, s, dy)}, 2);
}

lehr_value lehr_scatter(lehr_graph *g, lehr_value x, int axis, lehr_value index, lehr_value source) {
    scattering s = {x, source, axis, index};
    return check_scattering(g, "scatter", &s) ? overwrite(g, &s) : LEHR_NO_VALUE;
}

/* scatter_reduce */

static lehr_value add_up(lehr_graph *g, const scattering *s) {
    if (lehr_dtype_of(g, s->x) == LEHR_BOOL)
        return lehr_emit_scatter_by(g, LEHR_FN_MAX, s->x, s->axis, s->index, s->source);
    return lehr_emit_scatter_add(g, s->x, s->axis, s->index, s->source);
}

/* For each place, how many of the two bools' elements that belong to it are true. */
static lehr_value count_true(lehr_graph *g, const scattering *s, lehr_value of_x, lehr_value of_source) {
    of_x = lehr_cast(g, of_x, LEHR_I64);
    return lehr_emit_scatter_add(g, of_x, s->axis, s->index, lehr_cast(g, of_source, LEHR_I64));
}

/* The elements that equal the extreme share its gradient. */
static void extreme_gradients(lehr_graph *g, const scattering *s, lehr_value y, lehr_value dy, lehr_value *gradients) {
    const lehr_value x_wins = lehr_eq(g, s->x, y), source_wins = lehr_eq(g, s->source, at_places(g, s, y));
    const lehr_value share = lehr_div(g, dy, count_true(g, s, x_wins, source_wins));
    gradients[0] = lehr_mul(g, share, x_wins);
    gradients[1] = lehr_mul(g, at_places(g, s, share), source_wins);
}

static lehr_value is_zero(lehr_graph *g, lehr_value x) { return lehr_logical_not(g, x); }
static lehr_value one_for_zero(lehr_graph *g, lehr_value x) { return lehr_add(g, x, is_zero(g, x)); }

/* The product of the other factors, from that of all which are not zero, and the count of those which are. */
static lehr_value other_factors(lehr_graph *g, lehr_value factor, lehr_value product, lehr_value zeros) {
    const lehr_value has_no_other_zero = lehr_eq(g, zeros, is_zero(g, factor));
    return zero_unless(g, has_no_other_zero, lehr_div(g, product, one_for_zero(g, factor)));
}

static void product_gradients(lehr_graph *g, const scattering *s, lehr_value dy, lehr_value *gradients) {
    const lehr_value x_is_zero = is_zero(g, s->x), zeros = count_true(g, s, x_is_zero, is_zero(g, s->source));
    const lehr_value start = one_for_zero(g, s->x);
    const lehr_value product =
        lehr_emit_scatter_by(g, LEHR_FN_MUL, start, s->axis, s->index, one_for_zero(g, s->source));
    const lehr_value scaled = lehr_mul(g, dy, product), at_source = at_places(g, s, scaled);
    gradients[0] = other_factors(g, s->x, scaled, zeros);
    gradients[1] = other_factors(g, s->source, at_source, at_places(g, s, zeros));
}

static lehr_value combine(lehr_graph *g, const scattering *s, lehr_function function) {
    const lehr_value y = lehr_emit_scatter_by(g, function, s->x, s->axis, s->index, s->source);
    if (!lehr_is_float(lehr_dtype_of(g, y)))
        return y;
    const lehr_value dy = lehr_detach(g, y);
    lehr_value gradients[2];
    if (function == LEHR_FN_MUL)
        product_gradients(g, s, dy, gradients);
    else
        extreme_gradients(g, s, y, dy, gradients);
    return lehr_custom_gradient(g, dy, (lehr_value[]){s->x, s->source}, gradients, 2);
}

lehr_value lehr_scatter_reduce(lehr_graph *g, lehr_value x, int axis, lehr_value index, lehr_value source,
                               lehr_scatter_reduction reduction, bool include_self) {
    static const char op[] = "scatter_reduce";
    static const lehr_function functions[] = {LEHR_FN_ADD, LEHR_FN_ADD, LEHR_FN_MUL, LEHR_FN_MAX, LEHR_FN_MIN};
    if ((unsigned)reduction >= LEHR_LENGTH(functions))
        return lehr_refuse(g, LEHR_ERROR_ARGUMENT, op, "%d is not a reduction; use one such as LEHR_SCATTER_SUM",
                           (int)reduction);
    scattering s = {x, source, axis, index};
    if (!check_scattering(g, op, &s))
        return LEHR_NO_VALUE;
    const lehr_function function = functions[reduction];
    const lehr_dtype dtype = lehr_dtype_of(g, x);
    const lehr_value start = for_each_place(g, &s, include_self), ones = lehr_full_like(g, s.given_index, 1);
    const lehr_value count = lehr_emit_scatter_add(g, start, s.axis, s.given_index, ones);
    if (!include_self) {
        const lehr_scalar identity =
            function == LEHR_FN_MUL ? lehr_scalar_from_integer(dtype, 1) : lehr_identity(function, dtype);
        const lehr_value stays = is_zero(g, count);
        s.x = lehr_where(g, stays, x, lehr_emit_constant(g, lehr_type_of(g, x), identity));
    }
    if (function != LEHR_FN_ADD)
        return combine(g, &s, function);
    const lehr_value total = add_up(g, &s), divisor = one_for_zero(g, count);
    if (reduction == LEHR_SCATTER_SUM)
        return total;
    return lehr_is_float(dtype) ? lehr_div(g, total, divisor)
                                : lehr_cast(g, lehr_floor_divide(g, total, divisor), dtype);
}

/* Whole slices */

static lehr_value write_slices(lehr_graph *g, const char *op, scattering s, bool adds) {
    const lehr_type *array = lehr_type_of(g, s.x), *index = lehr_type_of(g, s.given_index);
    if (lehr_stopped(g) || !lehr_check_axis(g, op, array->rank, &s.axis))
        return LEHR_NO_VALUE;
    if (index->rank != 1)
        return lehr_refuse(g, LEHR_ERROR_SHAPE, op, "the index is %s; give a vector", lehr_type_text(g, index));
    const lehr_type ones = lehr_only_axes(array, 0), column = lehr_with_size(&ones, s.axis, index->size[0]);
    s.given_index = lehr_emit_reshape(g, s.given_index, &column);
    if (!check_scattering(g, op, &s))
        return LEHR_NO_VALUE;
    return adds ? add_up(g, &s) : overwrite(g, &s);
}

lehr_value lehr_index_copy(lehr_graph *g, lehr_value x, int axis, lehr_value index, lehr_value source) {
    return write_slices(g, "index_copy", (scattering){x, source, axis, index}, false);
}

lehr_value lehr_index_add(lehr_graph *g, lehr_value x, int axis, lehr_value index, lehr_value source) {
    return write_slices(g, "index_add", (scattering){x, source, axis, index}, true);
}

lehr_value lehr_index_put(lehr_graph *g, lehr_value x, const lehr_value *indices, int count, lehr_value values,
                          bool accumulate) {
    static const char op[] = "index_put";
    const lehr_type *array = lehr_type_of(g, x);
    if (lehr_stopped(g))
        return LEHR_NO_VALUE;
    if (!indices || count < 1 || count > array->rank)
        return lehr_refuse(g, LEHR_ERROR_ARGUMENT, op, "it was given %d indices for %s; pass one for each leading axis",
                           indices ? count : 0, lehr_type_text(g, array));
    lehr_value place = lehr_integer(g, 0);
    for (int axis = 0; axis < count; axis++) {
        place = lehr_mul(g, place, lehr_size_value(g, array->size[axis]));
        place = lehr_add(g, place, lehr_checked_index(g, op, indices[axis], array->size[axis]));
    }
    place = lehr_unsqueeze(g, place, 0); /* so that a scalar has an axis to flatten */
    lehr_type picked = *lehr_type_of(g, place);
    const int last_of_index = picked.rank - 1;
    if (!lehr_check_rank(g, op, picked.rank + array->rank - count))
        return LEHR_NO_VALUE;
    for (int axis = count; axis < array->rank; axis++)
        lehr_append_axis(&picked, array->size[axis]);
    values = lehr_broadcast_to(g, lehr_cast(g, values, array->dtype), (lehr_shape){picked.rank, picked.size});
    scattering s = {lehr_flatten(g, x, 0, count - 1)};
    s.source = lehr_flatten(g, values, 0, last_of_index);
    s.given_index = lehr_flatten(g, place, 0, last_of_index);
    return lehr_emit_reshape(g, write_slices(g, op, s, accumulate), array);
}
