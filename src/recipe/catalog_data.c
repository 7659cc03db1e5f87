/* The data that a recipe can name. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include <lehr/fetch.h>

#include "data/formats/array.h"
#include "data/image/layout.h"
#include "data/image/picture.h"
#include "data/release_0_1.h"
#include "data/support.h"
#include "pretrained/images.h"
#include "recipe/data_source.h"
#include "recipe/published.h"
#include "runtime/context.h"

/* Images. */

static void get_sides(lehr_setting *section, const char *key, int64_t sides[2]) {
    const lehr_number_list list = lehr_get_number_list(section, key, 1, LEHR_MAX_OUTPUT_SIDE);
    for (int i = 0; i < list.count; i++) {
        if (i < 2 && list.at[i] == floor(list.at[i]))
            sides[i] = (int64_t)list.at[i];
        else
            lehr_refuse_setting(lehr_find_setting(section, key),
                                "data.%s is no size; use a whole number of pixels, or [height, width]", key);
    }
}

void lehr_get_image_keys(lehr_setting *section, lehr_image_options *options) {
    get_sides(section, "resize", options->resize);
    get_sides(section, "crop", options->crop);
    options->padding = lehr_get_integer(section, "padding", 0, 0, LEHR_MAX_OUTPUT_SIDE);
    options->min_area = lehr_get_number(section, "min_area", 0, 0, 1);
    options->flip = lehr_get_flag(section, "flip", false);
    options->normalization = lehr_get_normalization(section);
    const char *const *filter = lehr_get_choice(section, "interpolation", LEHR_CHOICES(lehr_interpolation_names));
    options->interpolation = (lehr_interpolation)(filter - lehr_interpolation_names);
    options->floors_center =
        lehr_get_choice(section, "center_crop", LEHR_CHOICES(lehr_center_crop_names)) != lehr_center_crop_names;
}

static void get_image_keys(const lehr_data_source *s) { lehr_get_image_keys(s->section, &s->plan->images); }

/* Records the data's image size, so that an image file of any size can be read to match. */
static void note_image_size(lehr_run_plan *plan, const lehr_dataset *data) {
    const lehr_batch batch = {.inputs = lehr_tensor_create(plan->context, data->input_dtype, LEHR_INTS(0)),
                              .targets = lehr_tensor_create(plan->context, data->target_dtype, LEHR_INTS(0))};
    if (batch.targets && data->count > 0 &&
        lehr_check(plan->context, data->load(data->user, &(int64_t){0}, 1, batch))) {
        const lehr_ints shape = lehr_tensor_shape(batch.inputs);
        plan->images.channels = shape.count == 4 ? shape.at[1] : 0;
        if (shape.count == 4 && !plan->images.resize[0])
            memcpy(plan->images.resize, shape.at + 2, sizeof plan->images.resize);
    }
    lehr_tensor_destroy(batch.inputs);
    lehr_tensor_destroy(batch.targets);
}

static void use_transformed(const lehr_data_source *s, const lehr_dataset *train, const lehr_dataset *eval) {
    lehr_run_plan *plan = s->plan;
    if (!train || lehr_failed(plan->context))
        return;
    lehr_dataset *transformed = lehr_transform_images(plan->context, train, &plan->images);
    lehr_use_data(s, transformed, eval ? lehr_transform_images(plan->context, eval, &plan->images) : NULL,
                  LEHR_HOLD_OUT_BY_HASH);
    note_image_size(plan, train);
}

/* Reads the remaining keys of a dataset that lehr knows by name, and fetches it if they say so. */
static bool get_known_set(lehr_data_source *s, const char *name, const char *example_path) {
    s->path = lehr_get_path(s->section, "path", NULL);
    const bool downloads = lehr_get_flag(s->section, "download", false);
    const char *mirror = lehr_get_text(s->section, "mirror", NULL);
    /* without a scheme, its password would not be recognised and hidden */
    if (mirror && strchr(mirror, '@') && !strstr(mirror, "://"))
        lehr_fail(s->plan->context, LEHR_ERROR_ARGUMENT, "data.mirror is no URL; start it with https:// or http://");
    lehr_take_published_preprocessing(s->plan, s->section, strcmp(name, "mnist") == 0 ? 1 : 3);
    get_image_keys(s);
    lehr_context *context = s->plan->context;
    return lehr_has_its_keys(s, example_path) &&
           (!downloads || lehr_check(context, lehr_download_dataset(context, name, s->path, mirror)));
}

