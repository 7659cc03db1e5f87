#include "support/toy_task.h"

lehr_trainer_options toy_task(lehr_context *context, double lr) {
    static const lehr_metric accuracy = {"accuracy", lehr_score_accuracy};
    lehr_tensor *inputs = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(TOY_SAMPLES, 1));
    lehr_tensor *targets = lehr_tensor_create(context, LEHR_I64, LEHR_INTS(TOY_SAMPLES));
    for (int i = 0; i < TOY_SAMPLES; i++) {
        lehr_tensor_set(inputs, i, i);
        lehr_tensor_set(targets, i, i > 0);
    }
    const lehr_dataset *data = lehr_tensor_dataset(context, "toy", inputs, targets);
    lehr_module *model = lehr_nn_linear(context, 1, TOY_CLASSES, true);
    lehr_tensor_fill(lehr_get_tensor(model, "weight"), 0);
    lehr_tensor_fill(lehr_get_tensor(model, "bias"), 0);
    lehr_tensor_set(lehr_get_tensor(model, "bias"), 0, 1);
    return (lehr_trainer_options){
        .model = model,
        .optimizer = lehr_sgd(model, lr, NULL),
        .train_data = data,
        .eval_data = data,
        .metrics = &accuracy,
        .metric_count = 1,
        .max_duration = {1, LEHR_EPOCHS},
        .batch_size = 2,
    };
}
