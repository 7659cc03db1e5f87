/* Embeddings of tokens and of positions. */
#include "support/ops_check.h"

#include <math.h>

static lehr_value record_embedding(lehr_graph *g, const lehr_value *in, const void *with) {
    (void)with;
    return lehr_embedding(g, in[1], in[0], NULL);
}

static array embedding_reference(lehr_arena *arena, const array *in, const void *with) {
    (void)with;
    const int64_t width = in[0].shape.at[1];
    const array y = array_zeros(arena, tuple_with(in[1].shape, in[1].shape.rank, width));
    for (int64_t i = 0; i < y.count; i++)
        y.at[i] = in[0].at[(int64_t)in[1].at[i / width] * width + i % width];
    return y;
}

typedef struct {
    double base, offset;
} rotation;

static lehr_value record_rope(lehr_graph *g, const lehr_value *in, const void *with) {
    const rotation *r = with;
    return lehr_rope(g, in[0], r ? &(lehr_rope_options){.base = r->base, .offset = lehr_number(g, r->offset)} : NULL);
}

static array rope_reference(lehr_arena *arena, const array *in, const void *with) {
    const rotation r = with ? *(const rotation *)with : (rotation){10000, 0};
    const array y = array_zeros(arena, in[0].shape);
    const int64_t width = y.shape.at[y.shape.rank - 1], length = y.shape.at[y.shape.rank - 2], half = width / 2;
    for (int64_t i = 0; i < y.count; i++) {
        const int64_t position = i / width % length, j = i % half;
        const double angle = ((double)position + r.offset) * pow(r.base, -2.0 * (double)j / (double)width);
        const double partner = i % width < half ? -in[0].at[i + half] : in[0].at[i - half];
        y.at[i] = in[0].at[i] * cos(angle) + partner * sin(angle);
    }
    return y;
}

static const op_under_test embedding = {record_embedding, embedding_reference, NULL};
static const op_under_test rope = {record_rope, rope_reference, NULL};

static void values_and_gradients(void **state) {
    (void)state;
    const op_case cases[] = {
        {"embedding", &embedding, .in = {X(5, 19), indices(LEHR_I64, 5, X(2, ANY))}},
        {"embedding", &embedding, .in = {X(5, 1), indices(LEHR_I32, 5, X_SCALAR)}},
        {"rope", &rope, .in = {X(1, 2, ANY, 6)}, .twice = true},
        {"rope", &rope, &(rotation){50, 7}, .in = {X(3, 38)}},
    };
    check_ops(cases, FLOATS);
}

static void the_padding_row_is_read_and_gets_no_gradient(void **state) {
    const int64_t last = -1;
    lehr_graph *g = lehr_begin(*state);
    const lehr_value weight = lehr_input(g, tensor_of(*state, LEHR_F32, LEHR_INTS(3, 1), NUMBERS(5, 6, 7)));
    const lehr_value tokens = lehr_input(g, tensor_of(*state, LEHR_I64, LEHR_INTS(4), NUMBERS(2, 0, 0, 1)));
    const lehr_value rows = lehr_embedding(g, tokens, weight, &(lehr_embedding_options){.padding_idx = &last});
    const lehr_tensor *y = output_of(g, rows);
    const lehr_tensor *grad = output_of(g, lehr_grad(g, lehr_sum(g, rows, LEHR_ALL_AXES, false), weight));
    run_step(g);
    assert_holds(y, 7, 5, 5, 6);
    assert_holds(grad, 2, 1, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_and_gradients),
        backend_test(the_padding_row_is_read_and_gets_no_gradient),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
