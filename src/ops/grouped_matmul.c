#include "ops/grouped_matmul.h"

#include "ops/index.h"
#include "ops/routines.h"

enum { ENDS = 2 };

static lehr_value emit_grouped(lehr_graph *g, lehr_value a, lehr_value b, lehr_value ends) {
    const lehr_type *left = lehr_type_of(g, a), *right = lehr_type_of(g, b);
    const lehr_type of_rows = lehr_with_size(left, 1, right->size[2]);
    const lehr_type of_groups = {left->dtype, 3, {lehr_type_of(g, ends)->size[0], left->size[1], right->size[1]}};
    return lehr_emit(g, &lehr_op_grouped_matmul, LEHR_OPERANDS(a, b, ends), right->rank == 3 ? &of_rows : &of_groups,
                     NULL);
}

static lehr_value grouped_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    const lehr_value a = n->in[0]->out, b = n->in[1]->out, ends = n->in[ENDS]->out;
    if (wrt == 1)
        return emit_grouped(g, a, dy, ends);
    const bool gives_rows = n->type.rank == 2;
    return emit_grouped(g, gives_rows ? dy : b, lehr_transpose(g, gives_rows ? b : dy, 1, 2), ends);
}

/* The meaning, as one batched product whose sizes do not depend on the data. Each group is filled up to whole blocks of
 * half an average group's rows, so that three blocks for each group always suffice. */

enum { BLOCKS_IN_AN_AVERAGE = 2, BLOCKS_PER_GROUP = BLOCKS_IN_AN_AVERAGE + 1 };

typedef struct {
    lehr_value group;  /* [blocks]; out of range for a block that is not used */
    lehr_value row;    /* [blocks, rows of a block]; out of range for a filler */
    lehr_value of_row; /* [rows]: its place among those of all blocks */
} blocks;

/* For each of 0 to count - 1, how many of the ends are at or before it. */
static lehr_value ends_passed(lehr_graph *g, lehr_value ends, lehr_size count) {
    const lehr_value position = lehr_unsqueeze(g, lehr_arange(g, count, LEHR_I64), 1);
    return lehr_sum(g, lehr_le(g, ends, position), LEHR_INTS(1), false);
}

static lehr_value pick(lehr_graph *g, lehr_value x, lehr_value index) { return lehr_emit_slices(g, x, 0, index); }

static blocks blocks_of(lehr_graph *g, lehr_value ends, lehr_size rows) {
    const lehr_size groups = lehr_size_of(g, ends, 0), count = lehr_size_mul(g, groups, lehr_fixed(BLOCKS_PER_GROUP));
    const lehr_size parts = lehr_size_mul(g, groups, lehr_fixed(BLOCKS_IN_AN_AVERAGE));
    const lehr_size height = lehr_size_add(g, lehr_size_div(g, rows, parts), lehr_fixed(1));
    const lehr_value size = lehr_emit_broadcast(g, lehr_emit_size(g, height, LEHR_I64), lehr_type_of(g, ends));
    const lehr_value starts = lehr_emit_previous(g, ends, 0, 0), less_rows = lehr_sub(g, starts, ends);
    const lehr_value needed =
        lehr_neg(g, lehr_emit_pointwise(g, LEHR_FN_FLOOR_DIV, LEHR_I64, LEHR_OPERANDS(less_rows, size)));
    const lehr_value block_ends = lehr_cumsum(g, needed, 0);
    const lehr_value shift = lehr_sub(g, lehr_mul(g, lehr_sub(g, block_ends, needed), size), starts);
    const lehr_value nowhere = lehr_integer(g, -1);

    blocks b = {.group = ends_passed(g, block_ends, count)};
    const lehr_value group = lehr_unsqueeze(g, b.group, 1), end = pick(g, ends, group);
    const lehr_value place = lehr_emit_iota(g, &(lehr_type){LEHR_I64, 2, {count, height}}, lehr_every_axis(2));
    const lehr_value row = lehr_sub(g, place, pick(g, shift, group));
    b.row = lehr_where(g, lehr_lt(g, row, end), row, nowhere);

    const lehr_value own_row = lehr_arange(g, rows, LEHR_I64), own_group = ends_passed(g, ends, rows);
    const lehr_value has_group = lehr_lt(g, own_row, pick(g, ends, own_group));
    b.of_row = lehr_where(g, has_group, lehr_add(g, own_row, pick(g, shift, own_group)), nowhere);
    return b;
}

static lehr_value grouped_decompose(lehr_graph *g, const lehr_node *n) {
    const blocks b = blocks_of(g, n->in[ENDS]->out, n->in[0]->type.size[0]);
    const lehr_value a = pick(g, n->in[0]->out, b.row);
    if (n->type.rank == 2)
        return pick(g, lehr_flatten(g, lehr_matmul(g, a, pick(g, n->in[1]->out, b.group)), 0, 1), b.of_row);
    const lehr_value right = pick(g, n->in[1]->out, b.row), sums = lehr_matmul(g, lehr_transpose(g, a, 1, 2), right);
    const lehr_value group = lehr_unsqueeze(g, lehr_unsqueeze(g, b.group, 1), 2);
    const lehr_value zeros = lehr_emit_constant(g, &n->type, lehr_identity(LEHR_FN_ADD, n->type.dtype));
    return lehr_emit_scatter_add(g, zeros, 0, lehr_emit_broadcast(g, group, lehr_type_of(g, sums)), sums);
}

/* No operand has a say in the result's layout, so its readers choose. */
static int grouped_source_axis(lehr_graph *g, const lehr_node *n, int operand, int axis) {
    (void)g, (void)n, (void)operand, (void)axis;
    return -1;
}

static double grouped_flops(const lehr_routine_call *call) {
    return 2 * (double)lehr_leading_count(call->operand, 2) * (double)lehr_row_length(call->result);
}

static const lehr_routine grouped_routine = {.flops = grouped_flops};

const lehr_op lehr_op_grouped_matmul = {.name = "grouped_matmul",
                                        .kind = LEHR_OP_ROUTINE,
                                        .routine = &grouped_routine,
                                        .verify = lehr_has_operands,
                                        .grad = grouped_grad,
                                        .decompose = grouped_decompose,
                                        .source_axis = grouped_source_axis};

lehr_value lehr_grouped_matmul(lehr_graph *g, lehr_value x, lehr_value weights, lehr_value ends) {
    const char *op = lehr_op_grouped_matmul.name;
    const lehr_type *rows = lehr_type_of(g, x), *matrices = lehr_type_of(g, weights), *given = lehr_type_of(g, ends);
    if (!lehr_check_factors(g, op, x, weights, LEHR_NO_VALUE))
        return LEHR_NO_VALUE;
    const lehr_type of_x = lehr_with_size(rows, 1, matrices->size[1]), of_ends = {LEHR_I64, 1, {matrices->size[0]}};
    if (rows->rank != 2 || matrices->rank != 3 || !lehr_shapes_agree(g, op, rows, &of_x) ||
        !lehr_shapes_agree(g, op, given, &of_ends) || lehr_less_now(g, matrices->size[0], lehr_fixed(1)))
        return lehr_refuse(g, LEHR_ERROR_SHAPE, op,
                           "it found %s, %s and %s; give it [rows,in], [groups,in,out] and [groups], with some groups",
                           lehr_type_text(g, rows), lehr_type_text(g, matrices), lehr_type_text(g, given));
    ends = lehr_emit_assume(g, lehr_checked_offsets(g, op, ends, rows->size[0]), &of_ends);
    return emit_grouped(g, lehr_emit_assume(g, x, &of_x), weights, ends);
}
