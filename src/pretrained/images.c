#include "pretrained/images.h"

#include <math.h>
#include <string.h>

#include "base/printable.h"
#include "data/image/picture.h"
#include "pretrained/config.h"
#include "runtime/context.h"

const char *const lehr_interpolation_names[] = {
    [LEHR_BILINEAR] = "bilinear", [LEHR_BICUBIC] = "bicubic", [LEHR_LANCZOS] = "lanczos"};
const char *const lehr_center_crop_names[] = {"torchvision", "transformers"};

#define SET_SIZE "lehr cannot scale images so; set data.resize and data.crop yourself"
#define SET_INTERPOLATION "lehr has bilinear, bicubic and lanczos; choose one with data.interpolation"
#define USUAL_CROP_SHARE 0.875

enum { USUAL_SIDE = 224 };

static const lehr_normalization imagenet = {3, (const double[]){0.485, 0.456, 0.406},
                                            (const double[]){0.229, 0.224, 0.225}};
static const lehr_normalization none = {0, (const double[]){0, 0, 0}, (const double[]){1, 1, 1}};
static const lehr_normalization halves = {3, (const double[]){0.5, 0.5, 0.5}, (const double[]){0.5, 0.5, 0.5}};
static const lehr_normalization clip = {3, (const double[]){0.48145466, 0.4578275, 0.40821073},
                                        (const double[]){0.26862954, 0.26130258, 0.27577711}};

/* Values. */

/* One number stands for all channels. */
static double *numbers_of(lehr_config_section *s, const char *key, int count, const double *fallback, double scale) {
    const json_t *value = lehr_config_value(s, key);
    double *numbers = LEHR_NEW(&s->context->arena, double, count);
    for (int i = 0; numbers && i < count; i++) {
        const json_t *number =
            json_is_array(value) ? json_array_get(value, json_array_size(value) == 1 ? 0 : (size_t)i) : value;
        if (value && !json_is_number(number))
            lehr_config_refuse(s, key, "make it a number for each channel, or one for all");
        numbers[i] = (value ? json_number_value(number) : fallback[i % 3]) / scale;
    }
    return numbers;
}

/* `scale` is the value of a white pixel when the model's own code normalises it. */
static lehr_normalization normalization_of(lehr_config_section *s, const char *mean, const char *std,
                                           lehr_normalization fallback, double scale) {
    const size_t means = json_array_size(lehr_config_value(s, mean)), stds = json_array_size(lehr_config_value(s, std));
    const int count = means + stds > 0 ? (int)(means > stds ? means : stds) : fallback.count;
    return (lehr_normalization){count, numbers_of(s, mean, count, fallback.mean, scale),
                                numbers_of(s, std, count, fallback.std, scale)};
}

static int64_t side_of(lehr_config_section *s, const char *key, const json_t *number) {
    const json_int_t side = json_integer_value(number);
    if (side >= 1 && side <= LEHR_MAX_OUTPUT_SIDE)
        return side;
    lehr_config_refuse(s, key, SET_SIZE);
    return 1;
}

static double crop_share_of(lehr_config_section *s) {
    return lehr_config_number(s, "crop_pct", USUAL_CROP_SHARE, 1.0 / LEHR_MAX_OUTPUT_SIDE, INFINITY);
}

static lehr_interpolation interpolation_of(lehr_config_section *s, lehr_interpolation fallback) {
    for (int i = 0; i < LEHR_LENGTH(lehr_interpolation_names); i++)
        if (lehr_config_is(s, "interpolation", lehr_interpolation_names[i]))
            return (lehr_interpolation)i;
    if (lehr_config_value(s, "interpolation"))
        lehr_config_refuse(s, "interpolation", SET_INTERPOLATION);
    return fallback;
}

static json_t *list_of(const double *numbers, int count) {
    json_t *list = json_array();
    for (int i = 0; list && i < count; i++)
        if (json_array_append_new(list, json_real(numbers[i])) != 0) {
            json_decref(list);
            return NULL;
        }
    return list;
}

