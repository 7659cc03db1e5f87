/* Each step's inputs, targets and loss are read back, and checked against the formulas. */
#include <math.h>

#include <lehr/lehr.h>

#include "support/workspace.h"

enum { SAMPLES = 7, BATCH = 4, CHANNELS = 2, HEIGHT = 6, WIDTH = 9, AREA = HEIGHT * WIDTH, CLASSES = 3, STEPS = 60 };

typedef struct {
    double smoothing;
    bool interpolates, pixel_targets;
    lehr_tensor *inputs, *targets, *outputs;
    int mixed_steps;
    double largest_area;
} probe;

/* What a step did, as its inputs show it. */
typedef struct {
    int own[BATCH], partner[BATCH];
    bool box[AREA];
    double area; /* the box's share */
} mixture;

static int class_of(int sample) { return sample % CLASSES; }

/* Every pixel of sample i is i, so a pixel tells where it came from. */
static int source_of(const probe *p, int row, int channel, int pixel) {
    return (int)lehr_tensor_get(p->inputs, ((int64_t)row * CHANNELS + channel) * AREA + pixel);
}

static void check_rectangle(const bool *box) {
    bool rows[HEIGHT] = {0}, columns[WIDTH] = {0};
    for (int pixel = 0; pixel < AREA; pixel++) {
        rows[pixel / WIDTH] |= box[pixel];
        columns[pixel % WIDTH] |= box[pixel];
    }
    int corners = 0;
    for (int pixel = 0; pixel < AREA; pixel++) {
        const int y = pixel / WIDTH, x = pixel % WIDTH;
        assert_int_equal(box[pixel], rows[y] && columns[x]);
        corners += box[pixel] && (y == 0 || !rows[y - 1]) && (x == 0 || !columns[x - 1]);
    }
    assert_in_range(corners, 0, 1);
}

static mixture read_mixture(const probe *p, const lehr_train_state *state) {
    mixture m = {0};
    for (int row = 0; row < state->batch_size; row++) {
        m.own[row] = m.partner[row] = (int)lehr_tensor_get(state->batch.inputs, (int64_t)row * CHANNELS * AREA);
        for (int pixel = 0; pixel < AREA; pixel++) {
            if (source_of(p, row, 0, pixel) != m.own[row]) {
                m.partner[row] = source_of(p, row, 0, pixel);
                m.box[pixel] = true;
            }
        }
    }
    int balance[SAMPLES] = {0};
    for (int row = 0; row < state->batch_size; row++) {
        balance[m.own[row]]++;
        balance[m.partner[row]]--;
        for (int at = 0; at < CHANNELS * AREA; at++)
            assert_int_equal(source_of(p, row, at / AREA, at % AREA), m.box[at % AREA] ? m.partner[row] : m.own[row]);
    }
    assert_memory_equal(balance, (int[SAMPLES]){0}, sizeof balance); /* the partners are a permutation */
    check_rectangle(m.box);
    for (int pixel = 0; pixel < AREA; pixel++)
        m.area += m.box[pixel] / (double)AREA;
    return m;
}

static double target_of(const probe *p, const mixture *m, int row, int k) {
    const double own = class_of(m->own[row]) == k, partner = class_of(m->partner[row]) == k;
    const double s = p->smoothing, mixed = (1 - m->area) * own + m->area * partner;
    if (p->interpolates)
        return (1 - m->area) * ((1 - s) * own + s / CLASSES) + m->area * partner;
    return (1 - s) * mixed + s / CLASSES;
}

static void check_loss(const probe *p, const mixture *m, const lehr_train_state *state) {
    double loss = 0;
    for (int row = 0; row < state->batch_size; row++) {
        double total = 0;
        for (int k = 0; k < CLASSES; k++)
            total += exp(lehr_tensor_get(p->outputs, (int64_t)row * CLASSES + k));
        for (int k = 0; k < CLASSES; k++) {
            const int64_t at = (int64_t)row * CLASSES + k;
            const double target = target_of(p, m, row, k);
            loss += target * (log(total) - lehr_tensor_get(p->outputs, at)) / (double)state->batch_size;
            assert_true(p->interpolates || fabs(lehr_tensor_get(p->targets, at) - target) < 1e-6);
        }
    }
    if (!(fabs(state->train_loss - loss) <= 1e-5 * loss))
        fail_msg("step %d: the loss is %.9g, and the formula gives %.9g", (int)state->position.step, state->train_loss,
                 loss);
}

static void check_pixel_targets(const probe *p, const lehr_train_state *state) {
    for (int64_t at = 0; at < state->batch_size * CLASSES * AREA; at++) {
        const int row = (int)(at / AREA / CLASSES), k = (int)(at / AREA % CLASSES);
        const double hot = class_of(source_of(p, row, 0, (int)(at % AREA))) == k;
        assert_true(fabs(lehr_tensor_get(p->targets, at) - ((1 - p->smoothing) * hot + p->smoothing / CLASSES)) < 1e-6);
    }
}

static lehr_status look(void *data, lehr_event event, lehr_train_state *state) {
    probe *p = data;
    if (event == LEHR_EVENT_BEFORE_LOSS) {
        lehr_output(state->graph, p->inputs, state->inputs);
        lehr_output(state->graph, p->targets, state->targets);
        lehr_output(state->graph, p->outputs, state->outputs);
    } else if (event == LEHR_EVENT_BATCH_END) {
        const mixture m = read_mixture(p, state);
        if (p->pixel_targets)
            check_pixel_targets(p, state);
        else if (m.area > 0 || !p->interpolates) /* if each image is its own partner, only that loss shows the box */
            check_loss(p, &m, state);
        p->mixed_steps += m.area > 0;
        p->largest_area = fmax(p->largest_area, m.area);
    }
    return LEHR_OK;
}

