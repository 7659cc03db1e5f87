/* The data that a recipe can name. */
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include <lehr/fetch.h>

#include "data/image/layout.h"
#include "data/image/picture.h"
#include "data/release_0_1.h"
#include "data/support.h"
#include "data/tokenizer/tokenizer.h"
#include "pretrained/images.h"
#include "recipe/held_out.h"
#include "recipe/meaning.h"
#include "recipe/published.h"
#include "runtime/context.h"
#include "train/messages.h"

enum { MAX_WORKERS = 256, OWN_WORKERS = -1, MAX_LISTED_COLUMNS = 6 };

/* The keys that all kinds have, and those of the kinds that come without an evaluation set. */
typedef struct {
    lehr_run_plan *plan;
    lehr_setting *section;
    int workers;
    const char *path, *eval_path;
    double eval_fraction;
} source;

/* Data that is often sorted by class is shuffled by default. */
static source get_common_keys(lehr_run_plan *plan, lehr_setting *section, bool shuffle) {
    plan->options.shuffle = lehr_get_flag(section, "shuffle", shuffle);
    return (source){plan, section, .workers = (int)lehr_get_integer(section, "workers", OWN_WORKERS, 0, MAX_WORKERS)};
}

static source get_file_keys(lehr_run_plan *plan, lehr_setting *section, bool shuffle) {
    source s = get_common_keys(plan, section, shuffle);
    s.path = lehr_get_path(section, "path", NULL);
    s.eval_path = lehr_get_path(section, "eval_path", NULL);
    s.eval_fraction = lehr_get_number(section, "eval_fraction", 0.1, 0, 0.9);
    return s;
}

static bool has_its_keys(const source *s, const char *example_path) {
    lehr_no_other_keys(s->section);
    lehr_require_key(s->section, "path", example_path);
    return !lehr_failed(s->plan->context);
}

/* To evaluate on a set of its own, a stored run needs no training data. */
static void spare_training_data(source *s) {
    if (s->plan->request.purpose == LEHR_TO_EVALUATE && s->plan->record.knows_data && s->eval_path)
        s->path = s->eval_path;
}

/* A GPU's batches are uploaded ahead. */
static void set_workers(const source *s, lehr_dataset *data) {
    if (data && s->workers != OWN_WORKERS)
        data->workers = s->workers;
    else if (data && data->workers == 0 && s->plan->context->device->ops->memory)
        data->workers = 1;
}

/* A reader's refusal may be of a class or a column that the run does not have. */
static void offer_new_run(const lehr_run_plan *plan) {
    const lehr_error refusal = plan->context->error;
    if (plan->request.purpose != LEHR_TO_TRAIN || !lehr_recorded_dataset(plan))
        return;
    (void)lehr_take_status(plan->context);
    lehr_fail(plan->context, refusal.status, "%s; for other data, %s", refusal.message, lehr_way_to_start_anew(plan));
}

static void use(const source *s, lehr_dataset *train, lehr_dataset *eval, lehr_hold_out how) {
    if (!train || lehr_failed(s->plan->context)) {
        offer_new_run(s->plan);
        return;
    }
    lehr_divide_data(s->plan, &train, &eval, s->eval_fraction, how);
    set_workers(s, train);
    set_workers(s, eval);
    s->plan->options.train_data = train;
    s->plan->options.eval_data = eval;
}

static bool has_class_targets(const lehr_run_plan *plan) { return plan->options.loss == lehr_score_cross_entropy; }

static lehr_ints get_shape(lehr_setting *section, const char *key) {
    const lehr_ints shape = lehr_get_integers(section, key, 1, INT32_MAX);
    if (shape.count >= LEHR_MAX_RANK)
        lehr_refuse_setting(lehr_find_setting(section, key), "data.%s has %d axes; use at most %d", key, shape.count,
                            LEHR_MAX_RANK - 1);
    return shape;
}

/* Images. */

static lehr_normalization get_normalization(lehr_setting *section) {
    const lehr_number_list mean = lehr_get_number_list(section, "mean", -FLT_MAX, FLT_MAX);
    const lehr_number_list std = lehr_get_number_list(section, "std", 1e-30, INFINITY);
    if (mean.count != std.count)
        lehr_refuse_setting(lehr_find_setting(section, std.count ? "std" : "mean"),
                            "data.mean and data.std have %d and %d numbers; give both one for each channel, or one",
                            mean.count, std.count);
    return (lehr_normalization){mean.count, mean.at, std.at};
}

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

