#include "cli/workloads.h"

#include <stdio.h>
#include <string.h>

enum { CLASSES = 10 };

static lehr_batch draw_images(lehr_context *context, lehr_ints shape) {
    const lehr_batch batch = {lehr_tensor_create(context, LEHR_F32, shape),
                              lehr_tensor_create(context, LEHR_I64, LEHR_INTS(shape.at[0]))};
    lehr_tensor_fill_normal(batch.inputs, 0, 1);
    lehr_tensor_fill_uniform(batch.targets, 0, CLASSES);
    return batch;
}

static void mark_samples(lehr_tensor *tensor) { lehr_mark_dynamic(tensor, 0, LEHR_BATCH_AXIS); }

static lehr_value smoothed_entropy(lehr_graph *g, lehr_value outputs, lehr_value targets) {
    const lehr_cross_entropy_options options = {.label_smoothing = 0.1};
    return lehr_cross_entropy(g, outputs, targets, &options);
}

static lehr_optimizer *sgd(lehr_module *model) { return lehr_sgd(model, 1e-3, &(lehr_sgd_options){.momentum = 0.9}); }

static lehr_module *mnist_model(lehr_context *context) { return lehr_mnist_model(context, CLASSES); }

static lehr_batch mnist_batch(lehr_context *context, int step) {
    (void)step;
    return draw_images(context, LEHR_INTS(128, 1, 28, 28));
}

static const lehr_workload workloads[] = {
    {"mnist", mnist_model, mnist_batch, mark_samples, smoothed_entropy, sgd},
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
