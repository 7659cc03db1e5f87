/* torchvision's ResNets. */
#include <math.h>

#include "models/parts.h"

enum { STAGES = 4, BOTTLENECK_EXPANSION = 4 };

typedef struct {
    int depth;
    bool has_bottlenecks;
    int blocks[STAGES];
} variant;

static const variant variants[] = {
    {18, false, {2, 2, 2, 2}},  {34, false, {3, 4, 6, 3}},  {50, true, {3, 4, 6, 3}},
    {101, true, {3, 4, 23, 3}}, {152, true, {3, 8, 36, 3}},
};

typedef struct {
    int64_t inputs, width, outputs, stride;
} block_sizes;

static bool changes_shape(const block_sizes *sizes) { return sizes->stride > 1 || sizes->inputs != sizes->outputs; }

static lehr_value add_shortcut(lehr_graph *g, lehr_module *block, lehr_value x, lehr_value y) {
    if (changes_shape(lehr_module_config(block)))
        x = CALL(g, block, "downsample", x);
    return lehr_relu(g, lehr_add(g, y, x));
}

static lehr_value basic_block_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    lehr_value y = lehr_relu(g, CALL(g, self, "bn1", CALL(g, self, "conv1", x)));
    y = CALL(g, self, "bn2", CALL(g, self, "conv2", y));
    return add_shortcut(g, self, x, y);
}

static lehr_value bottleneck_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    lehr_value y = lehr_relu(g, CALL(g, self, "bn1", CALL(g, self, "conv1", x)));
    y = lehr_relu(g, CALL(g, self, "bn2", CALL(g, self, "conv2", y)));
    y = CALL(g, self, "bn3", CALL(g, self, "conv3", y));
    return add_shortcut(g, self, x, y);
}

static lehr_value resnet_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    x = lehr_relu(g, CALL(g, self, "bn1", CALL(g, self, "conv1", x)));
    x = CALL(g, self, "layer1", CALL(g, self, "maxpool", x));
    x = CALL(g, self, "layer2", x);
    x = CALL(g, self, "layer3", x);
    x = CALL(g, self, "layer4", x);
    return CALL(g, self, "fc", lehr_mean(g, x, LEHR_INTS(2, 3), false));
}

static lehr_module *conv(lehr_context *context, int64_t inputs, int64_t outputs, int64_t kernel, int64_t stride) {
    const lehr_conv2d_options options = {.stride = {stride, stride}, .padding = {kernel / 2, kernel / 2}};
    return lehr_with_normal_weight(lehr_nn_conv2d(context, inputs, outputs, kernel, kernel, false, &options),
                                   sqrt(2 / (double)(outputs * kernel * kernel)));
}

static lehr_module *basic_block(lehr_context *context, const block_sizes *sizes) {
    lehr_module *block = lehr_module_create(context, "BasicBlock", basic_block_forward);
    lehr_add_module(block, "conv1", conv(context, sizes->inputs, sizes->width, 3, sizes->stride));
    lehr_add_module(block, "bn1", lehr_nn_batch_norm(context, sizes->width, NULL));
    lehr_add_module(block, "conv2", conv(context, sizes->width, sizes->outputs, 3, 1));
    lehr_add_module(block, "bn2", lehr_nn_batch_norm(context, sizes->outputs, NULL));
    return block;
}

static lehr_module *bottleneck(lehr_context *context, const block_sizes *sizes) {
    lehr_module *block = lehr_module_create(context, "Bottleneck", bottleneck_forward);
    lehr_add_module(block, "conv1", conv(context, sizes->inputs, sizes->width, 1, 1));
    lehr_add_module(block, "bn1", lehr_nn_batch_norm(context, sizes->width, NULL));
    lehr_add_module(block, "conv2", conv(context, sizes->width, sizes->width, 3, sizes->stride));
    lehr_add_module(block, "bn2", lehr_nn_batch_norm(context, sizes->width, NULL));
    lehr_add_module(block, "conv3", conv(context, sizes->width, sizes->outputs, 1, 1));
    lehr_add_module(block, "bn3", lehr_nn_batch_norm(context, sizes->outputs, NULL));
    return block;
}

static lehr_module *make_block(lehr_context *context, const variant *v, const block_sizes *sizes) {
    lehr_module *block = v->has_bottlenecks ? bottleneck(context, sizes) : basic_block(context, sizes);
    lehr_module_set_config(block, sizes, sizeof *sizes);
    if (changes_shape(sizes)) {
        lehr_module *downsample = lehr_add_module(block, "downsample", lehr_nn_sequential(context, NULL, 0));
        lehr_add_module(downsample, "0", conv(context, sizes->inputs, sizes->outputs, 1, sizes->stride));
        lehr_add_module(downsample, "1", lehr_nn_batch_norm(context, sizes->outputs, NULL));
    }
    return block;
}

/* Gives the channels that come out. */
static int64_t add_stages(lehr_context *context, lehr_module *model, const variant *v, int64_t first_width) {
    static const char *const names[STAGES] = {"layer1", "layer2", "layer3", "layer4"};
    int64_t channels = first_width;
    for (int s = 0; s < STAGES; s++) {
        lehr_module *stage = lehr_add_module(model, names[s], lehr_nn_sequential(context, NULL, 0));
        const int64_t width = first_width << s, outputs = v->has_bottlenecks ? BOTTLENECK_EXPANSION * width : width;
        for (int b = 0; b < v->blocks[s]; b++) {
            const block_sizes sizes = {channels, width, outputs, .stride = s > 0 && b == 0 ? 2 : 1};
            lehr_add_numbered(stage, b, make_block(context, v, &sizes));
            channels = outputs;
        }
    }
    return channels;
}

static const variant *find_variant(lehr_context *context, int depth) {
    for (size_t i = 0; i < sizeof variants / sizeof *variants; i++)
        if (variants[i].depth == depth)
            return &variants[i];
    lehr_fail(context, LEHR_ERROR_ARGUMENT, "resnet: the depth is %d; use 18, 34, 50, 101 or 152", depth);
    return NULL;
}

bool lehr_settle_resnet(lehr_context *context, lehr_resnet_options *o) {
    SETTLE(context, "resnet", o, num_classes, 1000);
    SETTLE(context, "resnet", o, in_channels, 3);
    SETTLE(context, "resnet", o, width, 64);
    return !lehr_failed(context);
}

lehr_module *lehr_resnet(lehr_context *context, int depth, const lehr_resnet_options *options) {
    lehr_resnet_options o = options ? *options : (lehr_resnet_options){0};
    lehr_settle_resnet(context, &o);
    const variant *v = find_variant(context, depth);
    if (!v)
        return NULL;
    const lehr_pool2d_options pool = {.kernel = {3, 3}, .stride = {2, 2}, .padding = {1, 1}};
    lehr_module *model = lehr_module_create(context, "ResNet", resnet_forward);
    lehr_add_module(model, "conv1", conv(context, o.in_channels, o.width, 7, 2));
    lehr_add_module(model, "bn1", lehr_nn_batch_norm(context, o.width, NULL));
    lehr_add_module(model, "maxpool", lehr_nn_max_pool2d(context, &pool));
    const int64_t channels = add_stages(context, model, v, o.width);
    lehr_add_module(model, "fc", lehr_nn_linear(context, channels, o.num_classes, true));
    return lehr_failed(context) ? NULL : model;
}
