/* LSTM and GRU. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/integers.h"
#include "nn/module.h"
#include "ops/checks.h"
#include "ops/recurrence.h"

enum { MOST_LAYERS = 1024 };

typedef struct {
    lehr_cell cell;
    lehr_recurrent_options options;
} config;

typedef struct {
    int64_t layer;
    bool reverse;
} direction;

typedef struct {
    char text[48];
} parameter_name;

static parameter_name name_of(const char *kind, direction d) {
    parameter_name name;
    (void)snprintf(name.text, sizeof name.text, "%s_l%" PRId64 "%s", kind, d.layer, d.reverse ? "_reverse" : "");
    return name;
}

static lehr_value parameter(lehr_graph *g, lehr_module *self, const char *kind, direction d) {
    const parameter_name name = name_of(kind, d);
    return lehr_parameter(g, self, name.text);
}

static lehr_value run_direction(lehr_graph *g, lehr_module *self, lehr_value x, direction d) {
    const lehr_value weight_ih = parameter(g, self, "weight_ih", d), weight_hh = parameter(g, self, "weight_hh", d);
    const lehr_value inputs = lehr_linear(g, x, weight_ih, parameter(g, self, "bias_ih", d));
    const lehr_recurrence_options options = {
        .cell = ((const config *)self->config)->cell, .bias = parameter(g, self, "bias_hh", d), .reverse = d.reverse};
    const lehr_value states = lehr_recurrence(g, inputs, weight_hh, &options);
    const lehr_value h = lehr_flatten(g, lehr_narrow(g, states, 0, lehr_fixed(0), lehr_fixed(1)), 0, 1);
    return lehr_narrow(g, h, 0, lehr_fixed(!d.reverse), lehr_size_of(g, x, 0));
}

static lehr_value recurrent_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    const lehr_recurrent_options *o = &((const config *)self->config)->options;
    if (!lehr_stopped(g) && lehr_type_of(g, x)->rank != 3)
        return lehr_refuse(g, LEHR_ERROR_SHAPE, self->kind, "the input is %s; give it %s",
                           lehr_type_text(g, lehr_type_of(g, x)), o->batch_first ? "[N,T,inputs]" : "[T,N,inputs]");
    x = o->batch_first ? lehr_transpose(g, x, 0, 1) : x;
    for (int64_t layer = 0; layer < o->num_layers; layer++) {
        if (layer > 0 && self->training && o->dropout > 0)
            x = lehr_dropout(g, x, o->dropout);
        lehr_value outputs[2];
        for (int reverse = 0; reverse <= o->bidirectional; reverse++)
            outputs[reverse] = run_direction(g, self, x, (direction){layer, reverse});
        x = lehr_cat(g, outputs, 1 + o->bidirectional, -1);
    }
    return o->batch_first ? lehr_transpose(g, x, 0, 1) : x;
}

static void add_uniform(lehr_module *layer, const char *kind, direction d, lehr_ints shape, double bound) {
    const parameter_name name = name_of(kind, d);
    lehr_tensor_fill_uniform(lehr_add_filled(layer, name.text, shape, 0), -bound, bound);
}

static lehr_module *create(lehr_context *context, lehr_cell cell, int64_t inputs, int64_t hidden,
                           const lehr_recurrent_options *options) {
    const char *call = cell == LEHR_CELL_LSTM ? "nn_lstm" : "nn_gru";
    config c = {cell, options ? *options : (lehr_recurrent_options){0}};
    const int64_t layers = c.options.num_layers = lehr_or_one(c.options.num_layers);
    if (inputs < 1 || hidden < 1 || hidden > INT32_MAX || layers < 1 || layers > MOST_LAYERS) {
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "%s: it has %" PRId64 " inputs, %" PRId64 " hidden features and %" PRId64
                  " layers; use positive sizes, and at most %d layers",
                  call, inputs, hidden, layers, MOST_LAYERS);
        return NULL;
    }
    if (!lehr_check_dropout(context, call, c.options.dropout))
        return NULL;
    lehr_module *layer =
        lehr_layer_create(context, cell == LEHR_CELL_LSTM ? "LSTM" : "GRU", recurrent_forward, &c, sizeof c);
    const int64_t directions = 1 + c.options.bidirectional, width = lehr_counts_of(cell).gates * hidden;
    const double bound = 1 / sqrt((double)hidden);
    for (int64_t i = 0; i < layers * directions; i++) {
        const direction d = {i / directions, i % directions};
        add_uniform(layer, "weight_ih", d, LEHR_INTS(width, d.layer ? directions * hidden : inputs), bound);
        add_uniform(layer, "weight_hh", d, LEHR_INTS(width, hidden), bound);
        if (c.options.no_bias)
            continue;
        add_uniform(layer, "bias_ih", d, LEHR_INTS(width), bound);
        add_uniform(layer, "bias_hh", d, LEHR_INTS(width), bound);
    }
    return lehr_layer_finish(layer);
}

lehr_module *lehr_nn_lstm(lehr_context *context, int64_t inputs, int64_t hidden,
                          const lehr_recurrent_options *options) {
    return create(context, LEHR_CELL_LSTM, inputs, hidden, options);
}

lehr_module *lehr_nn_gru(lehr_context *context, int64_t inputs, int64_t hidden, const lehr_recurrent_options *options) {
    return create(context, LEHR_CELL_GRU, inputs, hidden, options);
}
