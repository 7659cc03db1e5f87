/* Progressive resizing and the sequence-length warm-up. Each input and target holds its own place, so what reaches the
 * model tells where it came from. */
#include "support/workspace.h"

enum { HEIGHT = 12, WIDTH = 16, LENGTH = 14, STEPS = 10 };

typedef struct probe probe;
struct probe {
    void (*check)(probe *p, int64_t step);
    lehr_tensor *inputs, *targets;
    int64_t corners; /* the sum of where the crops began */
};

static lehr_status look(void *data, lehr_event event, lehr_train_state *state) {
    probe *p = data;
    if (event == LEHR_EVENT_BEFORE_FORWARD || event == LEHR_EVENT_EVAL_BEFORE_FORWARD) {
        lehr_output(state->graph, p->inputs, state->inputs);
        lehr_output(state->graph, p->targets, state->targets);
    } else if (event == LEHR_EVENT_BATCH_END) {
        p->check(p, state->position.step - 1);
    } else if (event == LEHR_EVENT_EVAL_END) {
        assert_int_equal(lehr_tensor_count(p->inputs), lehr_tensor_count(state->batch.inputs));
    }
    return LEHR_OK;
}

static const lehr_dataset *places(lehr_context *context, lehr_dtype dtype, lehr_ints shape) {
    lehr_tensor *tensor = lehr_tensor_create(context, dtype, shape);
    for (int64_t i = 0; i < lehr_tensor_count(tensor); i++)
        lehr_tensor_set(tensor, i, (double)i);
    return lehr_tensor_dataset(context, "places", tensor, tensor);
}

static lehr_trainer *trainer_of(const workspace *w, lehr_trainer_options options, lehr_callback *algorithm, probe *p) {
    p->inputs = lehr_tensor_create(w->context, LEHR_F32, LEHR_SCALAR);
    p->targets = lehr_tensor_create(w->context, LEHR_F32, LEHR_SCALAR);
    lehr_callback *const callbacks[] = {lehr_callback_create(w->context, look, p, 0), algorithm};
    options.optimizer = lehr_sgd(options.model, 0, NULL);
    options.eval_data = options.train_data;
    options.callbacks = callbacks;
    options.callback_count = LEHR_LENGTH(callbacks);
    options.max_duration = (lehr_time){STEPS, LEHR_EPOCHS};
    options.batch_size = 1;
    return lehr_trainer_create(w->context, &options);
}

static const lehr_train_state *fit_with_one_graph(const workspace *w, lehr_trainer *trainer) {
    expect_ok(w, lehr_fit(trainer));
    assert_int_equal(lehr_trainer_state(trainer)->train_graphs, 1);
    return lehr_trainer_state(trainer);
}

static lehr_trainer_options images(lehr_context *context) {
    return (lehr_trainer_options){
        .model = lehr_nn_conv2d(context, 1, 1, 3, 3, true, &(lehr_conv2d_options){.same_padding = true}),
        .loss = lehr_score_mse,
        .train_data = places(context, LEHR_F32, LEHR_INTS(1, 1, HEIGHT, WIDTH))};
}

static lehr_trainer_options sequences(lehr_context *context) {
    return (lehr_trainer_options){.model = lehr_embedhead(context, LENGTH, 2),
                                  .per_token = true,
                                  .train_data = places(context, LEHR_I64, LEHR_INTS(1, LENGTH))};
}

/* The scale is 1/4 up to step 2 and rises by 1/8 a step, and 16 times that goes to the nearest multiple of 3. */
static const lehr_resizing_options resizing = {.delay_fraction = 0.2, .finetune_fraction = 0.2, .size_increment = 3};
static const int64_t widths[STEPS] = {3, 3, 3, 6, 9, 9, 12, 15, 16, 16},
                     heights[STEPS] = {2, 2, 2, 4, 6, 6, 9, 11, 12, 12};

