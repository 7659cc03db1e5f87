/* ViTs in both published forms. tests/python/test_published_models.py compares their logits with the originals'. */
#include <string.h>

#include "pretrained/pretrained.h"
#include "support/command.h"
#include "support/datasets.h"

static lehr_model_config tiny_vit(bool as_in_timm) {
    const lehr_vit_options options = {.num_classes = 3,
                                      .image_size = 8,
                                      .patch_size = 4,
                                      .hidden_size = 6,
                                      .intermediate_size = 7,
                                      .num_hidden_layers = 1,
                                      .num_attention_heads = 2,
                                      .no_qkv_bias = true,
                                      .as_in_timm = as_in_timm};
    static const char *const names[] = {"owls", "dogs", "cats"};
    return (lehr_model_config){LEHR_VIT, .vit = options, .class_names = names, .class_name_count = 3,
                               .images = {3, {9, 0}, {8, 8}, .interpolation = LEHR_BICUBIC}};
}

/* Whatever the image, its logits are 0, 1 and 2. */
static void publish(const workspace *w, const lehr_model_config *config) {
    lehr_module *model = lehr_model_from_config(w->context, config);
    lehr_module *head = lehr_get_module(model, lehr_head_of(model));
    lehr_tensor_fill(lehr_get_tensor(head, "weight"), 0);
    for (int i = 0; i < 3; i++)
        lehr_tensor_set(lehr_get_tensor(head, "bias"), i, i);
    expect_ok(w, lehr_save_pretrained(w->context, model, config, NULL, scratch_path(w->files, "source")));
}

static void add_class(const workspace *w, const char *name) {
    write_png(w->files, lehr_format(&w->files->arena, "pets/%s/a.png", name),
              (test_image){1, 2, 1, .pixels = (const uint8_t[]){(uint8_t)*name, 200}});
}

static void each_form_brings_its_sizes_preprocessing_and_classes(void **state) {
    const workspace *w = *state;
    scratch *s = w->files;
    scratch_write_text(s, "recipe.yaml",
                       "model.pretrained: ./source\ndata: {name: images, path: pets, eval_fraction: 0}\n"
                       "batch_size: 3\nmax_duration: 1ba\nbackend: eager\nout: run\n");
    for (int as_in_timm = 0; as_in_timm < 2; as_in_timm++) {
        const lehr_model_config config = tiny_vit(as_in_timm);
        publish(w, &config);
        add_class(w, "cats");
        add_class(w, "dogs");
        const scratch_result result = run_lehr(s, "predict", "recipe.yaml", "pets/cats/a.png", "--top=2");
        assert_contains(result.err, "resize=9 crop=[8,8]");
        assert_contains(result.out, "cats (73.1%), dogs (26.9%)");
        assert_contains(run_lehr(s, "train", "recipe.yaml", "data.resize=12").err, "12 x 12 and image_size is 8");

        add_class(w, "mice");
        assert_contains(expect_success(run_lehr(s, "train", "recipe.yaml")).err,
                        as_in_timm ? "so head is new" : "so classifier is new");
        assert_contains(scratch_read(s, "run/config.json", NULL), "mice");
        assert_contains(expect_success(run_lehr(s, "predict", "run", "pets/cats/a.png", "--top=3")).out, "mice (");
        scratch_remove(s, "source");
        scratch_remove(s, "pets");
        scratch_remove(s, "run");
    }
}

static void other_networks_are_refused_by_name(void **state) {
    static const char *const cases[][2] = {
        {"{\"model_type\": \"vit\", \"hidden_act\": \"relu\"}", "hidden_act is \"relu\""},
        {"{\"architecture\": \"vit_base_patch16_clip_224\"}", "lehr has the plain ViTs"},
        {"{\"architecture\": \"vit_base_patch16_224\", \"global_pool\": \"avg\"}", "global_pool is \"avg\""},
        {"{\"architecture\": \"deit_tiny_patch16_224\", \"model_args\": {\"qk_norm\": true}}", "qk_norm is true"},
        {"{\"architecture\": \"vit_tiny_patch16_224\", \"model_args\": {\"img_size\": [8, 9]}}", "img_size is [8,9]"},
    };
    const workspace *w = *state;
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        lehr_read_model_config(w->context,
                               &(lehr_pretrained){.config = scratch_write_text(w->files, "c.json", cases[c][0])});
        assert_pending(w->context, LEHR_ERROR_FILE, cases[c][1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workspace_test(each_form_brings_its_sizes_preprocessing_and_classes),
        workspace_test(other_networks_are_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
