/* contract: the one op behind matmul and convolution. ops.h gives its meaning. */
#include <string.h>

#include "ops/ops.h"

static int position_of(const char *letters, char letter) {
    const char *at = strchr(letters, letter);
    return at ? (int)(at - letters) : -1;
}

static void append_letter(char *letters, char letter) { letters[strlen(letters)] = letter; }
static const lehr_type *type_of_side(const lehr_node *n, int side) {
    return side == LEHR_RESULT ? &n->type : &n->in[side]->type;
}

int lehr_letter_axis(const lehr_contract_attributes *c, int side, char letter) {
    return position_of(c->letters[side], letter);
}

lehr_size lehr_letter_size(const lehr_node *n, char letter) {
    for (int side = 0; side <= LEHR_RESULT; side++) {
        const int axis = lehr_letter_axis(n->attributes, side, letter);
        if (axis >= 0)
            return type_of_side(n, side)->size[axis];
    }
    return lehr_fixed(1);
}

int lehr_letter_window(const lehr_contract_attributes *c, char letter) {
    for (int i = 0; c->in[i]; i++)
        if (letter == c->in[i] || letter == c->out[i] || letter == c->tap[i])
            return i;
    return -1;
}

static bool contract_verify(lehr_graph *g, const lehr_node *n) {
    (void)g;
    const lehr_contract_attributes *c = n->attributes;
    bool fits = n->in_count == 2 && lehr_is_float(n->type.dtype) && n->in[0]->type.dtype == n->in[1]->type.dtype;
    for (int side = 0; fits && side <= LEHR_RESULT; side++) {
        const lehr_type *type = type_of_side(n, side);
        fits = lehr_compute_dtype(type->dtype) == lehr_compute_dtype(n->type.dtype) &&
               (int)strlen(c->letters[side]) == type->rank;
        for (int axis = 0; fits && axis < type->rank; axis++) {
            const char letter = c->letters[side][axis];
            const bool is_shared =
                lehr_letter_axis(c, (side + 1) % 3, letter) >= 0 || lehr_letter_axis(c, (side + 2) % 3, letter) >= 0;
            fits = lehr_letter_axis(c, side, letter) == axis && is_shared == (lehr_letter_window(c, letter) < 0) &&
                   lehr_same(type->size[axis], lehr_letter_size(n, letter));
        }
    }
    return fits;
}

static void contract_describe(lehr_text *text, const lehr_graph *g, const lehr_node *n) {
    (void)g;
    const lehr_contract_attributes *c = n->attributes;
    lehr_append(text, "contract(%s,%s->%s", c->letters[0], c->letters[1], c->letters[LEHR_RESULT]);
    for (int i = 0; c->in[i]; i++) {
        lehr_append(text, "; %c from %c%c ", c->in[i], c->out[i], c->tap[i]);
        lehr_write_window(text, &c->window[i]);
    }
    lehr_append(text, ")");
}

static lehr_value contract_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    const lehr_contract_attributes *c = n->attributes;
    lehr_contract_attributes back = *c;
    memcpy(back.letters[wrt], c->letters[LEHR_RESULT], sizeof back.letters[wrt]);
    memcpy(back.letters[LEHR_RESULT], c->letters[wrt], sizeof back.letters[wrt]);
    lehr_value in[] = {n->in[0]->out, n->in[1]->out};
    in[wrt] = dy;

    /* For a transposed weight, compute the gradient in the weight's own order, in which it will be applied. */
    const lehr_node *x = n->in[wrt];
    lehr_layout order = lehr_row_major();
    if (x->op == &lehr_op_permute && !c->in[0]) {
        order = LEHR_ATTRIBUTES(permute, x)->order;
        x = x->in[0];
        for (int axis = 0; axis < x->type.rank; axis++)
            back.letters[LEHR_RESULT][order.axis[axis]] = c->letters[wrt][axis];
    }
    return lehr_emit_permute(g, lehr_emit(g, &lehr_op_contract, (lehr_operands){2, in}, &x->type, &back), order);
}

static lehr_value contract_simplify(lehr_graph *g, const lehr_node *n) {
    for (int side = 0; side < 2; side++)
        if (lehr_is(lehr_element_count(g->sizes, &n->in[side]->type), 0))
            return lehr_emit_constant(g, &n->type, (lehr_scalar){.real = 0});
    return LEHR_NO_VALUE;
}

