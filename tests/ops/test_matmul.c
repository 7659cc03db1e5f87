#include "support/ops_check.h"

#include <math.h>

/* A stack of matrices. A vector counts as a row on the left and as a column on the right. */
typedef struct {
    array matrices;
    int64_t rows, columns, row_step, column_step;
} stack;

static stack stack_of(const array *x, bool is_left, bool is_transposed) {
    tuple shape = x->shape.rank == 1 ? tuple_with(x->shape, is_left ? 0 : 1, 1) : x->shape;
    const int64_t height = shape.at[shape.rank - 2], width = shape.at[shape.rank - 1];
    shape.rank -= 2;
    const array matrices = {.shape = shape, .at = x->at};
    return is_transposed ? (stack){matrices, width, height, 1, width} : (stack){matrices, height, width, width, 1};
}

static int64_t matrix_start(const stack *s, tuple where) {
    return (element(&s->matrices, where) - s->matrices.at) * s->rows * s->columns;
}

/* Whether matmul's operands are transposed first. Linear is a matmul whose right operand is. */
typedef struct {
    bool left, right;
} transposition;

static tuple product_shape(const array *in, const transposition *t) {
    const stack a = stack_of(&in[0], true, t->left), b = stack_of(&in[1], false, t->right);
    tuple shape = broadcast_shape(a.matrices.shape, b.matrices.shape);
    if (in[0].shape.rank > 1)
        shape.at[shape.rank++] = a.rows;
    if (in[1].shape.rank > 1)
        shape.at[shape.rank++] = b.columns;
    return shape;
}

/* Visits every term of the product. Without `grad` it adds them up in y; with it, y is the result's gradient. */
static void visit_terms(const array *in, const void *with, const array *y, const array *grad) {
    const transposition *t = with;
    const stack a = stack_of(&in[0], true, t->left), b = stack_of(&in[1], false, t->right);
    const array batch = {.shape = broadcast_shape(a.matrices.shape, b.matrices.shape)};
    for (int64_t out = 0; out < y->count; out++) {
        const int64_t column = out % b.columns, row = out / b.columns % a.rows;
        const tuple where = coordinates(&batch, out / b.columns / a.rows);
        const int64_t left = matrix_start(&a, where) + row * a.row_step;
        const int64_t right = matrix_start(&b, where) + column * b.column_step;
        for (int64_t k = 0; k < a.columns; k++) {
            const int64_t i = left + k * a.column_step, j = right + k * b.row_step;
            if (grad) {
                grad[0].at[i] += y->at[out] * in[1].at[j];
                grad[1].at[j] += y->at[out] * in[0].at[i];
            } else {
                y->at[out] += in[0].at[i] * in[1].at[j];
            }
        }
        if (in[2].at && grad)
            grad[2].at[column] += y->at[out];
        else if (in[2].at)
            y->at[out] += in[2].at[column];
    }
}

static array product_reference(lehr_arena *arena, const array *in, const void *with) {
    const array y = array_zeros(arena, product_shape(in, with));
    visit_terms(in, with, &y, NULL);
    return y;
}

static lehr_value record_matmul(lehr_graph *g, const lehr_value *in, const void *with) {
    const transposition *t = with;
    const lehr_value a = t->left ? lehr_transpose(g, in[0], -1, -2) : in[0];
    return lehr_matmul(g, a, t->right ? lehr_transpose(g, in[1], -1, -2) : in[1]);
}

static lehr_value record_linear(lehr_graph *g, const lehr_value *in, const void *with) {
    (void)with;
    return lehr_linear(g, in[0], in[1], in[2]);
}

static const op_under_test matmul = {record_matmul, product_reference, visit_terms};
static const op_under_test linear = {record_linear, product_reference, visit_terms};

#define MATMUL(a, b) "matmul", &matmul, &(transposition){false, false}, .in = {a, b}
#define TRANSPOSED(left, right, a, b) "transposed matmul", &matmul, &(transposition){left, right}, .in = {a, b}
#define LINEAR(...) "linear", &linear, &(transposition){false, true}, .in = {__VA_ARGS__}

static void every_combination_of_ranks(void **state) {
    (void)state;
    const op_case cases[] = {
        {MATMUL(X(19), X(19)), .twice = true},
        {MATMUL(X(5), X(5, 17))},
        {MATMUL(X(17, 5), X(5))},
        {MATMUL(X(3, 5), X(5, 4)), .twice = true},
        {MATMUL(X(5), X(2, 5, 3))},
        {MATMUL(X(2, 3, 5), X(5))},
        {MATMUL(X(2, 3, 5), X(5, 4))},
        {MATMUL(X(3, 5), X(2, 5, 4))},
        {MATMUL(X(2, 3, 5), X(2, 5, 4))},
        {MATMUL(X(2, 1, 3, 2), X(3, 2, 4))},
        {MATMUL(X(1, 3, 2), X(2, 3, 2, 1))},
        {TRANSPOSED(true, false, X(5, 3), X(5, 4))},
        {TRANSPOSED(true, true, X(2, 5, 3), X(2, 4, 5))},
        {LINEAR(X(5), X(3, 5), X(3))},
        {LINEAR(X(4, 5), X(3, 5), X(3)), .twice = true},
        {LINEAR(X(2, 3, 2, 5), X(3, 5))},
    };
    check_ops(cases, FLOATS);
}

