#include <math.h>
#include <omp.h>

#include "support/ops_check.h"

/* Scans, along the first axis */

typedef enum { LINEAR_SCAN, CUMPROD, LOGCUMSUMEXP } scan_kind;

static lehr_value record_scan(lehr_graph *g, const lehr_value *in, const void *with) {
    const scan_kind kind = *(const scan_kind *)with;
    return kind == LINEAR_SCAN ? lehr_linear_scan(g, in[1], in[0], 0)
                               : (kind == CUMPROD ? lehr_cumprod : lehr_logcumsumexp)(g, in[0], 0);
}

static double log_add(double a, double b) { return a == b ? a + M_LN2 : fmax(a, b) + log1p(exp(-fabs(a - b))); }

static array scanned(lehr_arena *arena, const array *in, const void *with) {
    const scan_kind kind = *(const scan_kind *)with;
    const array y = array_copy(arena, in);
    const int64_t width = y.shape.at[1];
    for (int64_t i = width; i < y.count; i++) {
        const double before = y.at[i - width];
        y.at[i] = kind == CUMPROD        ? before * y.at[i]
                  : kind == LOGCUMSUMEXP ? log_add(before, y.at[i])
                                         : *element(&in[1], coordinates(&y, i)) * before + y.at[i];
    }
    return y;
}

static const op_under_test scan = {record_scan, scanned};

#define SCAN(kind, ...)                                                                                                \
#kind, &scan, &(scan_kind){kind }, { __VA_ARGS__ }

static void scans(void **state) {
    (void)state;
    const op_case cases[] = {
        {SCAN(LINEAR_SCAN, X(ANY, 2), within(-1, 1, X(ANY, 1)))},
        {SCAN(CUMPROD, X(4, 2)), .twice = true},
        {SCAN(LOGCUMSUMEXP, X(ANY, 2))},
        {SCAN(LOGCUMSUMEXP, listing(NUMBERS(-INFINITY, -INFINITY, -500, 500, 500, INFINITY, 0, NAN), X(8, 1)))},
    };
    check_ops(cases, F32);
}

/* Recurrent cells. The operands are the inputs, the weight with the bias as its last column, and the initial states. */

static lehr_value record_recurrence(lehr_graph *g, const lehr_value *in, const void *with) {
    lehr_recurrence_options options = *(const lehr_recurrence_options *)with;
    const lehr_size hidden = lehr_size_of(g, in[2], 2);
    options.bias = lehr_flatten(g, lehr_narrow(g, in[1], 1, hidden, lehr_fixed(1)), 0, 1);
    options.initial = in[2];
    return lehr_recurrence(g, in[0], lehr_narrow(g, in[1], 1, lehr_fixed(0), hidden), &options);
}

static double logistic(double x) { return 1 / (1 + exp(-x)); }

/* One sample's step. An LSTM's c lies `plane` elements after its h. */
static void step(lehr_cell cell, const array *weight, const double *inputs, const double *h, double *next,
                 int64_t plane) {
    const int64_t hidden = weight->shape.at[1] - 1;
    for (int64_t j = 0; j < hidden; j++) {
        double x[4] = {0}, r[4] = {0};
        for (int64_t gate = 0; gate < weight->shape.at[0] / hidden; gate++) {
            const double *row = weight->at + (gate * hidden + j) * (hidden + 1);
            x[gate] = inputs[gate * hidden + j];
            for (int64_t k = 0; k <= hidden; k++)
                r[gate] += row[k] * (k < hidden ? h[k] : 1);
        }
        const double first = logistic(x[0] + r[0]), second = logistic(x[1] + r[1]);
        if (cell == LEHR_CELL_LSTM) {
            next[plane + j] = second * h[plane + j] + first * tanh(x[2] + r[2]);
            next[j] = logistic(x[3] + r[3]) * tanh(next[plane + j]);
        } else if (cell == LEHR_CELL_GRU) {
            next[j] = (1 - second) * tanh(x[2] + first * r[2]) + second * h[j];
        } else {
            next[j] = cell == LEHR_CELL_TANH ? tanh(x[0] + r[0]) : fmax(0, x[0] + r[0]);
        }
    }
}