static void get_image_keys(const source *s) {
    lehr_image_options *options = &s->plan->images;
    get_sides(s->section, "resize", options->resize);
    get_sides(s->section, "crop", options->crop);
    options->padding = lehr_get_integer(s->section, "padding", 0, 0, LEHR_MAX_OUTPUT_SIDE);
    options->min_area = lehr_get_number(s->section, "min_area", 0, 0, 1);
    options->flip = lehr_get_flag(s->section, "flip", false);
    options->normalization = get_normalization(s->section);
    const char *const *filter = lehr_get_choice(s->section, "interpolation", LEHR_CHOICES(lehr_interpolation_names));
    options->interpolation = (lehr_interpolation)(filter - lehr_interpolation_names);
    options->floors_center =
        lehr_get_choice(s->section, "center_crop", LEHR_CHOICES(lehr_center_crop_names)) != lehr_center_crop_names;
}

/* So that an image file, which may have any size, can be read as the data's images are. */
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

static void use_transformed(const source *s, const lehr_dataset *train, const lehr_dataset *eval) {
    lehr_run_plan *plan = s->plan;
    if (!train || lehr_failed(plan->context))
        return;
    lehr_dataset *transformed = lehr_transform_images(plan->context, train, &plan->images);
    use(s, transformed, eval ? lehr_transform_images(plan->context, eval, &plan->images) : NULL, LEHR_HOLD_OUT_BY_HASH);
    note_image_size(plan, train);
}

/* Reads the remaining keys of a dataset that lehr knows by name, and fetches it if they say so. */
static bool get_known_set(source *s, const char *name, const char *example_path) {
    s->path = lehr_get_path(s->section, "path", NULL);
    const bool downloads = lehr_get_flag(s->section, "download", false);
    const char *mirror = lehr_get_text(s->section, "mirror", NULL);
    if (mirror && strchr(mirror, '@') && !strstr(mirror, "://")) /* its password would not be known for one */
        lehr_fail(s->plan->context, LEHR_ERROR_ARGUMENT, "data.mirror is no URL; start it with https:// or http://");
    lehr_take_published_preprocessing(s->plan, s->section, strcmp(name, "mnist") == 0 ? 1 : 3);
    get_image_keys(s);
    lehr_context *context = s->plan->context;
    return has_its_keys(s, example_path) &&
           (!downloads || lehr_check(context, lehr_download_dataset(context, name, s->path, mirror)));
}

static void mnist(lehr_run_plan *plan, lehr_setting *section) {
    source s = get_common_keys(plan, section, false);
    if (!get_known_set(&s, "mnist", "/usr/share/datasets/fashion-mnist"))
        return;
    const lehr_dataset *train = lehr_mnist_dataset(plan->context, s.path, true);
    use_transformed(&s, train, lehr_mnist_dataset(plan->context, s.path, false));
}

