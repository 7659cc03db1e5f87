/* BlurPool on a model of a user's own, against its formulas in plain loops. */
#include <math.h>
#include <stdlib.h>

#include "support/messages.h"
#include "support/state.h"
#include "support/toy_task.h"

enum { INPUTS = 2, OUTPUTS = 3, HEIGHT = 9, WIDTH = 10 };

typedef struct {
    int channels, height, width;
    double at[OUTPUTS][HEIGHT][WIDTH];
} image;

static double pixel(const image *x, int c, int row, int column, double outside) {
    return row >= 0 && row < x->height && column >= 0 && column < x->width ? x->at[c][row][column] : outside;
}

/* What one element of a result is made of: the 3 x 3 pixels around (row, column). */
typedef double stencil(const image *x, lehr_module *conv, int c, int row, int column);

static double blur(const image *x, lehr_module *conv, int c, int row, int column) {
    (void)conv;
    double sum = 0;
    for (int i = -1; i <= 1; i++)
        for (int j = -1; j <= 1; j++)
            sum += (2 - abs(i)) * (2 - abs(j)) / 16.0 * pixel(x, c, row + i, column + j, 0);
    return sum;
}

static double largest(const image *x, lehr_module *conv, int c, int row, int column) {
    (void)conv;
    double most = -INFINITY;
    for (int tap = 0; tap < 9; tap++)
        most = fmax(most, pixel(x, c, row + tap / 3 - 1, column + tap % 3 - 1, -INFINITY));
    return most;
}

static double convolve(const image *x, lehr_module *conv, int c, int row, int column) {
    double sum = lehr_tensor_get(lehr_get_tensor(conv, "bias"), c);
    for (int tap = 0; tap < INPUTS * 9; tap++)
        sum += lehr_tensor_get(lehr_get_tensor(conv, "weight"), c * INPUTS * 9 + tap) *
               pixel(x, tap / 9, row + tap / 3 % 3 - 1, column + tap % 3 - 1, 0);
    return sum;
}

static image apply(image x, stencil *f, lehr_module *conv, int row_stride, int column_stride) {
    image y = {.channels = conv ? OUTPUTS : x.channels,
               .height = (x.height - 1) / row_stride + 1,
               .width = (x.width - 1) / column_stride + 1};
    for (int c = 0; c < y.channels; c++)
        for (int row = 0; row < y.height; row++)
            for (int column = 0; column < y.width; column++)
                y.at[c][row][column] = f(&x, conv, c, row * row_stride, column * column_stride);
    return y;
}

static double *element(image *x, int i) {
    return &x->at[i / x->width / x->height][i / x->width % x->height][i % x->width];
}

static lehr_value net_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    return lehr_call(g, lehr_get_module(self, "pool"), lehr_call(g, lehr_get_module(self, "stem"), x));
}

/* A convolution of stride (1, 2), one level down, and a max-pool of stride 2. */
static lehr_module *make_net(lehr_context *context) {
    const lehr_conv2d_options strided = {.stride = {1, 2}, .padding = {1, 1}};
    const lehr_pool2d_options pool = {.kernel = {3, 3}, .stride = {2, 2}, .padding = {1, 1}};
    lehr_module *net = lehr_module_create(context, "Net", net_forward);
    lehr_module *conv = lehr_nn_conv2d(context, INPUTS, OUTPUTS, 3, 3, true, &strided);
    lehr_add_module(net, "stem", lehr_nn_sequential(context, &conv, 1));
    lehr_add_module(net, "pool", lehr_nn_max_pool2d(context, &pool));
    return net;
}

static image expected(image x, lehr_module *conv, const lehr_blurpool_options *o) {
    if (o->keep_convs || o->min_channels != INPUTS)
        x = apply(x, convolve, conv, 1, 2);
    else if (o->blur_last)
        x = apply(apply(x, convolve, conv, 1, 1), blur, NULL, 1, 2);
    else
        x = apply(apply(x, blur, NULL, 1, 1), convolve, conv, 1, 2);
    return o->keep_maxpools ? apply(x, largest, NULL, 2, 2) : apply(apply(x, largest, NULL, 1, 1), blur, NULL, 2, 2);
}

