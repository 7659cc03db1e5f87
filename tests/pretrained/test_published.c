/* What a published image model states besides its weights. scripts/check_pretrained.py compares with the originals. */
#include <string.h>

#include "support/command.h"
#include "support/datasets.h"

#define TIMM "'architecture':'resnet18'"
#define TINY "'model_type':'resnet','embedding_size':1,'layer_type':'basic','depths':[2,2,2,2]"
#define RECIPE                                                                                                         \
    "model.pretrained: ./source\nbatch_size: 3\nmax_duration: 1ba\nbackend: eager\nout: run\n"                         \
    "data: {name: images, path: pets, eval_fraction: 0}\n"

/* The text has ' in place of ". */
static const char *write_object(const workspace *w, const char *name, const char *entries) {
    char *json = (char *)lehr_format(&w->files->arena, "{%s}", entries);
    for (char *quote = json; (quote = strchr(quote, '\''));)
        *quote = '"';
    return scratch_write_text(w->files, name, json);
}

static lehr_image_options options_of(const workspace *w, const char *config, const char *processor) {
    write_object(w, "source/preprocessor_config.json", processor);
    const lehr_pretrained pretrained = {scratch_path(w->files, "source"),
                                        .config = write_object(w, "source/config.json", config)};
    return lehr_read_image_options(w->context, &pretrained);
}

static const char *summary_of(const workspace *w, lehr_image_options o) {
    const lehr_normalization n = o.normalization;
    return lehr_format(&w->files->arena, "%d resize %dx%d crop %dx%d filter %d floors %d mean %g std %g",
                       (int)o.channels, (int)o.resize[0], (int)o.resize[1], (int)o.crop[0], (int)o.crop[1],
                       o.interpolation, o.floors_center, n.count ? n.mean[n.count - 1] : 0,
                       n.count ? n.std[n.count - 1] : 1);
}

static void each_librarys_preprocessing_is_read(void **state) {
    static const char *const cases[][3] = {
        {TIMM, "", "0 resize 0x0 crop 0x0 filter 0 floors 0 mean 0 std 1"},
        {TIMM ",'pretrained_cfg':{'crop_pct':0.95}", "",
         "3 resize 235x0 crop 224x224 filter 1 floors 0 mean 0.406 std 0.225"},
        {TIMM ",'pretrained_cfg':{'input_size':[1,28,56],'crop_mode':'squash','interpolation':'bilinear','mean':[0.1],'"
              "std':[0.3]}",
         "", "1 resize 32x64 crop 28x56 filter 0 floors 0 mean 0.1 std 0.3"},
        {TIMM ",'input_size':[3,64,64],'crop_pct':1.0", "",
         "3 resize 64x0 crop 64x64 filter 1 floors 0 mean 0.406 std 0.225"},
        {TINY, "'feature_extractor_type':'ConvNextFeatureExtractor','size':224,'crop_pct':0.875,'image_std':[1,2,3]",
         "3 resize 256x0 crop 224x224 filter 1 floors 1 mean 0.5 std 3"},
        {TINY,
         "'image_processor_type':'ConvNextImageProcessor','size':{'shortest_edge':384},'resample':2,'do_normalize':"
         "false",
         "3 resize 384x384 crop 384x384 filter 0 floors 1 mean 0 std 1"},
        {TINY,
         "'image_processor_type':'ViTImageProcessorFast','size':{'height':8,'width':6},'do_rescale':false,'image_mean':"
         "51,'image_std':102",
         "3 resize 8x6 crop 0x0 filter 0 floors 1 mean 0.2 std 0.4"},
        {TINY, "'image_processor_type':'BitImageProcessor','size':40,'crop_size':32,'image_mean':0,'image_std':1",
         "3 resize 40x0 crop 32x32 filter 1 floors 1 mean 0 std 1"},
    };
    const workspace *w = *state;
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        const lehr_image_options options = options_of(w, cases[c][0], cases[c][1]);
        expect_ok(w, lehr_take_status(w->context));
        assert_string_equal(summary_of(w, options), cases[c][2]);
    }
}

