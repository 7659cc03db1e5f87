#include "recipe/preprocessing.h"

#include "base/printable.h"
#include "pretrained/pretrained.h"
#include "runtime/context.h"

static json_t *list_of(const double *numbers, int count) {
    json_t *list = json_array();
    for (int i = 0; i < count; i++)
        (void)json_array_append_new(list, json_real(numbers[i]));
    return list;
}

const char *lehr_preprocessing_text(const lehr_run_plan *plan) {
    const lehr_image_options *o = &plan->images;
    if (o->channels == 0)
        return NULL;
    json_t *names = json_array();
    LEHR_EACH (name, plan->class_names)
        (void)json_array_append_new(names, json_string(lehr_printable(&plan->context->arena, *name)));
    json_t *root = json_pack("{s:I, s:[I,I], s:[I,I], s:o, s:o, s:o}", "channels", (json_int_t)o->channels, "resize",
                             (json_int_t)o->resize[0], (json_int_t)o->resize[1], "crop", (json_int_t)o->crop[0],
                             (json_int_t)o->crop[1], "mean", list_of(o->normalization.mean, o->normalization.count),
                             "std", list_of(o->normalization.std, o->normalization.count), "classes", names);
    return lehr_json_text(plan->context, root);
}

static const double *numbers_in(lehr_arena *arena, const json_t *list) {
    double *numbers = LEHR_NEW(arena, double, json_array_size(list));
    for (size_t i = 0; numbers && i < json_array_size(list); i++)
        numbers[i] = json_number_value(json_array_get(list, i));
    return numbers;
}

static bool is_list_of(const json_t *list, bool of_texts) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (of_texts ? !json_is_string(json_array_get(list, i)) : !json_is_number(json_array_get(list, i)))
            return false;
    return json_is_array(list);
}

bool lehr_read_preprocessing(lehr_run_plan *plan, const char *path) {
    lehr_arena *arena = &plan->context->arena;
    json_t *root = lehr_read_json_object(plan->context, path), *mean, *std, *names;
    json_int_t channels, resize[2], crop[2];
    if (json_unpack(root, "{s:I, s:[I,I!], s:[I,I!], s:o, s:o, s:o}", "channels", &channels, "resize", &resize[0],
                    &resize[1], "crop", &crop[0], &crop[1], "mean", &mean, "std", &std, "classes", &names) != 0 ||
        !is_list_of(mean, false) || !is_list_of(std, false) || json_array_size(mean) != json_array_size(std) ||
        !is_list_of(names, true)) {
        json_decref(root);
        return lehr_fail(plan->context, LEHR_ERROR_FILE,
                         "%s lacks a proper channels, resize, crop, mean, std or classes; give the run's recipe "
                         "instead of its folder",
                         path);
    }
    plan->images = (lehr_image_options){
        channels,
        {resize[0], resize[1]},
        {crop[0], crop[1]},
        .normalization = {(int)json_array_size(mean), numbers_in(arena, mean), numbers_in(arena, std)}};
    for (size_t i = 0; i < json_array_size(names); i++)
        LEHR_PUSH(arena, plan->class_names, lehr_arena_string(arena, json_string_value(json_array_get(names, i))));
    json_decref(root);
    return !lehr_failed(plan->context);
}
