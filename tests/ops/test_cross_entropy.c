#include "support/ops_check.h"

#include <math.h>

/* The loss of one sample, whose classes lie `step` apart. `share` holds their probabilities and `weight` their
 * weights; either may be NULL. */
static double sample_loss(const double *logits, const double *share, const double *weight, int64_t target,
                          int64_t classes, int64_t step, double smoothing) {
    double largest = -INFINITY, total = 0, loss = 0;
    for (int64_t k = 0; k < classes; k++)
        largest = fmax(largest, logits[k * step]);
    for (int64_t k = 0; k < classes; k++)
        total += exp(logits[k * step] - largest);
    for (int64_t k = 0; k < classes; k++) {
        const double wanted = (1 - smoothing) * (share ? share[k * step] : k == target) + smoothing / (double)classes;
        if (wanted != 0)
            loss -= (weight ? weight[k] : 1) * wanted * (logits[k * step] - largest - log(total));
    }
    return loss;
}

static array loss_reference(lehr_arena *arena, const array *in, const void *with) {
    const lehr_cross_entropy_options *o = with;
    const int axis = in[0].shape.rank > 1;
    const bool is_dense = in[1].shape.rank == in[0].shape.rank;
    const array each = array_zeros(arena, tuple_without(in[0].shape, axis)), total = array_zeros(arena, (tuple){0});
    int64_t step = 1;
    double counted = 0;
    for (int later = axis + 1; later < in[0].shape.rank; later++)
        step *= in[0].shape.at[later];
    for (int64_t i = 0; i < each.count; i++) {
        const tuple first = tuple_with(coordinates(&each, i), axis, 0);
        const int64_t target = is_dense ? 0 : (int64_t)in[1].at[i];
        if (!is_dense && target == (o->ignore_index ? *o->ignore_index : -100))
            continue;
        each.at[i] = sample_loss(element(&in[0], first), is_dense ? element(&in[1], first) : NULL, in[2].at, target,
                                 in[0].shape.at[axis], step, o->label_smoothing);
        total.at[0] += each.at[i];
        counted += in[2].at && !is_dense ? in[2].at[target] : 1;
    }
    if (o->reduction == LEHR_REDUCE_MEAN)
        total.at[0] /= counted;
    return o->reduction == LEHR_REDUCE_NONE ? each : total;
}

static lehr_value record_loss(lehr_graph *g, const lehr_value *in, const void *with) {
    lehr_cross_entropy_options options = *(const lehr_cross_entropy_options *)with;
    options.weight = in[2];
    return lehr_cross_entropy(g, in[0], in[1], &options);
}

static const op_under_test cross_entropy = {record_loss, loss_reference, NULL};

#define LOSS(logits, target, ...)                                                                                      \
    "cross_entropy", &cross_entropy, &(lehr_cross_entropy_options){__VA_ARGS__}, .in = {logits, target}
/* Integer weights, of which the harness asks no gradient. */
#define WEIGHTED(logits, target, classes, ...)                                                                         \
    "weighted cross_entropy", &cross_entropy, &(lehr_cross_entropy_options){__VA_ARGS__},                              \
        .in = {logits, target, typed(LEHR_I64, within(1, 9, X(classes)))}
#define CLASSES(count, ...) indices(LEHR_I64, count, X(__VA_ARGS__))
#define SHARES(...) within(0, 0.5, X(__VA_ARGS__))
#define MEAN .reduction = LEHR_REDUCE_MEAN
#define SUM .reduction = LEHR_REDUCE_SUM
#define NONE .reduction = LEHR_REDUCE_NONE

