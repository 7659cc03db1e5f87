/* The data that a recipe can name. */
#include <inttypes.h>
#include <string.h>

#include "cli/catalog.h"

static void mnist_folder(lehr_run_plan *plan, lehr_setting *section) {
    const char *path = lehr_get_path(section, "path", NULL);
    lehr_no_other_keys(section);
    lehr_require_key(section, "path", "/usr/share/datasets/fashion-mnist");
    plan->options.train_data = lehr_mnist_dataset(plan->context, path, true);
    plan->options.eval_data = lehr_mnist_dataset(plan->context, path, false);
}

/* Evaluates on the last samples, unless the share comes to none. */
static void hold_out(lehr_run_plan *plan, const lehr_dataset *whole, double share) {
    if (!whole)
        return;
    const int64_t held = (int64_t)(share * (double)whole->count), kept = whole->count - held;
    plan->options.train_data = lehr_subset(plan->context, whole, 0, kept);
    plan->options.eval_data = held > 0 ? lehr_subset(plan->context, whole, kept, held) : NULL;
}

static void text_file(lehr_run_plan *plan, lehr_setting *section) {
    const char *path = lehr_get_path(section, "path", NULL);
    const int64_t longest = lehr_get_integer(section, "max_length", 256, 1, INT32_MAX);
    const int64_t shortest = lehr_get_integer(section, "min_length", (longest + 1) / 2, 1, longest);
    const double share = lehr_get_number(section, "eval_fraction", 0.1, 0, 0.9);
    lehr_no_other_keys(section);
    lehr_require_key(section, "path", "/usr/share/common-licenses/GPL-3");
    if (plan->positions > 0 && longest > plan->positions)
        lehr_refuse_setting(section,
                            "data.max_length is %" PRId64 ", but model.n_positions is %" PRId64
                            "; lower the first or raise the second",
                            longest, plan->positions);
    hold_out(plan, lehr_text_dataset(plan->context, path, shortest, longest), share);
}

static lehr_tensor *stack_of(const lehr_run_plan *plan, lehr_dtype dtype, int64_t count, lehr_ints sample) {
    int64_t shape[LEHR_MAX_RANK] = {count};
    for (int axis = 0; axis < sample.count; axis++)
        shape[1 + axis] = sample.at[axis];
    return lehr_tensor_create(plan->context, dtype, (lehr_ints){1 + sample.count, shape});
}

static lehr_tensor *draw(const lehr_run_plan *plan, int64_t count, lehr_ints sample, bool of_classes) {
    lehr_tensor *tensor = stack_of(plan, of_classes ? LEHR_I64 : LEHR_F32, count, sample);
    if (of_classes)
        lehr_tensor_fill_uniform(tensor, 0, (double)plan->classes);
    else
        lehr_tensor_fill_normal(tensor, 0, 1);
    return tensor;
}

static lehr_ints get_shape(lehr_setting *section, const char *key) {
    const lehr_ints shape = lehr_get_integers(section, key, 1, INT32_MAX);
    if (shape.count >= LEHR_MAX_RANK)
        lehr_refuse_setting(lehr_find_setting(section, key), "data.%s has %d axes; use at most %d", key, shape.count,
                            LEHR_MAX_RANK - 1);
    return shape;
}

/* Noise, of the kinds that the model and the loss take. */
static void synthetic(lehr_run_plan *plan, lehr_setting *section) {
    const int64_t count = lehr_get_integer(section, "count", 1024, 1, INT32_MAX);
    const lehr_ints input_shape = get_shape(section, "input_shape"), target_shape = get_shape(section, "target_shape");
    lehr_no_other_keys(section);
    lehr_require_key(section, "input_shape", "[3, 32, 32]");
    const bool of_classes = plan->options.loss == lehr_score_cross_entropy;
    if (of_classes && plan->classes == 0)
        lehr_refuse_setting(section, "the model has no classes to draw targets from; choose another loss");
    if (lehr_failed(plan->context))
        return;
    lehr_tensor *inputs = draw(plan, count, input_shape, plan->options.per_token);
    lehr_tensor *targets = draw(plan, count, target_shape, of_classes);
    if (plan->options.loss == lehr_score_bce_with_logits)
        lehr_tensor_fill_uniform(targets, 0, 1);
    plan->options.train_data = lehr_tensor_dataset(plan->context, "the synthetic data", inputs, targets);
}

static const lehr_kind datasets[] = {{"mnist", mnist_folder}, {"text", text_file}, {"synthetic", synthetic}};

static void check_classes(const lehr_run_plan *plan, const lehr_dataset *data) {
    if (data && plan->classes_key && data->classes > plan->classes)
        lehr_fail(plan->context, LEHR_ERROR_SHAPE,
                  "the labels of %s go up to %" PRId64 ", but the model has the classes 0 to %" PRId64
                  "; set model.%s=%" PRId64 ", or check the labels",
                  data->name, data->classes - 1, plan->classes - 1, plan->classes_key, data->classes);
}

void lehr_build_data(lehr_run_plan *plan, lehr_setting *section) {
    if (section->text && strchr(section->text, '/'))
        lehr_refuse_setting(section, "data is \"%.200s\"; did you mean data.path?", section->text);
    plan->options.shuffle = lehr_get_flag(section, "shuffle", false);
    lehr_build_kind(plan, section, LEHR_CHOICES(datasets));
    check_classes(plan, plan->options.train_data);
    check_classes(plan, plan->options.eval_data);
}