static void check_pixels(const probe *p, int64_t step, int64_t corner, int64_t spread) {
    const int64_t width = widths[step];
    assert_shape(p->inputs, 1, 1, heights[step], width);
    assert_shape(p->targets, 1, 1, heights[step], width);
    for (int64_t at = 0; at < heights[step] * width; at++) {
        const int64_t want = corner + at / width * spread / width * WIDTH + at % width * spread / width;
        assert_int_equal(lehr_tensor_get(p->inputs, at), want);
        assert_int_equal(lehr_tensor_get(p->targets, at), want);
    }
}

static void check_resized(probe *p, int64_t step) { check_pixels(p, step, 0, WIDTH); }

static void check_cropped(probe *p, int64_t step) {
    const int64_t corner = (int64_t)lehr_tensor_get(p->inputs, 0);
    check_pixels(p, step, corner, widths[step]);
    p->corners += corner;
}

static void resizing_takes_the_nearest_pixels_at_a_growing_scale(void **state) {
    const workspace *w = *state;
    lehr_callback *algorithm = lehr_progressive_resizing(w->context, 0.25, &resizing);
    fit_with_one_graph(w, trainer_of(w, images(w->context), algorithm, &(probe){.check = check_resized}));
}

static void cropping_takes_a_random_part(void **state) {
    const workspace *w = *state;
    lehr_resizing_options options = resizing;
    options.crop = true;
    probe p = {.check = check_cropped};
    fit_with_one_graph(w, trainer_of(w, images(w->context), lehr_progressive_resizing(w->context, 0.25, &options), &p));
    assert_true(p.corners > 0);
}

static const int64_t lengths[STEPS] = {2, 2, 5, 5, 8, 8, 11, 11, LENGTH, LENGTH};

static void check_cut(probe *p, int64_t step) {
    assert_shape(p->inputs, 1, lengths[step]);
    assert_shape(p->targets, 1, lengths[step]);
    for (int64_t at = 0; at < lengths[step]; at++)
        assert_true(lehr_tensor_get(p->inputs, at) == (double)at && lehr_tensor_get(p->targets, at) == (double)at);
}

static void sequences_grow_by_the_step_size_and_only_their_tokens_count(void **state) {
    const workspace *w = *state;
    const lehr_seq_length_warmup_options options = {{0.8, LEHR_DURATION}, .min_length = 2, .step_size = 3};
    lehr_callback *algorithm = lehr_seq_length_warmup(w->context, LENGTH, &options);
    probe p = {.check = check_cut};
    assert_int_equal(fit_with_one_graph(w, trainer_of(w, sequences(w->context), algorithm, &p))->position.tokens, 80);
}

static void what_does_not_fit_is_refused(void **state) {
    const workspace *w = *state;
    lehr_context *context = w->context;
    probe p = {0};
    assert_error(context, lehr_fit(trainer_of(w, images(context), lehr_seq_length_warmup(context, 8, NULL), &p)),
                 LEHR_ERROR_ARGUMENT, "takes a language model");
    assert_error(context,
                 lehr_fit(trainer_of(w, sequences(context), lehr_progressive_resizing(context, 0.5, NULL), &p)),
                 LEHR_ERROR_SHAPE, "the inputs have 2 axes");
    assert_error(context, lehr_fit(trainer_of(w, sequences(context), lehr_mixup(context, 1, NULL), &p)),
                 LEHR_ERROR_SHAPE, "the inputs are i64");
    assert_null(lehr_seq_length_warmup(context, 4, NULL));
    assert_pending(context, LEHR_ERROR_ARGUMENT, "from 8 to 4 by 8");
    assert_null(lehr_progressive_resizing(context, 0.5,
                                          &(lehr_resizing_options){.delay_fraction = 0.6, .finetune_fraction = 0.5}));
    assert_pending(context, LEHR_ERROR_ARGUMENT, "add up to at most 1");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workspace_test(resizing_takes_the_nearest_pixels_at_a_growing_scale),
        workspace_test(cropping_takes_a_random_part),
        workspace_test(sequences_grow_by_the_step_size_and_only_their_tokens_count),
        workspace_test(what_does_not_fit_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
