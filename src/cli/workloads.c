#include "cli/workloads.h"

#include <stdio.h>
#include <string.h>

enum { CLASSES = 10, MLP_WIDTH = 320, EMBEDHEAD_VOCABULARY = 4096, LLAMA_VOCABULARY = 8192 };

/* Models. */

static lehr_module *mnist_model(lehr_context *context) { return lehr_mnist_model(context, CLASSES); }

static lehr_module *resnet18_model(lehr_context *context) {
    lehr_module *model = lehr_resnet(context, 18, &(lehr_resnet_options){.num_classes = CLASSES});
    return lehr_apply_blurpool(model, &(lehr_blurpool_options){.keep_names = true});
}

static lehr_module *spatialnet_model(lehr_context *context) { return lehr_spatialnet(context, NULL); }

static lehr_module *mlp_model(lehr_context *context) {
    return lehr_mlp(context, LEHR_INTS(MLP_WIDTH, 10240, 10240, MLP_WIDTH), &(lehr_mlp_options){.no_activation = true});
}

static lehr_module *embedhead_model(lehr_context *context) {
    return lehr_embedhead(context, EMBEDHEAD_VOCABULARY, 2048);
}

static lehr_module *llama_model(lehr_context *context) {
    return lehr_llama(context, &(lehr_llama_options){.vocab_size = LLAMA_VOCABULARY});
}

/* Batches. */

static lehr_tensor *normal(lehr_context *context, lehr_ints shape) {
    lehr_tensor *tensor = lehr_tensor_create(context, LEHR_F32, shape);
    lehr_tensor_fill_normal(tensor, 0, 1);
    return tensor;
}

static lehr_tensor *below(lehr_context *context, int bound, lehr_ints shape) {
    lehr_tensor *tensor = lehr_tensor_create(context, LEHR_I64, shape);
    lehr_tensor_fill_uniform(tensor, 0, bound);
    return tensor;
}

static lehr_batch images(lehr_context *context, lehr_ints shape) {
    lehr_tensor *inputs = normal(context, shape);
    return (lehr_batch){.inputs = inputs, .targets = below(context, CLASSES, LEHR_INTS(shape.at[0]))};
}

static lehr_batch noise(lehr_context *context, lehr_ints input_shape, lehr_ints target_shape) {
    lehr_tensor *inputs = normal(context, input_shape);
    return (lehr_batch){.inputs = inputs, .targets = normal(context, target_shape)};
}

static lehr_batch tokens(lehr_context *context, int vocabulary, int64_t rows, lehr_ints lengths, int step) {
    const lehr_ints shape = LEHR_INTS(rows, lengths.at[step % lengths.count]);
    lehr_tensor *inputs = below(context, vocabulary, shape);
    return (lehr_batch){.inputs = inputs, .targets = below(context, vocabulary, shape)};
}

static lehr_batch mnist_batch(lehr_context *context, int step) {
    (void)step;
    return images(context, LEHR_INTS(128, 1, 28, 28));
}

static lehr_batch resnet18_batch(lehr_context *context, int step) {
    (void)step;
    return images(context, LEHR_INTS(1024, 3, 32, 32));
}

static lehr_batch spatialnet_batch(lehr_context *context, int step) {
    (void)step;
    return noise(context, LEHR_INTS(1, 129, 251, 12), LEHR_INTS(1, 2, 129, 251));
}

static lehr_batch mlp_batch(lehr_context *context, int step) {
    (void)step;
    return noise(context, LEHR_INTS(MLP_WIDTH), LEHR_INTS(MLP_WIDTH));
}

static lehr_batch embedhead_batch(lehr_context *context, int step) {
    return tokens(context, EMBEDHEAD_VOCABULARY, 2, LEHR_INTS(977, 512, 731, 860), step);
}

static lehr_batch llama_batch(lehr_context *context, int step) {
    return tokens(context, LLAMA_VOCABULARY, 8, LEHR_INTS(256, 177, 309, 230), step);
}

/* The batch is one vector, with no axis of samples. */
static void mark_nothing(lehr_tensor *tensor) { (void)tensor; }

static void mark_samples(lehr_tensor *tensor) { lehr_mark_dynamic(tensor, 0, LEHR_BATCH_AXIS); }

static void mark_sequences(lehr_tensor *tensor) {
    mark_samples(tensor);
    lehr_mark_dynamic(tensor, 1, LEHR_LENGTH_AXIS);
}

/* Losses and optimizers. */

static lehr_value smoothed_entropy(lehr_graph *g, lehr_value outputs, lehr_value targets) {
    const lehr_cross_entropy_options options = {.label_smoothing = 0.1};
    return lehr_cross_entropy(g, outputs, targets, &options);
}

static lehr_value token_entropy(lehr_graph *g, lehr_value outputs, lehr_value targets) {
    outputs = lehr_flatten(g, outputs, 0, 1);
    return lehr_cross_entropy(g, outputs, lehr_flatten(g, targets, 0, 1), NULL);
}

static lehr_value complex_l1(lehr_graph *g, lehr_value outputs, lehr_value targets) {
    const lehr_score score = lehr_score_complex_l1(g, outputs, targets);
    return lehr_div(g, score.sum, score.weight);
}

static lehr_value mse(lehr_graph *g, lehr_value outputs, lehr_value targets) {
    return lehr_mse_loss(g, outputs, targets, LEHR_REDUCE_MEAN);
}

static lehr_optimizer *sgd(lehr_module *model) { return lehr_sgd(model, 1e-3, &(lehr_sgd_options){.momentum = 0.9}); }

static lehr_optimizer *adamw(lehr_module *model) { return lehr_adamw(model, 1e-3, 0.01, NULL); }

static const lehr_workload workloads[] = {
    {"mnist", mnist_model, mnist_batch, mark_samples, smoothed_entropy, sgd},
    {"resnet18", resnet18_model, resnet18_batch, mark_samples, smoothed_entropy, sgd},
    {"spatialnet", spatialnet_model, spatialnet_batch, mark_samples, complex_l1, adamw},
    {"mlp", mlp_model, mlp_batch, mark_nothing, mse, sgd},
    {"embedhead", embedhead_model, embedhead_batch, mark_sequences, token_entropy, adamw},
    {"llama", llama_model, llama_batch, mark_sequences, token_entropy, adamw},
};

const lehr_workload *lehr_find_workload(lehr_context *context, const char *name) {
    char names[256] = "";
    for (size_t i = 0; i < sizeof workloads / sizeof *workloads; i++) {
        if (strcmp(name, workloads[i].name) == 0)
            return &workloads[i];
        const size_t used = strlen(names);
        (void)snprintf(names + used, sizeof names - used, "%s%s", i ? ", " : "", workloads[i].name);
    }
    lehr_fail(context, LEHR_ERROR_ARGUMENT, "there is no workload \"%.200s\"; choose from %s", name, names);
    return NULL;
}
