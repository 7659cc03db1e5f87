/* The losses that compare element by element. */
#include "support/ops_check.h"

#include <math.h>

typedef struct {
    lehr_value (*op)(lehr_graph *g, lehr_value input, lehr_value target, lehr_reduction reduction);
    double (*scalar)(double input, double target);
    lehr_reduction reduction;
} loss_kind;

static lehr_value record_loss(lehr_graph *g, const lehr_value *in, const void *with) {
    const loss_kind *kind = with;
    return kind->op(g, in[0], in[1], kind->reduction);
}

static array loss_reference(lehr_arena *arena, const array *in, const void *with) {
    const loss_kind *kind = with;
    const array each = array_zeros(arena, in[0].shape), total = array_zeros(arena, (tuple){0});
    for (int64_t i = 0; i < each.count; i++) {
        each.at[i] = kind->scalar(in[0].at[i], in[1].at[i]);
        total.at[0] += each.at[i];
    }
    if (kind->reduction == LEHR_REDUCE_MEAN)
        total.at[0] /= (double)each.count;
    return kind->reduction == LEHR_REDUCE_NONE ? each : total;
}

static double squared(double input, double target) { return (input - target) * (input - target); }
static double distance(double input, double target) { return fabs(input - target); }
static double binary(double p, double target) { return -target * log(p) - (1 - target) * log(1 - p); }
static double of_logit(double logit, double target) { return binary(1 / (1 + exp(-logit)), target); }

static const op_under_test loss = {record_loss, loss_reference, NULL};

#define LOSS(op, scalar, reduction, ...)                                                                               \
#op, &loss, &(loss_kind){lehr_##op, scalar, LEHR_REDUCE_##reduction }, .in = {__VA_ARGS__ }
#define SHARES(...) within(0.1, 0.9, X(__VA_ARGS__))

static void values_and_gradients(void **state) {
    (void)state;
    const op_case cases[] = {
        {LOSS(mse_loss, squared, MEAN, X(ANY, 7), X(ANY, 7)), .twice = true},
        {LOSS(mse_loss, squared, NONE, X_SCALAR, X_SCALAR)},
        {LOSS(l1_loss, distance, SUM, X(2, 19), X(2, 19))},
        {LOSS(binary_cross_entropy, binary, MEAN, SHARES(3, 7), SHARES(3, 7)), .twice = true},
        {LOSS(binary_cross_entropy, binary, NONE, SHARES(19), typed(LEHR_BOOL, X(19)))},
        {LOSS(binary_cross_entropy_with_logits, of_logit, SUM, within(-5, 5, X(ANY, 3)), SHARES(ANY, 3)),
         .twice = true},
    };
    check_ops(cases, FLOATS);
}

static void certainty_costs_what_it_does_in_pytorch(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_value p = lehr_input(g, vector_of(*state, 0, 0, 1, 1));
    const lehr_value logits = lehr_input(g, vector_of(*state, -1000, -1000, 1000, 1000));
    const lehr_value target = lehr_input(g, vector_of(*state, 0, 1, 0, 1));
    const lehr_value of_p = lehr_binary_cross_entropy(g, p, target, LEHR_REDUCE_NONE);
    const lehr_value of_logits = lehr_binary_cross_entropy_with_logits(g, logits, target, LEHR_REDUCE_NONE);
    const lehr_value both = lehr_sum(g, lehr_add(g, of_p, of_logits), LEHR_ALL_AXES, false);
    const lehr_tensor *results[] = {output_of(g, of_p), output_of(g, lehr_grad(g, both, p)), output_of(g, of_logits),
                                    output_of(g, lehr_grad(g, both, logits))};
    run_step(g);
    assert_holds(results[0], 0, 100, 100, 0);
    assert_holds(results[1], 0, -1e12, 1e12, 0);
    assert_holds(results[2], 0, 1000, 1000, 0);
    assert_holds(results[3], 0, -1, 1, 0);
}

static void what_is_no_probability_is_named(void **state) {
    lehr_tensor *good = vector_of(*state, 0.5, 1), *bad = vector_of(*state, 0.5, 1.25);
    lehr_graph *g = lehr_begin(*state);
    output_of(g, lehr_binary_cross_entropy(g, lehr_input(g, bad), lehr_input(g, good), LEHR_REDUCE_MEAN));
    assert_error(*state, lehr_run(g), LEHR_ERROR_VALUE, "an input", "1.25", "[1]", "with_logits");
    g = lehr_begin(*state);
    output_of(g, lehr_binary_cross_entropy(g, lehr_input(g, good), lehr_input(g, bad), LEHR_REDUCE_MEAN));
    assert_error(*state, lehr_run(g), LEHR_ERROR_VALUE, "a target", "1.25", "[1]");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_and_gradients),
        backend_test(certainty_costs_what_it_does_in_pytorch),
        context_test(what_is_no_probability_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