/* timm's pretrained_cfg, as its create_transform applies it. */

static void read_timm_size(lehr_config_section *s, lehr_image_options *o) {
    const json_t *size = lehr_config_value(s, "input_size");
    const bool squashes = lehr_config_is(s, "crop_mode", "squash");
    for (size_t i = 0; i < 2; i++) {
        o->crop[i] = size ? side_of(s, "input_size", json_array_get(size, i + 1)) : USUAL_SIDE;
        o->resize[i] = i == 0 || squashes ? (int64_t)((double)o->crop[i] / crop_share_of(s)) : 0;
    }
    if (!squashes && lehr_config_value(s, "crop_mode") && !lehr_config_is(s, "crop_mode", "center"))
        lehr_config_refuse(s, "crop_mode", SET_SIZE);
    if (!squashes && o->crop[0] != o->crop[1])
        lehr_config_refuse(s, "input_size", SET_SIZE);
}

static void read_timm(lehr_config_section *s, lehr_image_parts wanted, lehr_image_options *o) {
    if (wanted.size)
        read_timm_size(s, o);
    if (wanted.interpolation)
        o->interpolation = interpolation_of(s, LEHR_BICUBIC);
    if (wanted.normalization)
        o->normalization = normalization_of(s, "mean", "std", imagenet, 1);
}

/* timm scales to floor(crop / crop_pct), which must not come to a hair less than `resize`. */
static bool add_timm_size(json_t *stated, const lehr_image_options *o, int64_t channels) {
    const int64_t *crop = o->crop[0] ? o->crop : o->resize;
    const double share = crop[0] == o->resize[0] ? 1 : (double)crop[0] / ((double)o->resize[0] + 1e-3);
    return json_object_update_new(stated,
                                  json_pack("{s:[I,I,I], s:f, s:s}", "input_size", (json_int_t)channels,
                                            (json_int_t)crop[0], (json_int_t)(crop[1] ? crop[1] : crop[0]), "crop_pct",
                                            share, "crop_mode", o->resize[1] ? "squash" : "center")) == 0;
}

json_t *lehr_timm_preprocessing(const lehr_image_options *o, int64_t channels) {
    if (o->channels == 0)
        return json_object();
    const lehr_normalization n =
        o->normalization.count ? o->normalization : (lehr_normalization){1, none.mean, none.std};
    json_t *stated = json_pack("{s:s, s:o, s:o}", "interpolation", lehr_interpolation_names[o->interpolation], "mean",
                               list_of(n.mean, n.count), "std", list_of(n.std, n.count));
    if (!o->resize[0] || add_timm_size(stated, o, channels))
        return stated;
    json_decref(stated);
    return NULL;
}

/* Transformers' preprocessor_config.json. Each class of processor has its own defaults. */

typedef struct {
    const char *name;
    int64_t size;
    bool is_square, crops, has_crop_share;
    lehr_interpolation interpolation;
    const lehr_normalization *normalization;
} processor;

static const processor processors[] = {
    {"ConvNext", 384, false, false, true, LEHR_BICUBIC, &halves}, /* that of a ResNet */
    {"ViT", USUAL_SIDE, true, false, false, LEHR_BILINEAR, &halves},
    {"Bit", USUAL_SIDE, false, true, false, LEHR_BICUBIC, &clip},
    {"CLIP", USUAL_SIDE, false, true, false, LEHR_BICUBIC, &clip},
};