const lehr_op lehr_op_contract = {.name = "contract",
                                  .kind = LEHR_OP_KERNEL,
                                  .attribute_bytes = sizeof(lehr_contract_attributes),
                                  .verify = contract_verify,
                                  .describe = contract_describe,
                                  .grad = contract_grad,
                                  .simplify = contract_simplify};

lehr_value lehr_contract_without_windows(lehr_graph *g, const lehr_node *n) {
    const lehr_contract_attributes *c = n->attributes;
    if (!c->in[0])
        return lehr_emit_copy(g, n);
    int side = 0;
    while (lehr_letter_axis(c, side, c->in[0]) < 0)
        side++;
    lehr_contract_attributes plain = {0};
    memcpy(plain.letters, c->letters, sizeof plain.letters);
    lehr_windows_attributes windows = {.count = (int)strlen(c->in)};
    lehr_type unfolded = *type_of_side(n, side);
    for (int i = 0; i < windows.count; i++) {
        const int axis = windows.axis[i] = lehr_letter_axis(c, side, c->in[i]);
        windows.window[i] = c->window[i];
        plain.letters[side][axis] = c->out[i];
        unfolded.size[axis] = lehr_letter_size(n, c->out[i]);
        append_letter(plain.letters[side], c->tap[i]);
        lehr_append_axis(&unfolded, lehr_letter_size(n, c->tap[i]));
    }
    lehr_value in[] = {n->in[0]->out, n->in[1]->out};
    if (side == LEHR_RESULT) {
        const lehr_value taps = lehr_emit(g, &lehr_op_contract, (lehr_operands){2, in}, &unfolded, &plain);
        return lehr_emit(g, &lehr_op_fold, LEHR_OPERANDS(taps), &n->type, &windows);
    }
    in[side] = lehr_emit(g, &lehr_op_unfold, LEHR_OPERANDS(in[side]), &unfolded, &windows);
    return lehr_emit(g, &lehr_op_contract, (lehr_operands){2, in}, &n->type, &plain);
}

/* The operand with an axis for each of `letters`, in their order; those that it lacks have size 1. */
static lehr_value aligned(lehr_graph *g, const lehr_node *n, int side, const char *letters) {
    const lehr_type *type = type_of_side(n, side);
    const lehr_contract_attributes *c = n->attributes;
    lehr_layout order = lehr_row_major();
    lehr_type spread = {0};
    int placed = 0;
    for (const char *letter = letters; *letter; letter++) {
        const int axis = lehr_letter_axis(c, side, *letter);
        if (axis >= 0)
            order.axis[placed++] = (int8_t)axis;
        lehr_append_axis(&spread, axis >= 0 ? type->size[axis] : lehr_fixed(1));
    }
    for (int axis = 0; axis < type->rank; axis++)
        if (position_of(letters, c->letters[side][axis]) < 0)
            order.axis[placed++] = (int8_t)axis;
    return lehr_emit_reshape(g, lehr_emit_permute(g, n->in[side]->out, order), &spread);
}

lehr_value lehr_contract_as_sum(lehr_graph *g, const lehr_node *n) {
    const lehr_contract_attributes *c = n->attributes;
    char letters[2 * LEHR_MAX_RANK + 1] = ""; /* the result's and then the summed ones, but for those of size 1 */
    lehr_axes summed = 0;
    for (int side = LEHR_RESULT; side >= 1; side--)
        for (const char *letter = c->letters[side]; *letter; letter++)
            if (!lehr_is(lehr_letter_size(n, *letter), 1) && position_of(letters, *letter) < 0) {
                summed |= (lehr_axes)(side != LEHR_RESULT) << strlen(letters);
                append_letter(letters, *letter);
            }
    if (strlen(letters) > LEHR_MAX_RANK)
        return lehr_refuse(g, LEHR_ERROR_SHAPE, "contract", "it has %zu axes in all; merge some with lehr_flatten",
                           strlen(letters));
    const lehr_value a = aligned(g, n, 0, letters), b = aligned(g, n, 1, letters);
    return lehr_emit_reshape(g, lehr_emit_reduce(g, LEHR_FN_ADD, lehr_mul(g, a, b), summed), &n->type);
}
