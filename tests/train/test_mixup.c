/* Channel i of sample i is 1, and all else is 0. So the mean of a mixed image's channel tells how much of which sample
 * it holds, and the targets must follow that. */
#include <math.h>

#include "support/workspace.h"

enum { SAMPLES = 5, SIDE = 8, CLASSES = 3, STEPS = 200, MAX_ALGORITHMS = 4 };

typedef struct {
    lehr_tensor *shares, *outputs;
    double smoothing;
    int mixed_steps;
    double least_kept, total_given; /* of a sample's own share, and of the largest that a step gives away */
} probe;

static double loss_of_row(const probe *p, int64_t row) {
    double total = 0, loss = 0;
    for (int k = 0; k < CLASSES; k++)
        total += exp(lehr_tensor_get(p->outputs, row * CLASSES + k));
    for (int k = 0; k < CLASSES; k++) {
        double target = 0;
        for (int sample = k; sample < SAMPLES; sample += CLASSES)
            target += lehr_tensor_get(p->shares, row * SAMPLES + sample);
        target = (1 - p->smoothing) * target + p->smoothing / CLASSES;
        loss += target * (log(total) - lehr_tensor_get(p->outputs, row * CLASSES + k));
    }
    return loss;
}

static void check_step(probe *p, const lehr_train_state *state) {
    double loss = 0, kept = 1;
    for (int64_t row = 0; row < SAMPLES; row++) {
        double used = 0;
        for (int64_t other = 0; other < SAMPLES; other++)
            used += lehr_tensor_get(p->shares, other * SAMPLES + row);
        assert_true(is_close(used, 1, 1e-5)); /* the partners are a permutation */
        kept = fmin(kept, lehr_tensor_get(p->shares, row * SAMPLES + row));
        loss += loss_of_row(p, row) / SAMPLES;
    }
    if (!is_close(state->train_loss, loss, 1e-5))
        fail_msg("the loss is %.9g, and the formula gives %.9g", state->train_loss, loss);
    p->mixed_steps += kept < 1 - 1e-6;
    p->least_kept = fmin(p->least_kept, kept);
    p->total_given += 1 - kept;
}

static lehr_status look(void *data, lehr_event event, lehr_train_state *state) {
    probe *p = data;
    if (event == LEHR_EVENT_BEFORE_LOSS) {
        lehr_output(state->graph, p->shares, lehr_mean(state->graph, state->inputs, LEHR_INTS(2, 3), false));
        lehr_output(state->graph, p->outputs, state->outputs);
    } else if (event == LEHR_EVENT_BATCH_END) {
        check_step(p, state);
    }
    return LEHR_OK;
}

static lehr_dataset *marked_images(lehr_context *context) {
    lehr_tensor *images = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(SAMPLES, SAMPLES, SIDE, SIDE));
    lehr_tensor *classes = lehr_tensor_create(context, LEHR_I64, LEHR_INTS(SAMPLES));
    for (int64_t sample = 0; sample < SAMPLES; sample++) {
        lehr_tensor_set(classes, sample, (double)(sample % CLASSES));
        for (int pixel = 0; pixel < SIDE * SIDE; pixel++)
            lehr_tensor_set(images, (sample * SAMPLES + sample) * SIDE * SIDE + pixel, 1);
    }
    return lehr_tensor_dataset(context, "marked images", images, classes);
}

/* The algorithms end at the first NULL. */
static probe train(const workspace *w, double smoothing, lehr_callback *const algorithms[MAX_ALGORITHMS]) {
    lehr_context *context = w->context;
    probe p = {lehr_tensor_create(context, LEHR_F32, LEHR_SCALAR), lehr_tensor_create(context, LEHR_F32, LEHR_SCALAR),
               smoothing, .least_kept = 1};
    lehr_module *const layers[] = {lehr_nn_adaptive_avg_pool2d(context, 1, 1), lehr_nn_flatten(context),
                                   lehr_nn_linear(context, SAMPLES, CLASSES, true)};
    lehr_module *model = lehr_nn_sequential(context, layers, LEHR_LENGTH(layers));
    lehr_callback *callbacks[MAX_ALGORITHMS + 1];
    int count = 0;
    for (; count < MAX_ALGORITHMS && algorithms[count]; count++)
        callbacks[count] = algorithms[count];
    callbacks[count++] = lehr_callback_create(context, look, &p, 0);
    const lehr_trainer_options options = {.model = model,
                                          .optimizer = lehr_sgd(model, 0.5, NULL),
                                          .train_data = marked_images(context),
                                          .callbacks = callbacks,
                                          .callback_count = count,
                                          .max_duration = {STEPS, LEHR_BATCHES},
                                          .batch_size = SAMPLES};
    lehr_trainer *trainer = lehr_trainer_create(context, &options);
    expect_ok(w, lehr_fit(trainer));
    assert_true(lehr_trainer_state(trainer)->train_graphs <= 1);
    return p;
}

#define ALGORITHMS(...) ((lehr_callback *const[MAX_ALGORITHMS]){__VA_ARGS__})

/* With alpha 1 the partner's share is uniform in [0, 1/2], with a huge alpha it is 1/2, and with 0 it is 0. */
static void mixup_follows_its_formula(void **state) {
    const workspace *w = *state;
    lehr_set_backend(w->context, LEHR_BACKEND_EAGER);
    for (int interpolates = 0; interpolates <= 1; interpolates++) {
        const lehr_mixup_options options = {.interpolate_loss = interpolates};
        const probe uniform = train(w, 0, ALGORITHMS(lehr_mixup(w->context, 1, &options)));
        assert_true(uniform.least_kept >= 0.5 && is_close(uniform.total_given / STEPS, 0.25, 0.03));
        const probe halves = train(w, 0, ALGORITHMS(lehr_mixup(w->context, 1e9, &options)));
        assert_true(is_close(halves.total_given / halves.mixed_steps, 0.5, 1e-3));
        assert_int_equal(train(w, 0, ALGORITHMS(lehr_mixup(w->context, 0, &options))).mixed_steps, 0);
    }
}

static void the_algorithms_combine_in_any_order(void **state) {
    const workspace *w = *state;
    lehr_callback *const all[] = {
        lehr_mixup(w->context, 1, NULL), lehr_cutmix(w->context, 1, NULL), lehr_label_smoothing(w->context, 0.2),
        lehr_progressive_resizing(w->context, 0.3, &(lehr_resizing_options){.size_increment = 1})};
    assert_true(train(w, 0.2, all).least_kept < 0.5);
    lehr_set_backend(w->context, LEHR_BACKEND_EAGER);
    assert_true(train(w, 0.2, ALGORITHMS(all[3], all[2], all[1], all[0])).least_kept < 0.5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workspace_test(mixup_follows_its_formula),
        workspace_test(the_algorithms_combine_in_any_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