static array states(lehr_arena *arena, const array *in, const void *with) {
    const lehr_recurrence_options *o = with;
    const int64_t steps = in[0].shape.at[0], samples = in[2].shape.at[1], hidden = in[2].shape.at[2];
    const array y = array_zeros(arena, tuple_with(in[2].shape, 1, steps + 1));
    for (int64_t i = 0; i < in[2].count; i++)
        *element(&y, tuple_with(coordinates(&in[2], i), 1, o->reverse ? steps : 0)) = in[2].at[i];
    for (int64_t i = 0; i < steps * samples; i++) {
        const int64_t t = o->reverse ? steps - 1 - i / samples : i / samples, row = t * samples + i % samples;
        double *earlier = y.at + row * hidden, *later = earlier + samples * hidden;
        step(o->cell, &in[1], in[0].at + row * in[0].shape.at[2], o->reverse ? later : earlier,
             o->reverse ? earlier : later, (steps + 1) * samples * hidden);
    }
    return y;
}

static const op_under_test recurrence = {record_recurrence, states};

#define CELL(name, backwards, gates, count, steps, samples, hidden)                                                    \
#name, &recurrence, &(lehr_recurrence_options){.cell = LEHR_CELL_##name, .reverse = (backwards) }, {               \
        X(steps, samples, (int64_t)(gates) * (hidden)),                                                                \
            within(-0.5, 0.5, X((int64_t)(gates) * (hidden), (hidden) + 1)), X(count, samples, hidden)                 \
    }

static void each_cell_at_any_length(void **state) {
    (void)state;
    const op_case cases[] = {
        {CELL(LSTM, false, 4, 2, ANY, 2, 2)}, {CELL(GRU, true, 3, 1, 3, SOME, 2)}, {CELL(LSTM, true, 4, 2, 2, 1, 17)},
        {CELL(TANH, false, 1, 1, 3, 2, 3)},   {CELL(RELU, true, 1, 1, 3, 2, 3)},
    };
    check_ops(cases, F32 | EVERY_ISA);
}

/* Its sums take several chunks, and its samples end within a tile. f64 has the plain sweep. */
static void a_wide_layer_and_its_gradient_match_f64(void **state) {
    enum { STEPS = 3, ROWS = 21, HIDDEN = 261, WIDTH = 4 * HIDDEN };
    lehr_graph *g = lehr_begin(*state);
    const lehr_value x = random_input(g, LEHR_INTS(STEPS, ROWS, WIDTH), 1);
    const lehr_value weight = random_input(g, LEHR_INTS(WIDTH, HIDDEN), 0.1);
    const lehr_tensor *found[2][2];
    for (int i = 0; i < 2; i++) {
        const lehr_dtype dtype = i ? LEHR_F64 : LEHR_F32;
        const lehr_value y = lehr_recurrence(g, lehr_cast(g, x, dtype), lehr_cast(g, weight, dtype), NULL);
        found[i][0] = output_of(g, y);
        found[i][1] = output_of(g, lehr_grad(g, lehr_sum(g, y, LEHR_ALL_AXES, false), x));
    }
    run_step(g);
    for (int i = 0; i < 2; i++)
        for (int64_t at = 0; at < lehr_tensor_count(found[1][i]); at++)
            assert_true(is_close(lehr_tensor_get(found[0][i], at), lehr_tensor_get(found[1][i], at), 1e-5));
}