static lehr_dataset *flat_images(lehr_context *context, bool pixel_targets) {
    lehr_tensor *images = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(SAMPLES, CHANNELS, HEIGHT, WIDTH));
    lehr_tensor *targets =
        lehr_tensor_create(context, LEHR_I64, pixel_targets ? LEHR_INTS(SAMPLES, HEIGHT, WIDTH) : LEHR_INTS(SAMPLES));
    for (int at = 0; at < SAMPLES * CHANNELS * AREA; at++) {
        const int sample = at / (CHANNELS * AREA);
        lehr_tensor_set(images, at, sample);
        lehr_tensor_set(targets, pixel_targets ? at / CHANNELS : sample, class_of(sample));
    }
    return lehr_tensor_dataset(context, "flat images", images, targets);
}

static lehr_status train(const workspace *w, probe *p, lehr_callback *first, lehr_callback *second) {
    lehr_context *context = w->context;
    p->inputs = lehr_tensor_create(context, LEHR_F32, LEHR_SCALAR);
    p->targets = lehr_tensor_create(context, LEHR_F32, LEHR_SCALAR);
    p->outputs = lehr_tensor_create(context, LEHR_F32, LEHR_SCALAR);
    lehr_module *const layers[] = {lehr_nn_flatten(context),
                                   lehr_nn_linear(context, (int64_t)CHANNELS * AREA, CLASSES, true)};
    lehr_module *model = p->pixel_targets ? lehr_nn_conv2d(context, CHANNELS, CLASSES, 1, 1, true, NULL)
                                          : lehr_nn_sequential(context, layers, 2);
    lehr_callback *const callbacks[] = {first, second, lehr_callback_create(context, look, p, 0)};
    const lehr_trainer_options options = {
        .model = model,
        .optimizer = lehr_sgd(model, 1e-4, NULL),
        .train_data = flat_images(context, p->pixel_targets),
        .callbacks = callbacks,
        .callback_count = 3,
        .max_duration = {STEPS, LEHR_BATCHES},
        .batch_size = BATCH,
    };
    lehr_trainer *trainer = lehr_trainer_create(context, &options);
    const lehr_status status = lehr_fit(trainer);
    assert_true(lehr_trainer_state(trainer)->train_graphs <= 1);
    return status;
}

static void label_smoothing_follows_its_formula(void **state) {
    const workspace *w = *state;
    probe p = {.smoothing = 0.3};
    expect_ok(w, train(w, &p, lehr_label_smoothing(w->context, 0.3), lehr_channels_last(w->context)));
    assert_int_equal(p.mixed_steps, 0);
}

static void cutmix_follows_its_formula(void **state) {
    static const struct {
        lehr_cutmix_options options;
        double smoothing;
        bool smooths_first, pixel_targets;
    } cases[] = {
        {.smoothing = 0},
        {.smoothing = 0.1},
        {.smoothing = 0.1, .smooths_first = true},
        {.options.uniform_sampling = true},
        {.options.interpolate_loss = true, .smoothing = 0.2},
        {.options.interpolate_loss = true, .smoothing = 0.2, .smooths_first = true},
        {.pixel_targets = true, .smoothing = 0.1},
        {.pixel_targets = true, .smoothing = 0.1, .smooths_first = true},
    };
    const workspace *w = *state;
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        probe p = {.smoothing = cases[c].smoothing,
                   .interpolates = cases[c].options.interpolate_loss,
                   .pixel_targets = cases[c].pixel_targets};
        lehr_callback *mix = lehr_cutmix(w->context, 1, &cases[c].options);
        lehr_callback *smooth = lehr_label_smoothing(w->context, cases[c].smoothing);
        expect_ok(w, cases[c].smooths_first ? train(w, &p, smooth, mix) : train(w, &p, mix, smooth));
        assert_in_range(p.mixed_steps, STEPS / 3, STEPS - 1);
    }
}

/* A box is cut / 2 to either side of its centre, with cut = trunc(side * sqrt(1 - lambda)). */
static void alpha_sets_the_size_of_the_box(void **state) {
    static const struct {
        double alpha;
        int largest_box;
    } cases[] = {{0, 6 * 8}, {1e6, 4 * 6}}; /* lambda is 0, and 1/2 */
    const workspace *w = *state;
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        probe p = {0};
        expect_ok(w, train(w, &p, lehr_cutmix(w->context, cases[c].alpha, NULL), lehr_channels_last(w->context)));
        assert_int_equal(lround(p.largest_area * AREA), cases[c].largest_box);
    }
}

static void wrong_settings_are_refused(void **state) {
    const workspace *w = *state;
    assert_null(lehr_cutmix(w->context, -1, NULL));
    assert_pending(w->context, LEHR_ERROR_ARGUMENT, "alpha is -1");
    assert_null(lehr_label_smoothing(w->context, 1.5));
    assert_pending(w->context, LEHR_ERROR_ARGUMENT, "smoothing is 1.5");
    lehr_callback *mix = lehr_cutmix(w->context, 1, &(lehr_cutmix_options){.interpolate_loss = true});
    assert_error(w->context, train(w, &(probe){.pixel_targets = true}, mix, lehr_channels_last(w->context)),
                 LEHR_ERROR_ARGUMENT, "turn interpolate_loss off");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workspace_test(label_smoothing_follows_its_formula),
        workspace_test(cutmix_follows_its_formula),
        workspace_test(alpha_sets_the_size_of_the_box),
        workspace_test(wrong_settings_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
