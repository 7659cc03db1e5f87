#include "recipe/preprocessing.h"

#include "runtime/context.h"

const char *lehr_preprocessing_text(const lehr_run_plan *plan) {
    const lehr_names names = {plan->class_names.at, plan->class_names.count, plan->class_names.count};
    return plan->images.channels > 0 ? lehr_run_images_text(plan->context, &plan->images, &names) : NULL;
}

bool lehr_read_preprocessing(lehr_run_plan *plan, const char *path) {
    lehr_names names = {0};
    lehr_read_run_images(plan->context, path, &plan->images, &names);
    LEHR_EACH (name, names)
        LEHR_PUSH(&plan->context->arena, plan->class_names, *name);
    return !lehr_failed(plan->context);
}