static void preprocessing_that_lehr_lacks_is_refused(void **state) {
    static const char *const cases[][3] = {
        {TIMM ",'pretrained_cfg':{'crop_mode':'border'}", "", "crop_mode is \"border\"; lehr cannot scale"},
        {TIMM ",'pretrained_cfg':{'interpolation':'nearest'}", "", "data.interpolation"},
        {TIMM ",'pretrained_cfg':{'mean':[1,2],'std':[1,2,3]}", "", "mean is [1,2]"},
        {TINY, "'resample':0", "resample is 0"},
        {TINY, "'size':{'shortest_edge':8,'longest_edge':9}", "size is"},
        {TINY, "'do_flip_channel_order':true", "do_flip_channel_order is true"},
        {TINY, "'image_processor_type':'MobileViTImageProcessor'", "MobileViT"},
    };
    const workspace *w = *state;
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        options_of(w, cases[c][0], cases[c][1]);
        assert_pending(w->context, LEHR_ERROR_FILE, cases[c][2]);
    }
}

/* Whatever the image, its logits are 1, 2 and 3, for owls, cats and dogs. */
static lehr_module *publish(const workspace *w, lehr_model_config *config) {
    options_of(w, TINY ",'id2label':{'1':'Cats','0':'owls','2':'dogs'}", "'size':14,'image_mean':[0.1,0.2,0.6]");
    *config =
        lehr_read_model_config(w->context, &(lehr_pretrained){.config = scratch_path(w->files, "source/config.json")});
    lehr_module *model = lehr_model_from_config(w->context, config);
    lehr_tensor_fill(lehr_get_tensor(model, "fc.weight"), 0);
    for (int i = 0; i < 3; i++)
        lehr_tensor_set(lehr_get_tensor(model, "fc.bias"), i, i + 1);
    expect_ok(w, lehr_save_state(w->context, model, scratch_path(w->files, "source/model.safetensors")));
    scratch_write_text(w->files, "recipe.yaml", RECIPE);
    return model;
}

static void add_class(const workspace *w, const char *folder) {
    write_png(w->files, lehr_format(&w->files->arena, "%s/a.png", folder),
              (test_image){1, 2, 1, .pixels = (const uint8_t[]){(uint8_t)folder[5], 200}});
}

#define predict(w, ...) run_lehr((w)->files, "predict", "recipe.yaml", "pets/cats/a.png", "--top=3", __VA_ARGS__)

static void a_class_keeps_its_row_of_the_head(void **state) {
    const workspace *w = *state;
    publish(w, &(lehr_model_config){0});
    add_class(w, "pets/cats");
    add_class(w, "pets/owls");
    assert_contains(predict(w, "seed=0").out, "cats (73.1%), owls (26.9%)");
    assert_contains(predict(w, "model.num_classes=3").out, "dogs (66.5%), cats (24.5%), owls (9.0%)");
    add_class(w, "pets/dogs");
    assert_contains(predict(w, "seed=0").out, "dogs (66.5%), cats (24.5%), owls (9.0%)");

    add_class(w, "wild/ants");
    add_class(w, "wild/bees");
    add_class(w, "wild/cats");
    const scratch_result refused = predict(w, "data.path=wild");
    assert_int_not_equal(refused.status, 0);
    assert_contains(refused.err, "ants is none of the pretrained model's classes");
    assert_contains(predict(w, "data.path=wild", "model.match_classes=position").out, "cats (66.5%), bees (24.5%)");
}

static void a_run_takes_what_its_recipe_leaves_open(void **state) {
    const workspace *w = *state;
    publish(w, &(lehr_model_config){0});
    add_class(w, "pets/cats");
    add_class(w, "pets/bats");
    expect_success(run_lehr(w->files, "train", "recipe.yaml"));
    const lehr_pretrained *run = lehr_find_pretrained(w->context, scratch_path(w->files, "run"));
    assert_string_equal(summary_of(w, lehr_read_image_options(w->context, run)),
                        "3 resize 16x0 crop 14x14 filter 1 floors 1 mean 0.6 std 0.5");
    assert_string_equal(lehr_read_model_config(w->context, run).class_names[0], "bats");
    assert_true(lehr_read_image_options(w->context, run).whole_jpeg);
    assert_contains(scratch_read(w->files, "run/resolved.yaml", NULL), "mean: [0.1, 0.2, 0.6]");

    expect_success(run_lehr(w->files, "train", "recipe.yaml", "out=grey", "model.pretrained=./run", "data.resize=9",
                            "data.channels=1", "model.in_channels=1", "model.reinitialize=conv1"));
    run = lehr_find_pretrained(w->context, scratch_path(w->files, "grey"));
    assert_string_equal(summary_of(w, lehr_read_image_options(w->context, run)),
                        "1 resize 9x0 crop 0x0 filter 1 floors 0 mean 0.3 std 0.5");
}