/* The threads decide whether the tasks share out the samples, the hidden features or both. */
static void a_sweep_has_the_same_bits_on_any_number_of_threads(void **state) {
    enum { STEPS = 3, ROWS = 37, HIDDEN = 70, RESULTS = 3 };
    static const struct {
        lehr_recurrence_options options;
        int64_t gates, states;
    } cells[] = {{{.cell = LEHR_CELL_LSTM}, 4, 2}, {{.cell = LEHR_CELL_GRU, .reverse = true}, 3, 1}};
    static const int threads[] = {1, 2, 3, 4, 7};
    const int usual = omp_get_max_threads();
    for (int c = 0; c < LEHR_LENGTH(cells); c++) {
        const lehr_tensor *found[LEHR_LENGTH(threads)][RESULTS];
        for (int t = 0; t < LEHR_LENGTH(threads); t++) {
            omp_set_num_threads(threads[t]);
            lehr_manual_seed(*state, 1);
            lehr_graph *g = lehr_begin(*state);
            lehr_recurrence_options options = cells[c].options;
            options.initial = random_input(g, LEHR_INTS(cells[c].states, ROWS, HIDDEN), 1);
            const lehr_value x = random_input(g, LEHR_INTS(STEPS, ROWS, cells[c].gates * HIDDEN), 1);
            const lehr_value weight = random_input(g, LEHR_INTS(cells[c].gates * HIDDEN, HIDDEN), 0.1);
            const lehr_value y = lehr_recurrence(g, x, weight, &options), sum = lehr_sum(g, y, LEHR_ALL_AXES, false);
            found[t][0] = output_of(g, y);
            found[t][1] = output_of(g, lehr_grad(g, sum, x));
            found[t][2] = output_of(g, lehr_grad(g, sum, options.initial));
            run_step(g);
            for (int i = 0; i < RESULTS; i++)
                for (int64_t at = 0; at < lehr_tensor_count(found[0][i]); at++)
                    assert_true(lehr_tensor_get(found[t][i], at) == lehr_tensor_get(found[0][i], at));
        }
    }
    omp_set_num_threads(usual);
}

static void a_layer_has_pytorchs_parameters(void **state) {
    const lehr_recurrent_options options = {.num_layers = 2, .bidirectional = true, .batch_first = true};
    lehr_module *layer = lehr_nn_gru(*state, 3, 2, &options);
    assert_shape(lehr_get_tensor(layer, "weight_ih_l0"), 6, 3);
    assert_shape(lehr_get_tensor(layer, "weight_ih_l1_reverse"), 6, 4);
    assert_shape(lehr_get_tensor(layer, "bias_hh_l1"), 6);

    layer = lehr_nn_lstm(*state, 1, 1, &(lehr_recurrent_options){.bidirectional = true, .no_bias = true});
    const char *const names[] = {"weight_ih_l0", "weight_ih_l0_reverse", "weight_hh_l0", "weight_hh_l0_reverse"};
    for (int i = 0; i < LEHR_LENGTH(names); i++)
        lehr_tensor_fill(lehr_get_tensor(layer, names[i]), i < 2 ? 1 : 0);
    lehr_graph *g = lehr_begin(*state);
    const lehr_value x = lehr_input(g, tensor_of(*state, LEHR_F32, LEHR_INTS(2, 1, 1), NUMBERS(50, 0)));
    const lehr_tensor *y = output_of(g, lehr_call(g, layer, x));
    run_step(g);
    assert_holds(y, tanh(1), tanh(1), tanh(0.5) / 2, 0);
}

static void a_second_gradient_is_refused(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_value x = zeros_in(g, LEHR_F32, LEHR_INTS(2, 1, 4));
    const lehr_value y = lehr_recurrence(g, x, zeros_in(g, LEHR_F32, LEHR_INTS(4, 1)), NULL);
    const lehr_value slopes = lehr_grad(g, lehr_sum(g, y, LEHR_ALL_AXES, false), x);
    output_of(g, lehr_grad(g, lehr_sum(g, slopes, LEHR_ALL_AXES, false), x));
    assert_error(*state, lehr_run(g), LEHR_ERROR_ARGUMENT, "recurrence_backward", "a first gradient only");
}

/* CTC, against a sum over all paths */

enum { SAMPLES = 4, LONGEST = 3, BLANK = 1 };
static const double targets[SAMPLES][LONGEST] = {{0, 2, 0}, {2, 2, 99}, {99, 99, 99}, {0, 0, 0}};
static const double frame_counts[SAMPLES] = {4, 3, 2, 4}, target_lengths[SAMPLES] = {3, 2, 0, 3};