static void cifar(lehr_run_plan *plan, lehr_setting *section, const char *name, int classes) {
    source s = get_common_keys(plan, section, false);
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

/* A stored run is evaluated on the subfolder that it was, whichever others there are now. */
static void find_sets(source *s, const lehr_dataset *like) {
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
    source s = get_file_keys(plan, section, true);
    lehr_take_published_preprocessing(plan, section, 0);
    plan->images.channels = lehr_get_integer(section, "channels", 3, 1, 3);
    plan->images.whole_jpeg = lehr_get_flag(section, "whole_jpeg", false);
    get_image_keys(&s);
    if (!has_its_keys(&s, "~/pictures"))
        return;
    const lehr_dataset *like = lehr_recorded_dataset(plan);
    find_sets(&s, like);
    spare_training_data(&s);
    folder_reader *read = plan->reads_as_0_1 ? lehr_image_folder_0_1 : lehr_image_folder;
    lehr_dataset *train = read(plan->context, s.path, like, &plan->images);
    lehr_dataset *eval = s.eval_path ? read(plan->context, s.eval_path, train, &plan->images) : NULL;
    use(&s, train, eval, LEHR_HOLD_OUT_BY_HASH);
}

/* Arrays and tables. */

typedef lehr_dataset *array_reader(lehr_context *context, const char *path, const lehr_array_options *options);
typedef lehr_dataset *table_reader(lehr_context *context, const char *path, const lehr_dataset *like,
                                   const lehr_csv_options *options);

static void arrays(lehr_run_plan *plan, lehr_setting *section) {
    const source s = get_file_keys(plan, section, true);
    lehr_array_options train = {.token_inputs = plan->options.per_token, .real_targets = !has_class_targets(plan)};
    lehr_array_options eval = train;
    train.inputs = lehr_get_text(section, "inputs", "x");
    train.targets = lehr_get_text(section, "targets", "y");
    eval.inputs = lehr_get_text(section, "eval_inputs", s.eval_path ? train.inputs : NULL);
    eval.targets = lehr_get_text(section, "eval_targets", s.eval_path ? train.targets : NULL);
    get_image_keys(&s);
    if (!eval.inputs != !eval.targets)
        lehr_refuse_setting(section, "data has only one of eval_inputs and eval_targets; name both");
    if (!has_its_keys(&s, "data.npz"))
        return;
    array_reader *read = plan->reads_as_0_1 ? lehr_array_dataset_0_1 : lehr_array_dataset;
    const lehr_dataset *data = read(plan->context, s.path, &train);
    if (data && data->input_dtype == LEHR_U8 && plan->pretrained) { /* floats have been prepared by their owner */
        lehr_take_published_preprocessing(plan, section, plan->config.resnet.in_channels == 3 ? 3 : 1);
        get_image_keys(&s);
    }
    use_transformed(&s, data, eval.inputs ? read(plan->context, s.eval_path ? s.eval_path : s.path, &eval) : NULL);
}

/* Ended by NULL; NULL if there are none. */
static const char *const *get_names(lehr_setting *section, const char *key) {
    lehr_texts names = lehr_get_texts(section, key);
    return names.count > 0 && LEHR_PUSH(&section->context->arena, names, NULL) ? names.at : NULL;
}

/* Where the recipe leaves them open, the user must see which were taken. */
static void say_columns(lehr_context *context, const lehr_dataset *table) {
    lehr_text lists[] = {{.arena = &context->arena}, {.arena = &context->arena}};
    for (int list = 0; list < 2; list++) {
        const char *const *names = list == 0 ? table->target_names : table->input_names;
        int count = 0;
        for (; names[count]; count++)
            if (count < MAX_LISTED_COLUMNS)
                lehr_append(&lists[list], "%s%.40s", count ? ", " : "", names[count]);
        if (count > MAX_LISTED_COLUMNS)
            lehr_append(&lists[list], " and %d more", count - MAX_LISTED_COLUMNS);
    }
    lehr_say(context, "the model predicts %s from %s; data.targets and data.inputs choose other columns",
             lehr_string(&lists[0]), lehr_string(&lists[1]));
}

static void csv(lehr_run_plan *plan, lehr_setting *section) {
    source s = get_file_keys(plan, section, true);
    lehr_csv_options options = {.real_targets = !has_class_targets(plan)};
    options.inputs = get_names(section, "inputs");
    options.targets = get_names(section, "targets");
    options.classes = get_names(section, "classes");
    options.input_shape = get_shape(section, "input_shape");
    options.no_header = !lehr_get_flag(section, "header", true);
    const lehr_normalization normalization = get_normalization(section);
    if (!has_its_keys(&s, "table.csv"))
        return;
    lehr_context *context = plan->context;
    spare_training_data(&s);
    table_reader *read = plan->reads_as_0_1 ? lehr_csv_dataset_0_1 : lehr_csv_dataset;
    lehr_dataset *train =
        lehr_normalize(context, read(context, s.path, lehr_recorded_dataset(plan), &options), normalization);
    if (train)
        lehr_fit_origin(plan, section, train);
    const lehr_dataset *eval = s.eval_path ? read(context, s.eval_path, train, &options) : NULL;
    use(&s, train, eval ? lehr_normalize(context, eval, normalization) : NULL, LEHR_HOLD_OUT_BY_HASH);
}

/* Text. */

typedef lehr_dataset *text_reader(lehr_context *context, const char *path, const lehr_text_options *options);

void lehr_choose_tokenizer(lehr_run_plan *plan, const char *path) {
    lehr_context *context = plan->context;
    if (plan->record.resolved)
        path = lehr_record_path(&context->arena, &plan->record, LEHR_TOKENIZER_FILE);
    else if (!path)
        path = lehr_published_tokenizer(plan);
    else if (strcmp(path, "bytes") == 0 && !lehr_is_file(path) && !lehr_is_folder(path))
        path = NULL;
    plan->tokenizer_path = path;
    plan->tokenizer = !path                ? lehr_byte_tokenizer(context)
                      : plan->reads_as_0_1 ? lehr_read_tokenizer_0_1(context, path)
                                           : lehr_read_tokenizer(context, path);
}

static void use_text(source *s, lehr_text_options options, text_reader *read) {
    lehr_run_plan *plan = s->plan;
    options.pack = lehr_get_flag(s->section, "pack", false);
    const char *tokenizer = lehr_get_path(s->section, "tokenizer", NULL);
    if (plan->positions > 0 && options.max_length > plan->positions)
        lehr_refuse_setting(s->section,
                            "data.max_length is %" PRId64 ", but model.n_positions is %" PRId64
                            "; lower the first or raise the second",
                            options.max_length, plan->positions);
    if (!has_its_keys(s, options.field ? "documents.jsonl" : "/usr/share/common-licenses/GPL-3"))
        return;
    lehr_choose_tokenizer(plan, tokenizer);
    spare_training_data(s);
    options.tokenizer = plan->tokenizer;
    lehr_dataset *train = read(plan->context, s->path, &options);
    use(s, train, s->eval_path ? read(plan->context, s->eval_path, &options) : NULL,
        options.field && !options.pack ? LEHR_HOLD_OUT_END : LEHR_HOLD_OUT_END_OF_STREAM);
}

static int64_t get_max_length(lehr_setting *section) {
    return lehr_get_integer(section, "max_length", 256, 1, INT32_MAX);
}

/* Its end is held out, as the neighbours of a passage give too much of it away. */
static void text(lehr_run_plan *plan, lehr_setting *section) {
    source s = get_file_keys(plan, section, false);
    lehr_text_options options = {.max_length = get_max_length(section)};
    options.min_length = lehr_get_integer(section, "min_length", (options.max_length + 1) / 2, 1, options.max_length);
    use_text(&s, options, plan->reads_as_0_1 ? lehr_text_dataset_0_1 : lehr_text_dataset);
}

static void jsonl(lehr_run_plan *plan, lehr_setting *section) {
    source s = get_file_keys(plan, section, true);
    lehr_text_options options = {.max_length = get_max_length(section)};
    options.field = lehr_get_text(section, "field", "text");
    use_text(&s, options, lehr_jsonl_dataset);
}

/* Noise, of the kinds that the model and the loss take. */

static void synthetic(lehr_run_plan *plan, lehr_setting *section) {
    source s = get_common_keys(plan, section, false);
    const int64_t count = lehr_get_integer(section, "count", 1024, 1, INT32_MAX);
    s.eval_fraction = lehr_get_number(section, "eval_fraction", 0, 0, 0.9);
    const lehr_noise inputs = {get_shape(section, "input_shape"), plan->options.per_token ? plan->classes : 0, false};
    const lehr_noise targets = {get_shape(section, "target_shape"), has_class_targets(plan) ? plan->classes : 0,
                                plan->options.loss == lehr_score_bce_with_logits};
    lehr_no_other_keys(section);
    lehr_require_key(section, "input_shape", "[3, 32, 32]");
    if (has_class_targets(plan) && plan->classes == 0)
        lehr_refuse_setting(section, "the model has no classes to draw targets from; choose another loss");
    use(&s, lehr_synthetic_dataset(plan->context, count, inputs, targets), NULL, LEHR_HOLD_OUT_END_OF_NOISE);
}

static const lehr_kind datasets[] = {
    {"mnist", mnist}, {"cifar10", cifar10}, {"cifar100", cifar100}, {"images", image_folder}, {"arrays", arrays},
    {"csv", csv},     {"text", text},       {"jsonl", jsonl},       {"synthetic", synthetic},
};

static void check_classes(const lehr_run_plan *plan, const lehr_dataset *data) {
    const bool is_classifier = plan->classes_key || (plan->classes > 0 && has_class_targets(plan));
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
    if (!name || strcasecmp(name, "images") != 0)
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
    const lehr_dataset *data = plan->options.train_data;
    if (data && data->target_names && !plan->record.name && !lehr_failed(plan->context) &&
        (!lehr_find_setting(section, "targets") || !lehr_find_setting(section, "inputs")))
        say_columns(plan->context, data);
    for (int64_t i = 0; data && data->class_names && i < data->classes; i++)
        LEHR_PUSH(&plan->context->arena, plan->class_names, data->class_names[i]);
    lehr_match_published_classes(plan);
}
