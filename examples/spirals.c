/* Defines a small residual network, and trains it to tell three interleaved spirals apart. Under mpirun,
 * the ranks train it together, each on points of its own. */
#include <math.h>
#include <stdio.h>

#include <lehr/lehr.h>

enum { ARMS = 3, WIDTH = 64, BATCH = 128, STEPS = 600 };

static void draw_points(lehr_random *random, lehr_tensor *points, lehr_tensor *arms) {
    for (int64_t i = 0; i < lehr_tensor_count(arms); i++) {
        const double arm = (double)lehr_random_below(random, ARMS), radius = 0.1 + lehr_random_uniform(random);
        const double angle = 2 * acos(-1) * (radius + arm / ARMS) + 0.2 * lehr_random_normal(random);
        lehr_tensor_set(points, 2 * i, radius * cos(angle));
        lehr_tensor_set(points, 2 * i + 1, radius * sin(angle));
        lehr_tensor_set(arms, i, arm);
    }
}

static lehr_value forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    x = lehr_relu(g, lehr_call(g, lehr_get_module(self, "stem"), x));
    x = lehr_add(g, x, lehr_call(g, lehr_get_module(self, "block"), x));
    return lehr_call(g, lehr_get_module(self, "head"), x);
}

static lehr_module *create_model(lehr_context *context) {
    lehr_module *model = lehr_module_create(context, "SpiralNet", forward);
    lehr_add_module(model, "stem", lehr_nn_linear(context, 2, WIDTH, true));
    lehr_module *block = lehr_add_module(model, "block", lehr_nn_sequential(context, NULL, 0));
    lehr_add_module(block, "linear", lehr_nn_linear(context, WIDTH, WIDTH, false));
    lehr_add_module(block, "norm", lehr_nn_batch_norm(context, WIDTH, NULL));
    lehr_add_module(block, "relu", lehr_nn_relu(context));
    lehr_add_module(model, "head", lehr_nn_linear(context, WIDTH, ARMS, true));
    return model;
}

int main(void) {
    lehr_context *context = lehr_context_create();
    lehr_status status = lehr_join_ranks(context);
    const int rank = lehr_rank(context);
    lehr_module *model = create_model(context);
    lehr_optimizer *optimizer = lehr_sgd(model, 0.1, &(lehr_sgd_options){.momentum = 0.9});
    lehr_tensor *points = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(BATCH, 2));
    lehr_tensor *arms = lehr_tensor_create(context, LEHR_I64, LEHR_INTS(BATCH));
    lehr_tensor *result = lehr_tensor_create(context, LEHR_F32, LEHR_SCALAR);
    lehr_random random = {.seed = 1 + (uint64_t)rank};
    if (status == LEHR_OK)
        status = lehr_share_state(model);

    for (int step = 0; step < STEPS && status == LEHR_OK; step++) {
        draw_points(&random, points, arms);
        lehr_set_lr(optimizer, 0.1 * (STEPS - step) / STEPS);
        lehr_graph *g = lehr_begin(context);
        const lehr_value logits = lehr_call(g, model, lehr_input(g, points));
        const lehr_value loss = lehr_cross_entropy(g, logits, lehr_input(g, arms), NULL);
        lehr_minimize(g, optimizer, loss);
        lehr_output(g, result, loss);
        status = lehr_run(g); /* the one check: it also reports any mistake in the calls above */
        if (status == LEHR_OK && rank == 0 && step % 100 == 0)
            printf("step %3d  loss %.4f\n", step, lehr_tensor_get(result, 0));
    }
    if (status == LEHR_OK) {
        draw_points(&random, points, arms);
        lehr_set_training(model, false);
        lehr_graph *g = lehr_begin(context);
        const lehr_value guess = lehr_argmax(g, lehr_call(g, model, lehr_input(g, points)), 1, false);
        const lehr_value is_right = lehr_cast(g, lehr_eq(g, guess, lehr_input(g, arms)), LEHR_F32);
        lehr_output(g, result, lehr_mean(g, is_right, LEHR_ALL_AXES, false));
        status = lehr_run(g);
    }
    if (status != LEHR_OK)
        (void)fprintf(stderr, "%s\n", lehr_error_message(context));
    else if (rank == 0)
        printf("accuracy on new points %.3f\n", lehr_tensor_get(result, 0));
    lehr_context_destroy(context);
    return status != LEHR_OK;
}