/* A file that names no class is of the model's own. */
static const processor *processor_of(lehr_config_section *s, bool is_of_vit) {
    const char *older = "feature_extractor_type", *newer = "image_processor_type";
    const char *key = lehr_config_value(s, newer) ? newer : older, *name = json_string_value(lehr_config_value(s, key));
    for (const processor *p = processors; name && p < processors + LEHR_LENGTH(processors); p++) {
        const char *rest = strncmp(name, p->name, strlen(p->name)) == 0 ? name + strlen(p->name) : "";
        if (strstr(rest, "ImageProcessor") == rest || strcmp(rest, "FeatureExtractor") == 0)
            return p;
    }
    if (name)
        lehr_config_refuse(
            s, key,
            "lehr does not implement that, so set data.resize, data.interpolation, data.mean and data.std yourself");
    return &processors[is_of_vit];
}

/* {side, 0} for the shorter side. */
static void read_sides(lehr_config_section *s, const char *key, int64_t fallback, bool is_square, int64_t sides[2]) {
    const json_t *value = lehr_config_value(s, key), *shorter = json_object_get(value, "shortest_edge");
    if (!value || json_is_number(value)) {
        sides[0] = value ? side_of(s, key, value) : fallback;
        sides[1] = is_square ? sides[0] : 0;
    } else if (shorter && json_object_size(value) == 1) {
        sides[0] = side_of(s, key, shorter);
    } else {
        sides[0] = side_of(s, key, json_is_array(value) ? json_array_get(value, 0) : json_object_get(value, "height"));
        sides[1] = side_of(s, key, json_is_array(value) ? json_array_get(value, 1) : json_object_get(value, "width"));
    }
}

/* ConvNext's processor crops a share of a small image, and squashes a large one. */
static void read_processor_size(lehr_config_section *s, const processor *p, lehr_image_options *o) {
    enum { SQUASHED_FROM = 384 };
    const bool resizes = lehr_config_flag(s, "do_resize", true);
    if (resizes)
        read_sides(s, "size", p->size, lehr_config_flag(s, "default_to_square", p->is_square), o->resize);
    if (resizes && p->has_crop_share && !o->resize[1]) {
        o->crop[0] = o->crop[1] = o->resize[0];
        o->resize[1] = o->crop[0] < SQUASHED_FROM ? 0 : o->crop[0];
        o->resize[0] = o->crop[0] < SQUASHED_FROM ? (int64_t)((double)o->crop[0] / crop_share_of(s)) : o->crop[0];
    }
    if (lehr_config_flag(s, "do_center_crop", p->crops))
        read_sides(s, "crop_size", USUAL_SIDE, true, o->crop);
    if (o->resize[0] && !o->resize[1] && !o->crop[0]) /* the images of a batch would differ in shape */
        lehr_config_refuse(s, "size", SET_SIZE);
    o->floors_center = true;
    lehr_config_no_other_keys(s,
                              "_* *_type processor_class size crop_size crop_pct default_to_square resample do_rescale "
                              "rescale_factor do_normalize image_mean image_std do_convert_rgb do_pad=false "
                              "*data_format device return_tensors disable_grouping");
}

static const int pillow_filters[] = {[LEHR_BILINEAR] = 2, [LEHR_BICUBIC] = 3, [LEHR_LANCZOS] = 1};

static lehr_interpolation resample_of(lehr_config_section *s, lehr_interpolation fallback) {
    const json_t *value = lehr_config_value(s, "resample");
    for (int i = 0; i < LEHR_LENGTH(pillow_filters); i++)
        if (json_integer_value(value) == pillow_filters[i])
            return (lehr_interpolation)i;
    if (value)
        lehr_config_refuse(s, "resample", SET_INTERPOLATION);
    return fallback;
}

static void read_processor(lehr_config_section *s, const processor *p, lehr_image_parts wanted, lehr_image_options *o) {
    if (wanted.size)
        read_processor_size(s, p, o);
    if (wanted.interpolation)
        o->interpolation = resample_of(s, p->interpolation);
    if (!wanted.normalization)
        return;
    const double factor = lehr_config_number(s, "rescale_factor", 1.0 / UINT8_MAX, LEHR_LEAST_POSITIVE, INFINITY);
    const double white = UINT8_MAX * (lehr_config_flag(s, "do_rescale", true) ? factor : 1);
    if (lehr_config_flag(s, "do_normalize", true))
        o->normalization = normalization_of(s, "image_mean", "image_std", *p->normalization, white);
    else if (white != 1)
        o->normalization =
            (lehr_normalization){1, LEHR_NEW(&s->context->arena, double, 1),
                                 lehr_arena_copy(&s->context->arena, &(double){1 / white}, sizeof(double))};
}

