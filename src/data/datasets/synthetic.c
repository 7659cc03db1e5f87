/* Noise, to time a model or to try a recipe. */
#include "data/support.h"

static lehr_tensor *draw(lehr_context *context, int64_t count, lehr_noise noise) {
    lehr_tensor *tensor = lehr_tensor_create(context, noise.classes > 0 ? LEHR_I64 : LEHR_F32, LEHR_INTS(0));
    if (!lehr_stack(tensor, count, noise.shape))
        return NULL;
    if (noise.classes > 0 || noise.uniform)
        lehr_tensor_fill_uniform(tensor, 0, noise.classes > 0 ? (double)noise.classes : 1);
    else
        lehr_tensor_fill_normal(tensor, 0, 1);
    return tensor;
}

lehr_dataset *lehr_synthetic_dataset(lehr_context *context, int64_t count, lehr_noise inputs, lehr_noise targets) {
    lehr_tensor *drawn_inputs = draw(context, count, inputs);
    lehr_tensor *drawn_targets = draw(context, count, targets);
    return lehr_tensor_dataset(context, "the synthetic data", drawn_inputs, drawn_targets);
}
