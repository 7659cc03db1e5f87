/* The keys that say where and how a step is compiled. */
#include <string.h>

#include "recipe/catalog.h"
#include "runtime/context.h"
#include "runtime/devices.h"
#include "runtime/ranks.h"

static const struct backend_choice {
    const char *name;
    lehr_backend backend;
} backends[] = {{"cpu", LEHR_BACKEND_CPU}, {"eager", LEHR_BACKEND_EAGER}};

static const struct tf32_choice {
    const char *name;
    lehr_tf32 where;
} tf32_choices[] = {{"convolutions", LEHR_TF32_CONVOLUTIONS}, {"true", LEHR_TF32_ALWAYS}, {"false", LEHR_TF32_NEVER}};

/* With Composer's and Lightning's names for each. */
static const struct precision_choice {
    const char *name;
    lehr_precision precision;
} precisions[] = {{"f32", LEHR_PRECISION_F32},     {"bf16", LEHR_PRECISION_BF16},
                  {"fp32", LEHR_PRECISION_F32},    {"amp_bf16", LEHR_PRECISION_BF16},
                  {"32-true", LEHR_PRECISION_F32}, {"bf16-mixed", LEHR_PRECISION_BF16}};

/* Adds the setting's location to an error about the device's name. */
static void open_device(const lehr_run_plan *plan, lehr_setting *root, const char *name, const char *architecture) {
    lehr_context *context = plan->context;
    if (plan->only_compiles)
        lehr_set_device_to_explain(context, name, architecture);
    else
        lehr_set_device(context, name);
    if (context->error.status == LEHR_ERROR_ARGUMENT) {
        const lehr_error refusal = context->error;
        (void)lehr_take_status(context);
        lehr_refuse_setting(lehr_find_setting(root, "device"), "%s", refusal.message);
    }
}

void lehr_read_device_keys(lehr_run_plan *plan, lehr_setting *root) {
    lehr_context *context = plan->context;
    const struct backend_choice *choice = lehr_get_choice(root, "backend", LEHR_CHOICES(backends));
    const struct tf32_choice *tf32 = lehr_get_choice(root, "tf32", LEHR_CHOICES(tf32_choices));
    const struct precision_choice *precision = lehr_get_choice(root, "precision", LEHR_CHOICES(precisions));
    const char *name = lehr_get_text(root, "device", "cpu"), *architecture = lehr_get_text(root, "gpu_arch", NULL);
    const bool is_on_cpu = strcmp(name, "cpu") == 0;
    if (architecture && (!plan->only_compiles || is_on_cpu))
        lehr_refuse_setting(lehr_find_setting(root, "gpu_arch"),
                            "gpu_arch is only for lehr explain with device=cuda and no --profile; leave it out");
    if (choice->backend == LEHR_BACKEND_EAGER && !is_on_cpu)
        lehr_refuse_setting(lehr_find_setting(root, "device"),
                            "device is %s, but the eager backend runs only on the CPU; leave out one of the two", name);
    lehr_set_backend(context, choice->backend);
    lehr_set_tf32(context, tf32->where);
    lehr_set_precision(context, precision->precision);
    if (!is_on_cpu && !lehr_failed(context))
        open_device(plan, root, name, architecture);
    if (plan->request.purpose == LEHR_TO_TRAIN)
        lehr_connect_devices(context);
}