static void mnist(lehr_run_plan *plan, lehr_setting *section) {
    lehr_data_source s = lehr_get_common_keys(plan, section, false);
    if (!get_known_set(&s, "mnist", "/usr/share/datasets/fashion-mnist"))
        return;
    const lehr_dataset *train = lehr_mnist_dataset(plan->context, s.path, true);
    use_transformed(&s, train, lehr_mnist_dataset(plan->context, s.path, false));
}

static void cifar(lehr_run_plan *plan, lehr_setting *section, const char *name, int classes) {
    lehr_data_source s = lehr_get_common_keys(plan, section, false);
    if (!get_known_set(&s, name, "~/datasets/cifar"))
        return;
    const lehr_dataset *train = lehr_cifar_dataset(plan->context, s.path, classes, true);
    use_transformed(&s, train, lehr_cifar_dataset(plan->context, s.path, classes, false));
}

static void cifar10(lehr_run_plan *plan, lehr_setting *section) { cifar(plan, section, "cifar10", 10); }

static void cifar100(lehr_run_plan *plan, lehr_setting *section) {
    cifar(plan, section, "cifar100", lehr_get_flag(section, "coarse", false) ? 20 : 100);
}

typedef lehr_dataset *folder_reader(lehr_context *context, const char *path, const lehr_dataset *like,
                                    const lehr_image_options *options);

/* A stored run is evaluated on the same subfolder as before, even if others have been added. */
static void find_sets(lehr_data_source *s, const lehr_dataset *like) {
    lehr_run_record *record = &s->plan->record;
    if (record->eval_folder && !s->eval_path)
        s->eval_path = lehr_format(&s->plan->context->arena, "%s/%s", s->path, record->eval_folder);
    lehr_image_sets sets;
    if (s->plan->reads_as_0_1)
        lehr_find_image_sets_0_1(s->plan->context, s->path, &sets);
    else
        lehr_find_image_sets(s->plan->context, s->path, like, &sets);
    if (!record->knows_data && sets.eval) {
        record->eval_folder = sets.eval + strlen(s->path) + strlen("/");
        s->eval_path = s->eval_path ? s->eval_path : sets.eval;
    }
    s->path = sets.train;
}

static void image_folder(lehr_run_plan *plan, lehr_setting *section) {
    lehr_data_source s = lehr_get_file_keys(plan, section, true);
    lehr_take_published_preprocessing(plan, section, 0);
    plan->images.channels = lehr_get_integer(section, "channels", 3, 1, 3);
    plan->images.whole_jpeg = lehr_get_flag(section, "whole_jpeg", false);
    get_image_keys(&s);
    if (!lehr_has_its_keys(&s, "~/pictures"))
        return;
    const lehr_dataset *like = lehr_recorded_dataset(plan);
    find_sets(&s, like);
    lehr_skip_training_data(&s);
    folder_reader *read = plan->reads_as_0_1 ? lehr_image_folder_0_1 : lehr_image_folder;
    lehr_dataset *train = read(plan->context, s.path, like, &plan->images);
    lehr_dataset *eval = s.eval_path ? read(plan->context, s.eval_path, train, &plan->images) : NULL;
    lehr_use_data(&s, train, eval, LEHR_HOLD_OUT_BY_HASH);
}

/* Arrays. */

typedef lehr_dataset *array_reader(lehr_context *context, const char *path, const lehr_array_options *options);

static void arrays(lehr_run_plan *plan, lehr_setting *section) {
    const lehr_data_source s = lehr_get_file_keys(plan, section, true);
    lehr_array_options train = {.token_inputs = plan->options.per_token, .real_targets = !lehr_has_class_targets(plan)};
    train.paired_targets = plan->options.loss == lehr_score_complex_l1;
    lehr_array_options eval = train;
    train.inputs = lehr_get_text(section, "inputs", "x");
    train.targets = lehr_get_text(section, "targets", "y");
    eval.inputs = lehr_get_text(section, "eval_inputs", s.eval_path ? train.inputs : NULL);
    eval.targets = lehr_get_text(section, "eval_targets", s.eval_path ? train.targets : NULL);
    get_image_keys(&s);
    if (!eval.inputs != !eval.targets)
        lehr_refuse_setting(section, "data has only one of eval_inputs and eval_targets; name both");
    if (!lehr_has_its_keys(&s, "data.npz"))
        return;
    array_reader *read = plan->reads_as_0_1 ? lehr_array_dataset_0_1 : lehr_array_dataset;
    const lehr_dataset *data = read(plan->context, s.path, &train);
    plan->record.has_complex_targets = data && lehr_has_complex_targets(data);
    if (data && data->input_dtype == LEHR_U8 && plan->pretrained) { /* float inputs are taken as already preprocessed */
        lehr_take_published_preprocessing(
            plan, section, plan->config.resnet.in_channels == 3 || plan->config.vit.num_channels == 3 ? 3 : 1);
        get_image_keys(&s);
    }
    use_transformed(&s, data, eval.inputs ? read(plan->context, s.eval_path ? s.eval_path : s.path, &eval) : NULL);
}