#define UNSET "data.resize=null", "data.mean=null"

static void null_leaves_a_key_to_the_model_also_in_a_resume(void **state) {
    const workspace *w = *state;
    publish(w, &(lehr_model_config){0});
    add_class(w, "pets/cats");
    add_class(w, "pets/bats");
    expect_success(run_lehr(w->files, "train", "recipe.yaml", "out=plain", "max_duration=2ba"));
    expect_success(run_lehr(w->files, "train", "recipe.yaml", "data.resize=9", UNSET));
    expect_success(run_lehr(w->files, "train", "recipe.yaml", UNSET, "resume=true", "max_duration=2ba"));
    assert_true(same_files(w->files, "run/model.safetensors", "plain/model.safetensors"));
    assert_contains(scratch_read(w->files, "run/resolved.yaml", NULL), "mean: [0.1, 0.2, 0.6]");
}

static void a_saved_model_states_it_all_again(void **state) {
    const workspace *w = *state;
    lehr_model_config config;
    lehr_module *model = publish(w, &config);
    const char *folder = scratch_path(w->files, "saved");
    const lehr_pretrained *origin = lehr_find_pretrained(w->context, scratch_path(w->files, "source"));
    expect_ok(w, lehr_save_pretrained(w->context, model, &config, origin, folder));
    const lehr_pretrained *saved = lehr_find_pretrained(w->context, folder);
    assert_string_equal(summary_of(w, lehr_read_image_options(w->context, saved)),
                        "3 resize 16x0 crop 14x14 filter 1 floors 0 mean 0.6 std 0.5");
    assert_string_equal(lehr_read_model_config(w->context, saved).class_names[1], "Cats");
}

static void a_language_model_needs_its_own_tokens_and_keys(void **state) {
    const workspace *w = *state;
    const char *path =
        write_object(w, "source/config.json",
                     "'model_type':'gpt2','vocab_size':300,'n_embd':2,'n_layer':1,'n_head':1,'made_by':'me'");
    const lehr_pretrained source = {.config = path, .ignored_keys = (const char *[]){"made_*"}, .ignored_key_count = 1};
    const lehr_model_config config = lehr_read_model_config(w->context, &source);
    expect_ok(w, lehr_save_state(w->context, lehr_model_from_config(w->context, &config),
                                 scratch_path(w->files, "source/model.safetensors")));
    scratch_write_text(w->files, "recipe.yaml", RECIPE);
#define TRAIN "train", "recipe.yaml", "data={name: text, path: recipe.yaml, max_length: 4}"
    expect_one_line(run_lehr(w->files, TRAIN), 1, "made_by is \"me\"; lehr does not implement that");
    expect_one_line(run_lehr(w->files, TRAIN, "model.ignore_keys=made_by"), 1,
                    "no tokenizer.json to tell its 300 tokens");
    expect_success(run_lehr(w->files, TRAIN, "model.ignore_keys=made_by", "data.tokenizer=bytes"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workspace_test(each_librarys_preprocessing_is_read),
        workspace_test(preprocessing_that_lehr_lacks_is_refused),
        workspace_test(a_class_keeps_its_row_of_the_head),
        workspace_test(a_run_takes_what_its_recipe_leaves_open),
        workspace_test(null_leaves_a_key_to_the_model_also_in_a_resume),
        workspace_test(a_saved_model_states_it_all_again),
        workspace_test(a_language_model_needs_its_own_tokens_and_keys),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