static void class_targets(void **state) {
    (void)state;
    const int64_t zero = 0, one = 1;
    const op_case cases[] = {
        {LOSS(X(3, 10), CLASSES(10, 3), MEAN), .twice = true},
        {LOSS(X(3, 37), CLASSES(37, 3), SUM)},
        {LOSS(X(19, 3), indices(LEHR_I32, 3, X(19)), NONE)},
        {LOSS(X(5), indices(LEHR_I64, 5, X_SCALAR), MEAN)},
        {LOSS(X(3, 1), CLASSES(1, 3), MEAN)},
        {LOSS(X(2, 4, 3, 5), CLASSES(4, 2, 3, 5), NONE, .label_smoothing = 0.2)},
        {LOSS(X(4, 17), CLASSES(17, 4), MEAN, .label_smoothing = 0.1)},
        {LOSS(X(19, 3), CLASSES(3, 19), MEAN, .ignore_index = &one)},
        {LOSS(X(2, 3, 7), CLASSES(3, 2, 7), MEAN, .ignore_index = &zero, .label_smoothing = 0.3)},
        {LOSS(X(3, 1), CLASSES(1, 3), MEAN, .ignore_index = &zero)},
        {LOSS(X(3, 4), listing(NUMBERS(3, -100, 0), CLASSES(4, 3)), MEAN)},
        {LOSS(listing(NUMBERS(1000, -1000, 999, -INFINITY), X(3, 4)), listing(NUMBERS(0, 1, 3), CLASSES(4, 3)), NONE)},
        {LOSS(listing(NUMBERS(NAN, 0, 1, 2), X(2, 2)), listing(NUMBERS(-100, 1), CLASSES(2, 2)), SUM)},
    };
    check_ops(cases, FLOATS | EVERY_ISA);
}

static void dense_targets(void **state) {
    (void)state;
    const op_case cases[] = {
        {LOSS(X(3, 10), SHARES(3, 10), MEAN), .twice = true},
        {LOSS(X(2, 19), SHARES(2, 19), SUM, .label_smoothing = 0.1)},
        {LOSS(X(5), SHARES(5), NONE)},
        {LOSS(X(2, 3, 5), SHARES(2, 3, 5), MEAN, .label_smoothing = 1)},
        {LOSS(X(2, 3, 2, 3), SHARES(2, 3, 2, 3), NONE)},
    };
    check_ops(cases, FLOATS);
}

static void class_weights(void **state) {
    (void)state;
    const int64_t one = 1;
    const op_case cases[] = {
        {WEIGHTED(X(7, 4), CLASSES(4, 7), 4, MEAN)},
        {WEIGHTED(X(2, 3, 7), CLASSES(3, 2, 7), 3, MEAN, .ignore_index = &one, .label_smoothing = 0.3)},
        {WEIGHTED(X(3, 5), SHARES(3, 5), 5, MEAN, .label_smoothing = 0.1)},
    };
    check_ops(cases, FLOATS);
}

/* As 1 over its count is. */
static void the_weight_of_an_absent_class_may_be_infinite(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_value logits = zeros_in(g, LEHR_F32, LEHR_INTS(1, 2)), target = zeros_in(g, LEHR_I64, LEHR_INTS(1));
    const lehr_cross_entropy_options options = {.weight = lehr_input(g, vector_of(*state, 3, INFINITY))};
    const lehr_value loss = lehr_cross_entropy(g, logits, target, &options);
    const lehr_tensor *value = output_of(g, loss), *gradient = output_of(g, lehr_grad(g, loss, logits));
    run_step(g);
    assert_holds(value, M_LN2);
    assert_holds(gradient, -0.5, 0.5);
}

static void dynamic_axes(void **state) {
    (void)state;
    const op_case cases[] = {
        {LOSS(X(ANY, 10), CLASSES(10, ANY), MEAN)},
        {LOSS(X(ANY, SOME), CLASSES(SOME, ANY), SUM, .label_smoothing = 0.1)},
        {LOSS(X(2, 3, SOME), CLASSES(3, 2, SOME), NONE)},
        {LOSS(X(ANY, WIDE), SHARES(ANY, WIDE), MEAN, .label_smoothing = 0.1)},
    };
    check_ops(cases, FLOATS);
}

static void an_invalid_class_is_named(void **state) {
    static const struct {
        double class;
        const char *shown;
    } cases[] = {{-1, "-1"}, {5, "5"}, {123456789012, "123456789012"}};
    lehr_context *context = *state;
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        lehr_tensor *target = tensor_of(context, LEHR_I64, LEHR_INTS(3), NUMBERS(0, cases[c].class, 2));
        lehr_graph *g = lehr_begin(context);
        const lehr_value logits = zeros_in(g, LEHR_F32, LEHR_INTS(3, 5));
        output_of(g, lehr_cross_entropy(g, logits, lehr_input(g, target), NULL));
        assert_error(context, lehr_run(g), LEHR_ERROR_VALUE, "cross_entropy", cases[c].shown, "[1]");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(class_targets), cmocka_unit_test(dense_targets),
        cmocka_unit_test(class_weights), backend_test(the_weight_of_an_absent_class_may_be_infinite),
        cmocka_unit_test(dynamic_axes),  backend_test(an_invalid_class_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