static void check_outputs(lehr_module *net, lehr_module *conv, const lehr_blurpool_options *options) {
    lehr_context *context = lehr_module_context(net);
    lehr_tensor *input = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(1, INPUTS, HEIGHT, WIDTH));
    lehr_tensor_fill_normal(input, 0, 1);
    lehr_graph *g = lehr_begin(context);
    const lehr_tensor *got = output_of(g, lehr_call(g, net, lehr_input(g, input)));
    run_step(g);

    image x = {.channels = INPUTS, .height = HEIGHT, .width = WIDTH};
    for (int i = 0; i < lehr_tensor_count(input); i++)
        *element(&x, i) = lehr_tensor_get(input, i);
    image want = expected(x, conv, options);
    assert_shape(got, 1, OUTPUTS, want.height, want.width);
    for (int i = 0; i < lehr_tensor_count(got); i++)
        assert_true(is_close(lehr_tensor_get(got, i), *element(&want, i), 1e-5));
}

#define PLAIN "stem.0.weight[3,2,3,3] stem.0.bias[3]"
#define WRAPPED "stem.0.conv.weight[3,2,3,3] stem.0.conv.bias[3]"
#define POOL " pool.filt2d[1,1,3,3]"

static void each_option_gives_its_formula_and_composer_s_names(void **state) {
    static const struct {
        lehr_blurpool_options options;
        const char *state;
    } cases[] = {
        {{.min_channels = INPUTS}, "stem.0.blur_filter[2,1,3,3] " WRAPPED POOL},
        {{.min_channels = INPUTS, .blur_last = true}, "stem.0.blur_filter[3,1,3,3] " WRAPPED POOL},
        {{.min_channels = INPUTS, .keep_maxpools = true}, "stem.0.blur_filter[2,1,3,3] " WRAPPED},
        {{.min_channels = INPUTS, .keep_convs = true}, PLAIN POOL},
        {{.min_channels = INPUTS + 1}, PLAIN POOL},
        {{0}, PLAIN POOL},
        {{.min_channels = INPUTS, .keep_names = true}, PLAIN},
        {{.min_channels = INPUTS, .keep_names = true, .blur_last = true}, PLAIN},
    };
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        lehr_module *net = make_net(*state), *conv = lehr_get_module(net, "stem.0");
        assert_state(lehr_apply_blurpool(net, &cases[c].options), cases[c].state);
        check_outputs(net, conv, &cases[c].options);
    }
}

static void an_earlier_optimizer_still_trains_the_model(void **state) {
    lehr_module *net = make_net(*state);
    lehr_optimizer *optimizer = lehr_sgd(net, 1, NULL);
    lehr_apply_blurpool(net, &(lehr_blurpool_options){.min_channels = 1, .blur_last = true});
    const lehr_tensor *bias = lehr_get_tensor(net, "stem.0.conv.bias");
    const double before = lehr_tensor_get(bias, 0);
    lehr_graph *g = lehr_begin(*state);
    const lehr_value y = lehr_call(g, net, zeros_in(g, LEHR_F32, LEHR_INTS(1, INPUTS, 1, 1)));
    lehr_minimize(g, optimizer, lehr_sum(g, y, LEHR_ALL_AXES, false));
    run_step(g);
    assert_true(is_close(lehr_tensor_get(bias, 0), before - 1.0 / 16, 1e-6)); /* each blur leaves 1/4 of one pixel */
}

static void no_match_is_one_warning(void **state) {
    scratch *s = *state;
    lehr_context *context = lehr_context_create();
    lehr_text messages = {.arena = &s->arena};
    lehr_set_log_writer(context, collect_message, &messages);
    lehr_trainer_options options = toy_task(context, 0.1);
    lehr_callback *blurpool = lehr_blurpool(context, NULL);
    options.callbacks = &blurpool;
    options.callback_count = 1;
    lehr_set_backend(context, LEHR_BACKEND_EAGER);
    assert_int_equal(lehr_fit(lehr_trainer_create(context, &options)), LEHR_OK);
    assert_int_equal(count_lines(lehr_string(&messages)), 1);
    assert_contains(lehr_string(&messages), "warning: blurpool changed nothing in Linear");

    const lehr_blurpool_options all = {.min_channels = 1};
    lehr_module *twice = lehr_apply_blurpool(lehr_apply_blurpool(make_net(context), &all), &all);
    assert_state(twice, "stem.0.blur_filter[2,1,3,3] " WRAPPED POOL);
    assert_int_equal(count_lines(lehr_string(&messages)), 2);
    lehr_context_destroy(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        context_test(each_option_gives_its_formula_and_composer_s_names),
        context_test(an_earlier_optimizer_still_trains_the_model),
        scratch_test(no_match_is_one_warning),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