/* Random data, in the shapes and dtypes that the model and the loss take. */

static void synthetic(lehr_run_plan *plan, lehr_setting *section) {
    lehr_data_source s = lehr_get_common_keys(plan, section, false);
    const int64_t count = lehr_get_integer(section, "count", 1024, 1, INT32_MAX);
    s.eval_fraction = lehr_get_number(section, "eval_fraction", 0, 0, 0.9);
    const lehr_noise inputs = {lehr_get_sample_shape(section, "input_shape"),
                               plan->options.per_token ? plan->classes : 0, false};
    const lehr_noise targets = {lehr_get_sample_shape(section, "target_shape"),
                                lehr_has_class_targets(plan) ? plan->classes : 0,
                                plan->options.loss == lehr_score_bce_with_logits};
    lehr_no_other_keys(section);
    lehr_require_key(section, "input_shape", "[3, 32, 32]");
    if (lehr_has_class_targets(plan) && plan->classes == 0)
        lehr_refuse_setting(section, "the model has no classes to draw targets from; choose another loss");
    lehr_use_data(&s, lehr_synthetic_dataset(plan->context, count, inputs, targets), NULL, LEHR_HOLD_OUT_END_OF_NOISE);
}

static const lehr_kind datasets[] = {
    {"mnist", mnist},          {"cifar10", cifar10},        {"cifar100", cifar100},    {"images", image_folder},
    {"arrays", arrays},        {"csv", lehr_build_csv},     {"text", lehr_build_text}, {"jsonl", lehr_build_jsonl},
    {"chat", lehr_build_chat}, {"table", lehr_build_table}, {"synthetic", synthetic},
};

static void check_classes(const lehr_run_plan *plan, const lehr_dataset *data) {
    const bool is_classifier = plan->classes_key || (plan->classes > 0 && lehr_has_class_targets(plan));
    if (!data || !is_classifier || data->classes <= plan->classes)
        return;
    char remedy[64] = "give it more";
    if (plan->classes_key && *plan->classes_key)
        (void)snprintf(remedy, sizeof remedy, "set model.%s=%" PRId64, plan->classes_key, data->classes);
    lehr_fail(plan->context, LEHR_ERROR_SHAPE,
              "the labels of %s go up to %" PRId64 ", but the model has the classes 0 to %" PRId64
              "; %s, or check the labels",
              data->name, data->classes - 1, plan->classes - 1, remedy);
}

void lehr_build_data_before_model(lehr_run_plan *plan, lehr_setting *section) {
    const char *name = lehr_kind_name(section);
    if (name && strchr(name, '/'))
        lehr_refuse_setting(section, "data is \"%.200s\"; did you mean data.path?", name);
    if (lehr_is_of_kind(section, "table"))
        lehr_build_kind(plan, section, LEHR_CHOICES(datasets));
    if (!lehr_is_of_kind(section, "images"))
        return;
    if (!plan->skips_data)
        lehr_build_kind(plan, section, LEHR_CHOICES(datasets));
    plan->folder_classes = plan->options.train_data ? plan->options.train_data->classes : plan->class_names.count;
}

void lehr_build_data(lehr_run_plan *plan, lehr_setting *section) {
    if (!plan->options.train_data)
        lehr_build_kind(plan, section, LEHR_CHOICES(datasets));
    check_classes(plan, plan->options.train_data);
    check_classes(plan, plan->options.eval_data);
    lehr_say_csv_columns(plan, section);
    const lehr_dataset *data = plan->options.train_data;
    for (int64_t i = 0; data && data->class_names && i < data->classes; i++)
        LEHR_PUSH(&plan->context->arena, plan->class_names, data->class_names[i]);
    lehr_match_published_classes(plan);
}
