/* The algorithms that a recipe can name. */
#include "recipe/catalog.h"

#include <math.h>

#include "runtime/context.h"

void lehr_build_kind(lehr_run_plan *plan, lehr_setting *section, lehr_choices kinds) {
    const lehr_kind *chosen = lehr_get_kind(section, kinds);
    chosen->build(plan, section);
}

void lehr_add_callback(lehr_run_plan *plan, lehr_callback *callback) {
    LEHR_PUSH(&plan->context->arena, plan->callbacks, callback);
}

static void blurpool(lehr_run_plan *plan, lehr_setting *section) {
    lehr_blurpool_options options = {0};
    options.keep_convs = !lehr_get_flag(section, "replace_convs", true);
    options.keep_maxpools = !lehr_get_flag(section, "replace_maxpools", true);
    options.blur_last = !lehr_get_flag(section, "blur_first", true);
    options.min_channels = lehr_get_integer(section, "min_channels", 0, 1, INT32_MAX);
    options.keep_names = lehr_get_flag(section, "keep_names", false);
    if (lehr_no_other_keys(section))
        lehr_add_callback(plan, lehr_blurpool(plan->context, &options));
}

static void channels_last(lehr_run_plan *plan, lehr_setting *section) {
    if (lehr_no_other_keys(section))
        lehr_add_callback(plan, lehr_channels_last(plan->context));
}

static void cutmix(lehr_run_plan *plan, lehr_setting *section) {
    const double alpha = lehr_get_number(section, "alpha", 1, 0, INFINITY);
    lehr_cutmix_options options = {0};
    options.interpolate_loss = lehr_get_flag(section, "interpolate_loss", false);
    options.uniform_sampling = lehr_get_flag(section, "uniform_sampling", false);
    if (lehr_no_other_keys(section))
        lehr_add_callback(plan, lehr_cutmix(plan->context, alpha, &options));
}

static void label_smoothing(lehr_run_plan *plan, lehr_setting *section) {
    const double smoothing = lehr_get_number(section, "smoothing", 0.1, 0, 1);
    if (lehr_no_other_keys(section))
        lehr_add_callback(plan, lehr_label_smoothing(plan->context, smoothing));
}

static void mixup(lehr_run_plan *plan, lehr_setting *section) {
    const double alpha = lehr_get_number(section, "alpha", 0.2, 0, INFINITY);
    const lehr_mixup_options options = {.interpolate_loss = lehr_get_flag(section, "interpolate_loss", false)};
    if (lehr_no_other_keys(section))
        lehr_add_callback(plan, lehr_mixup(plan->context, alpha, &options));
}

static void ema(lehr_run_plan *plan, lehr_setting *section) {
    lehr_ema_options options = {.half_life = lehr_get_period(section, "half_life")};
    options.smoothing = lehr_get_number(section, "smoothing", 0, 1e-30, 1);
    options.start = lehr_get_time(section, "ema_start", (lehr_time){0});
    options.update_interval = lehr_get_period(section, "update_interval");
    if (lehr_no_other_keys(section))
        lehr_add_callback(plan, lehr_ema(plan->context, &options));
}

static void gradient_clipping(lehr_run_plan *plan, lehr_setting *section) {
    static const struct clipping {
        const char *name;
        void (*set)(lehr_optimizer *optimizer, double threshold);
    } types[] = {{"norm", lehr_clip_grad_norm}, {"value", lehr_clip_grad_value}};
    const struct clipping *type = lehr_get_choice(section, "clipping_type", LEHR_CHOICES(types));
    const double threshold = lehr_get_number(section, "clipping_threshold", 1, 1e-30, INFINITY);
    if (lehr_no_other_keys(section))
        type->set(plan->options.optimizer, threshold);
}

static void progressive_resizing(lehr_run_plan *plan, lehr_setting *section) {
    static const char *const modes[] = {"resize", "crop"};
    const double initial_scale = lehr_get_number(section, "initial_scale", 0.5, 0, 1);
    lehr_resizing_options options = {.delay_fraction = lehr_get_number(section, "delay_fraction", 0.5, 0, 1)};
    options.finetune_fraction = lehr_get_number(section, "finetune_fraction", 0.2, 0, 1);
    options.size_increment = lehr_get_integer(section, "size_increment", 4, 1, INT32_MAX);
    options.crop = lehr_get_choice(section, "mode", LEHR_CHOICES(modes)) == &modes[1];
    if (lehr_no_other_keys(section))
        lehr_add_callback(plan, lehr_progressive_resizing(plan->context, initial_scale, &options));
}

static void seq_length_warmup(lehr_run_plan *plan, lehr_setting *section) {
    const int64_t max_length = lehr_get_integer(section, "max_seq_length", 1024, 1, INT32_MAX);
    lehr_seq_length_warmup_options options = {.duration = lehr_get_period(section, "duration")};
    options.min_length = lehr_get_integer(section, "min_seq_length", 8, 1, INT32_MAX);
    options.step_size = lehr_get_integer(section, "step_size", 8, 1, INT32_MAX);
    if (lehr_no_other_keys(section))
        lehr_add_callback(plan, lehr_seq_length_warmup(plan->context, max_length, &options));
}

static const lehr_kind algorithms[] = {
    {"blurpool", blurpool},
    {"channels_last", channels_last},
    {"cutmix", cutmix},
    {"ema", ema},
    {"gradient_clipping", gradient_clipping},
    {"label_smoothing", label_smoothing},
    {"mixup", mixup},
    {"progressive_resizing", progressive_resizing},
    {"seq_length_warmup", seq_length_warmup},
};

void lehr_build_algorithms(lehr_run_plan *plan, lehr_setting *section) {
    if (section->text)
        lehr_refuse_setting(section, "algorithms is \"%.200s\"; use a list, such as [cutmix], or [] for none",
                            section->text);
    LEHR_EACH (setting, section->children) {
        const lehr_kind *chosen = lehr_match_key(section, *setting, LEHR_CHOICES(algorithms));
        if (chosen && lehr_is_switched_on(*setting))
            chosen->build(plan, *setting);
    }
}