static lehr_value integers(lehr_graph *g, lehr_ints shape, numbers elements) {
    return lehr_input(g, tensor_of(lehr_graph_context(g), LEHR_I64, shape, elements));
}

static lehr_value record_ctc(lehr_graph *g, const lehr_value *in, const void *options) {
    const lehr_value labels =
        integers(g, LEHR_INTS(SAMPLES, LONGEST), (numbers){SAMPLES * LONGEST, (const double *)targets});
    const lehr_value frames = integers(g, LEHR_INTS(SAMPLES), (numbers){SAMPLES, frame_counts});
    return lehr_ctc_loss(g, in[0], labels, frames, integers(g, LEHR_INTS(SAMPLES), (numbers){SAMPLES, target_lengths}),
                         options);
}

static double chance_of_target(const array *log_probs, int64_t sample) {
    const int64_t classes = log_probs->shape.at[2];
    double total = 0;
    for (int64_t path = 0; (double)path < pow((double)classes, frame_counts[sample]); path++) {
        double score = 0;
        int64_t said = 0;
        bool matches = true;
        for (int64_t t = 0, rest = path, before = BLANK; t < (int64_t)frame_counts[sample]; t++, rest /= classes) {
            const int64_t label = rest % classes;
            score += *element(log_probs, (tuple){3, {t, sample, label}});
            if (label != BLANK && label != before)
                matches = matches && said < LONGEST && (int64_t)targets[sample][said++] == label;
            before = label;
        }
        total += matches && said == (int64_t)target_lengths[sample] ? exp(score) : 0;
    }
    return total;
}

static array ctc_losses(lehr_arena *arena, const array *in, const void *with) {
    const lehr_ctc_options *o = with;
    const bool is_mean = o->reduction == LEHR_REDUCE_MEAN;
    const array y = array_zeros(arena, is_mean ? (tuple){0} : (tuple){1, {SAMPLES}});
    for (int64_t i = 0; i < SAMPLES; i++) {
        const double chance = chance_of_target(in, i), loss = chance == 0 && o->zero_infinity ? 0 : -log(chance);
        y.at[is_mean ? 0 : i] += is_mean ? loss / fmax(1, target_lengths[i]) / SAMPLES : loss;
    }
    return y;
}

static const op_under_test ctc = {record_ctc, ctc_losses};

static void ctc_with_repeats_and_an_impossible_target(void **state) {
    (void)state;
    const op_case cases[] = {
        {"mean", &ctc, &(lehr_ctc_options){BLANK, LEHR_REDUCE_MEAN, true}, {X(4, SAMPLES, 3)}},
        {"each",
         &ctc,
         &(lehr_ctc_options){BLANK, LEHR_REDUCE_NONE},
         {listing(NUMBERS(-1, -2, -0.5, -3, -INFINITY), X(4, SAMPLES, 3))}},
    };
    check_ops(cases, FLOATS);
}

static void a_length_past_the_frames_fails_the_step(void **state) {
    lehr_graph *g = lehr_begin(*state);
    output_of(g, record_ctc(g, (lehr_value[]){zeros_in(g, LEHR_F32, LEHR_INTS(3, SAMPLES, 3))}, NULL));
    assert_error(*state, lehr_run(g), LEHR_ERROR_VALUE, "ctc_loss (test_sequences.c:", "an input's length", "4");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(scans),
        cmocka_unit_test(each_cell_at_any_length),
        test_on(cpu, a_wide_layer_and_its_gradient_match_f64),
        backend_test(a_sweep_has_the_same_bits_on_any_number_of_threads),
        backend_test(a_layer_has_pytorchs_parameters),
        context_test(a_second_gradient_is_refused),
        cmocka_unit_test(ctc_with_repeats_and_an_impossible_target),
        context_test(a_length_past_the_frames_fails_the_step),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