static void sizes_0_and_1_and_nan(void **state) {
    (void)state;
    const operand special = listing(NUMBERS(1, 0, 2, INFINITY, 3, 4, 5, 6, NAN, 7, 8), X(11, 3));
    const op_case cases[] = {
        {MATMUL(X(1, 1), X(1, 1))},
        {MATMUL(X(19, 1), X(1, 17))},
        {MATMUL(X(0, 20), X(20, 17))},
        {MATMUL(X(20, 0), X(0, 17))},
        {MATMUL(X(20, 0), X(0, 64))},
        {MATMUL(X(17, 20), X(20, 0))},
        {MATMUL(X(0), X(0))},
        {MATMUL(X(0, 2, 3), X(3, 2))},
        {MATMUL(X(0, 2, 3), X(0, 3, 2))},
        {LINEAR(X(3, 0), X(17, 0), X(17))},
        {LINEAR(X(0, 3), X(17, 3), X(17))},
        {MATMUL(special, listing(NUMBERS(0, 1, -1, 2), X(3, 19)))},
    };
    check_ops(cases, FLOATS);
}

static void tiles_and_their_tails(void **state) {
    (void)state;
    const op_case cases[] = {
        {LINEAR(X(1, 130), X(70, 130), X(70))},
        {LINEAR(X(7, 33), X(1, 33), X(1))},
        {LINEAR(X(13, 3), X(130, 3), X(130))},
        {LINEAR(X(16, 16), X(16, 16), X(16))},
        {LINEAR(X(29, 17), X(33, 17))},
        {LINEAR(X(128, 32), X(10, 32), X(10))},
        {LINEAR(X(5, 14, 48), X(70, 48), X(70))},
        {MATMUL(X(65, 70), X(70, 48))},
        {MATMUL(X(130, 70), X(70))},
        {MATMUL(X(3, 25, 33), X(3, 33, 65))},
        {MATMUL(X(2, 1, 17, 48), X(3, 48, 18))},
        {MATMUL(X(31, 20), X(4, 20, 35))},
        {TRANSPOSED(true, false, X(70, 33), X(70, 130))},
        {TRANSPOSED(false, true, X(2, 3, 37, 16), X(2, 3, 41, 16))},
        {TRANSPOSED(true, true, X(48, 17), X(70, 48))},
    };
    check_ops(cases, F32 | EVERY_ISA | TF32_TOO);
}

static void sizes_that_cross_cache_blocks(void **state) {
    (void)state;
    const op_case cases[] = {
        {LINEAR(X(37, 643), X(611, 643), X(611))},
        {LINEAR(X(1103, 70), X(130, 70), X(130))},
        {MATMUL(X(1031, 617), X(617, 35))},
        {MATMUL(X(1009, 19), X(19, 659))},
        {TRANSPOSED(true, false, X(4099, 17), X(4099, 33))},
        {MATMUL(X(9, 33), X(33, 4133))},
        {LINEAR(X(131, 67), X(517, 67), X(517))},
        {LINEAR(X(1029, 1027), X(1, 1027), X(1))},
        {MATMUL(X(33, 1023), X(1023, 65))},
        {TRANSPOSED(true, false, X(2, 37, 401), X(2, 37, 275))},
    };
    check_ops(cases, F32 | EVERY_ISA | TF32_TOO);
}

static void few_rows_with_a_long_sum(void **state) {
    (void)state;
    const op_case cases[] = {
        {LINEAR(X(3, 128), X(3, 128))},
        {LINEAR(X(5, 131), X(70, 131), X(70))},
        {LINEAR(X(7, 2311), X(301, 2311), X(301))},
        {LINEAR(X(2, 4, 256), X(192, 256))},
        {TRANSPOSED(false, true, X(13, 11, 150), X(13, 21, 150))},
        {TRANSPOSED(false, true, X(4, 140), X(3, 9, 140))},
    };
    check_ops(cases, F32 | EVERY_ISA | TF32_TOO);
}

static void dynamic_axes(void **state) {
    (void)state;
    const op_case cases[] = {
        {LINEAR(X(ANY, 9), X(17, 9), X(17))},       {LINEAR(X(ANY, SOME, 3), X(2, 3), X(2))},
        {MATMUL(X(SOME, ANY), X(ANY, WIDE))},       {MATMUL(X(SOME), X(SOME, ANY))},
        {MATMUL(X(ANY, 2, WIDE), X(ANY, WIDE, 3))}, {TRANSPOSED(false, true, X(2, SOME, 4), X(2, ANY, 4))},
    };
    check_ops(cases, FLOATS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_combination_of_ranks), cmocka_unit_test(sizes_0_and_1_and_nan),
        cmocka_unit_test(tiles_and_their_tails),      cmocka_unit_test(sizes_that_cross_cache_blocks),
        cmocka_unit_test(few_rows_with_a_long_sum),   cmocka_unit_test(dynamic_axes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