static json_t *sides_of(int64_t height, int64_t width) {
    return width ? json_pack("{s:I, s:I}", "height", (json_int_t)height, "width", (json_int_t)width)
                 : json_pack("{s:I}", "shortest_edge", (json_int_t)height);
}

/* A mean and a std for all channels are single numbers. */
static json_t *statistic_of(const double *numbers, int count) {
    return count == 1 ? json_real(*numbers) : list_of(numbers, count);
}

/* ViT's own processor does not crop. */
json_t *lehr_transformers_preprocessing(const lehr_image_options *o) {
    const int64_t *size = o->resize[0] ? o->resize : o->crop, *crop = o->crop[0] ? o->crop : o->resize;
    const bool crops = o->crop[0] || !o->resize[1];
    const lehr_normalization n = o->normalization.count ? o->normalization : halves;
    return json_pack("{s:s, s:b, s:o, s:i, s:b, s:o, s:b, s:o, s:o}", "image_processor_type",
                     crops ? "BitImageProcessor" : "ViTImageProcessor", "do_resize", o->resize[0] > 0, "size",
                     sides_of(size[0], size[1]), "resample", pillow_filters[o->interpolation], "do_center_crop", crops,
                     "crop_size", sides_of(crop[0], crop[1] ? crop[1] : crop[0]), "do_normalize",
                     o->normalization.count > 0, "image_mean", statistic_of(n.mean, n.count), "image_std",
                     statistic_of(n.std, n.count));
}

/* A run's preprocessing.json. */

const char *lehr_run_images_text(lehr_context *context, const lehr_image_options *o, const lehr_names *classes) {
    json_t *names = json_array();
    LEHR_EACH (name, *classes)
        if (json_array_append_new(names, json_string(lehr_printable(&context->arena, *name))) != 0)
            lehr_error_no_memory(&context->error, strlen(*name));
    const lehr_normalization n = o->normalization;
    return lehr_json_text(
        context, json_pack("{s:I, s:[I,I], s:[I,I], s:s, s:s, s:b, s:o, s:o, s:o}", "channels", (json_int_t)o->channels,
                           "resize", (json_int_t)o->resize[0], (json_int_t)o->resize[1], "crop", (json_int_t)o->crop[0],
                           (json_int_t)o->crop[1], "interpolation", lehr_interpolation_names[o->interpolation],
                           "center_crop", lehr_center_crop_names[o->floors_center], "whole_jpeg", o->whole_jpeg, "mean",
                           list_of(n.mean, n.count), "std", list_of(n.std, n.count), "classes", names));
}

static bool is_list_of(const json_t *list, bool of_texts) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (of_texts ? !json_is_string(json_array_get(list, i)) : !json_is_number(json_array_get(list, i)))
            return false;
    return json_is_array(list);
}

/* The files of lehr 0.1.0 have no interpolation, center_crop or whole_jpeg. */
bool lehr_read_run_images(lehr_context *context, const char *path, lehr_image_options *o, lehr_names *classes) {
    lehr_config_section s = lehr_open_config(context, NULL, path);
    json_t *mean, *std, *names;
    json_int_t channels, resize[2], crop[2];
    if (json_unpack(s.object, "{s:I, s:[I,I!], s:[I,I!], s:o, s:o, s:o}", "channels", &channels, "resize", &resize[0],
                    &resize[1], "crop", &crop[0], &crop[1], "mean", &mean, "std", &std, "classes", &names) != 0 ||
        !is_list_of(mean, false) || !is_list_of(std, false) || json_array_size(mean) != json_array_size(std) ||
        !is_list_of(names, true)) {
        json_decref(s.object);
        return lehr_fail(context, LEHR_ERROR_FILE,
                         "%s lacks a proper channels, resize, crop, mean, std or classes; give the run's recipe "
                         "instead of its folder",
                         path);
    }
    *o = (lehr_image_options){channels,
                              {resize[0], resize[1]},
                              {crop[0], crop[1]},
                              .normalization = normalization_of(&s, "mean", "std", none, 1),
                              .interpolation = interpolation_of(&s, LEHR_BILINEAR),
                              .floors_center = lehr_config_is(&s, "center_crop", lehr_center_crop_names[true]),
                              .whole_jpeg = lehr_config_flag(&s, "whole_jpeg", false)};
    for (size_t i = 0; i < json_array_size(names); i++)
        LEHR_PUSH(&context->arena, *classes,
                  lehr_arena_string(&context->arena, json_string_value(json_array_get(names, i))));
    json_decref(s.object);
    return !lehr_failed(context);
}

/* Whichever a model has. */

static void read_beside_config(lehr_config_section *config, lehr_image_parts wanted, lehr_image_options *o) {
    lehr_context *context = config->context;
    const char *path = lehr_pretrained_file(context, config->pretrained, LEHR_PROCESSOR_FILE);
    if (!path && lehr_hub_may_have(context, config->pretrained, LEHR_PROCESSOR_FILE))
        lehr_fail(context, LEHR_ERROR_FILE,
                  "%s lacks " LEHR_PROCESSOR_FILE ", and the Hub cannot be asked for it; try again with the Hub in "
                  "reach, or set data.resize, data.interpolation, data.mean and data.std yourself",
                  config->pretrained->folder);
    if (!path)
        return;
    lehr_config_section s = lehr_open_config(context, config->pretrained, path);
    o->channels = lehr_config_size(config, "num_channels", 3);
    const bool is_of_vit = lehr_config_is(config, "model_type", "vit");
    o->floors_center = is_of_vit; /* at any size, since its run writes such a file too */
    read_processor(&s, processor_of(&s, is_of_vit), wanted, o);
    json_decref(s.object);
}

lehr_image_options lehr_read_image_parts(lehr_context *context, const lehr_pretrained *pretrained,
                                         lehr_image_parts wanted) {
    lehr_image_options o = {0};
    if (!pretrained || !(wanted.size || wanted.interpolation || wanted.normalization))
        return o;
    const char *of_run = lehr_pretrained_file(context, pretrained, LEHR_PREPROCESSING_FILE);
    if (of_run) {
        lehr_read_run_images(context, of_run, &o, &(lehr_names){0});
        o.floors_center &= wanted.size;
    } else if (pretrained->config) {
        lehr_config_section config = lehr_open_config(context, pretrained, pretrained->config);
        lehr_config_section stated = lehr_config_within(&config, "pretrained_cfg");
        lehr_config_section arguments = lehr_config_within(&config, "model_args");
        if (!stated.object && lehr_config_value(&config, "input_size")) /* an old file */
            stated.object = config.object;
        if (json_object_size(stated.object) > 0) {
            const json_int_t channels = json_integer_value(json_array_get(lehr_config_value(&stated, "input_size"), 0));
            o.channels = lehr_config_size(&arguments, "in_chans", channels == 1 ? 1 : 3);
            read_timm(&stated, wanted, &o);
        } else if (!lehr_config_value(&config, "architecture")) {
            read_beside_config(&config, wanted, &o);
        }
        o.whole_jpeg = o.channels > 0;
        json_decref(config.object);
    }
    return lehr_failed(context) ? (lehr_image_options){0} : o;
}

lehr_image_options lehr_read_image_options(lehr_context *context, const lehr_pretrained *pretrained) {
    return lehr_read_image_parts(context, pretrained, (lehr_image_parts){true, true, true});
}
