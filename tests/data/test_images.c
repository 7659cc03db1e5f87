#include <math.h>
#include <string.h>
#include <unistd.h>

#include "data/image/picture.h"
#include "support/datasets.h"
#include "support/messages.h"

#define BYTES(...) ((const uint8_t[]){__VA_ARGS__})
#define GREY (&(lehr_image_options){.channels = 1})

static void assert_bytes(const workspace *w, const lehr_tensor *image, const uint8_t *want, double tolerance) {
    expect_ok(w, lehr_take_status(w->context));
    for (int i = 0; i < lehr_tensor_count(image); i++)
        if (!is_close(lehr_tensor_get(image, i) * UINT8_MAX, want[i], tolerance + 1e-3))
            fail_msg("element %d is %g, not %d", i, lehr_tensor_get(image, i) * UINT8_MAX, want[i]);
}

static void each_form_gives_the_colour_that_it_shows(void **state) {
    const struct {
        const char *(*write)(scratch *, const char *, test_image);
        test_image image;
        uint8_t rgb[3];
    } cases[] = {
        {write_png, {1, 1, 3, .pixels = BYTES(200, 100, 50), .is_spread = true}, {200, 100, 50}},
        {write_png, {1, 1, 1, .pixels = BYTES(90)}, {90, 90, 90}},
        {write_png, {1, 1, 3, .pixels = BYTES(200, 200, 100, 100, 50, 50), .is_wide = true}, {200, 100, 50}},
        {write_png, {1, 1, 1, .pixels = BYTES(90, 90), .is_wide = true}, {90, 90, 90}},
        {write_png, {1, 1, 4, .pixels = BYTES(200, 100, 50, 255)}, {200, 100, 50}},
        {write_png, {1, 1, 4, .pixels = BYTES(0, 255, 155, 51)}, {204, 255, 235}},
        {write_png, {1, 1, 2, .pixels = BYTES(0, 0)}, {255, 255, 255}},
        {write_jpeg, {1, 1, 3, .pixels = BYTES(200, 100, 50), .is_spread = true}, {200, 100, 50}},
        {write_jpeg, {1, 1, 1, .pixels = BYTES(90)}, {90, 90, 90}},
        {write_jpeg, {1, 1, 4, .pixels = BYTES(250, 125, 0, 204)}, {200, 100, 0}},
    };
    const workspace *w = *state;
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        const lehr_tensor *image = lehr_read_image(w->context, cases[c].write(w->files, "i.png", cases[c].image), NULL);
        assert_bytes(w, image, cases[c].rgb, cases[c].write == write_jpeg);
        assert_shape(image, 1, 3, 1, 1);
    }
    assert_bytes(w, lehr_read_image(w->context, write_png(w->files, "i", cases[0].image), GREY), BYTES(124), 0);
}

static void an_image_is_turned_as_its_exif_data_says(void **state) {
    static const uint8_t upright[8][6] = {{10, 20, 30, 40, 50, 60}, {30, 20, 10, 60, 50, 40}, {60, 50, 40, 30, 20, 10},
                                          {40, 50, 60, 10, 20, 30}, {10, 40, 20, 50, 30, 60}, {40, 10, 50, 20, 60, 30},
                                          {60, 30, 50, 20, 40, 10}, {30, 60, 20, 50, 10, 40}};
    const workspace *w = *state;
    for (int i = 0; i < 16; i++) {
        const test_image stored = {2, 3, 1, upright[0], .orientation = 1 + i % 8};
        const lehr_tensor *image =
            lehr_read_image(w->context, (i < 8 ? write_png : write_jpeg)(w->files, "i", stored), GREY);
        assert_bytes(w, image, upright[i % 8], 1);
        assert_int_equal(lehr_tensor_shape(image).at[2], i % 8 < 4 ? 2 : 3);
    }
}

/* Halving weighs four pixels by 1, 3, 3 and 1, and at an edge three of them. */
static void evaluation_resizes_and_crops_the_centre(void **state) {
    const struct {
        lehr_image_options options;
        int64_t height, width;
        const uint8_t *want;
    } cases[] = {
        {{.resize = {1, 2}}, 1, 2, BYTES(50, 160)},
        {{.resize = {1, 8}}, 1, 8, BYTES(0, 18, 53, 88, 123, 158, 193, 210)},
        {{.resize = {1}}, 1, 1, BYTES(50)},
        {{.crop = {1, 2}, .flip = true, .padding = 3}, 1, 2, BYTES(70, 140)},
        {{.crop = {1}}, 1, 1, BYTES(140)},
        {{.crop = {1, 7}}, 1, 7, BYTES(0, 0, 70, 140, 210, 0, 0)},
        {{.resize = {1, 2}, .crop = {3, 2}}, 3, 2, BYTES(0, 0, 50, 160, 0, 0)},
    };
    const workspace *w = *state;
    const char *path =
        write_png(w->files, "i", (test_image){2, 4, 1, .pixels = BYTES(0, 70, 140, 210, 0, 70, 140, 210)});
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        lehr_image_options options = cases[c].options;
        options.channels = 1;
        const lehr_tensor *image = lehr_read_image(w->context, path, &options);
        assert_bytes(w, image, cases[c].want, 0);
        assert_shape(image, 1, 1, cases[c].height, cases[c].width);
    }
}

static void a_large_jpeg_is_read_small_and_looks_the_same(void **state) {
    enum { HEIGHT = 128, WIDTH = 192 };
    const workspace *w = *state;
    uint8_t pixels[HEIGHT * WIDTH];
    for (int y = 0; y < HEIGHT; y++)
        for (int x = 0; x < WIDTH; x++)
            pixels[y * WIDTH + x] = (uint8_t)(x / 2 + y + (x + y) % 2 * 20);
    const test_image photo = {HEIGHT, WIDTH, 1, pixels, .orientation = 6};
    const lehr_image_options options = {.channels = 1, .resize = {8}, .crop = {12, 8}};
    const char *path = write_jpeg(w->files, "i", photo);
    lehr_picture picture;
    lehr_memory decoded = {0};
    assert_true(lehr_read_picture(path, &options, false, &picture, &decoded, &(lehr_error){0}));
    lehr_memory_release(&decoded);
    assert_true(picture.height == WIDTH / 8 && picture.width == HEIGHT / 8);
    const lehr_tensor *quick = lehr_read_image(w->context, path, &options);
    const lehr_tensor *exact = lehr_read_image(w->context, write_png(w->files, "i", photo), &options);
    for (int i = 0; i < 12 * 8; i++)
        assert_true(is_close(lehr_tensor_get(quick, i), lehr_tensor_get(exact, i), 1.5 / UINT8_MAX));
}

static void what_is_no_whole_image_is_named(void **state) {
    const workspace *w = *state;
    uint8_t noise[32 * 32];
    for (int i = 0; i < LEHR_LENGTH(noise); i++)
        noise[i] = (uint8_t)(i * i / 7);
    const lehr_span jpeg = read_span(w->files, write_jpeg(w->files, "i", (test_image){32, 32, 1, .pixels = noise}));
    const lehr_span png = read_span(w->files, write_png(w->files, "i", (test_image){32, 32, 1, .pixels = noise}));
    const struct {
        lehr_span bytes;
        const char *message;
    } cases[] = {
        {{jpeg.bytes, jpeg.size - 200}, "Premature end"},
        {{png.bytes, png.size - 20}, "it is cut off"},
        {LITERAL("\xff\xd8\xff\xe1\0\x20"
                 "Exif"),
         "it is cut off"},
        {LITERAL(""), "it is empty"},
        {LITERAL("\0\0\0\x18"
                 "ftypheic"),
         "is HEIC, which lehr cannot read"},
        {LITERAL(LEHR_LFS_MARK), "git lfs pull"},
        {LITERAL("<html>"), "it is no JPEG, PNG"},
    };
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        assert_null(lehr_read_image(w->context,
                                    scratch_write(w->files, "i.jpg", cases[c].bytes.bytes, cases[c].bytes.size), NULL));
        assert_pending(w->context, LEHR_ERROR_FILE, "i.jpg", cases[c].message);
    }
}

/* Folders. */

static const char *write_dot(const workspace *w, const char *name, int shade) {
    return write_png(w->files, name, (test_image){1, 1, 1, .pixels = BYTES((uint8_t)shade)});
}

static void subfolders_are_classes_and_stray_files_are_not(void **state) {
    const workspace *w = *state;
    write_dot(w, "set/bé 'x'/2.PNG", 4);
    write_dot(w, "set/bé 'x'/10.JPG", 3);
    write_dot(w, "set/a/deep/er/1.jpeg", 2);
    write_dot(w, "set/Z/1.png", 1);
    write_dot(w, "val/a/1.png", 5);
    static const char *const strays[] = {"set/a/._1.png",          "set/a/Thumbs.db",      "set/cover.png",
                                         "set/.checkpoints/1.png", "set/__MACOSX/a/1.png", "set/notes/a.txt"};
    for (int i = 0; i < LEHR_LENGTH(strays); i++)
        scratch_write_text(w->files, strays[i], "no image");
    lehr_text log = {.arena = &w->files->arena};
    lehr_set_log_writer(w->context, collect_message, &log);
    const lehr_dataset *data = lehr_image_folder(w->context, scratch_path(w->files, "set"), NULL, GREY);
    const lehr_batch batch = all_samples(w, data);
    assert_holds(batch.inputs, 1, 2, 3, 4);
    assert_holds(batch.targets, 0, 1, 2, 2);
    assert_true(data->classes == 3 && strcmp(data->class_names[2], "bé 'x'") == 0);
    assert_contains(lehr_string(&log), "notes holds no image");

    assert_holds(all_samples(w, lehr_image_folder(w->context, scratch_path(w->files, "val"), data, GREY)).targets, 1);
    write_dot(w, "val/new/1.png", 5);
    assert_null(lehr_image_folder(w->context, scratch_path(w->files, "val"), data, GREY));
    assert_pending(w->context, LEHR_ERROR_FILE, "val/new is no class of");
}

static void a_wrong_folder_is_named(void **state) {
    const workspace *w = *state;
    write_dot(w, "set/a/1.png", 1);
    assert_null(lehr_image_folder(w->context, scratch_path(w->files, "set/a"), NULL, NULL));
    assert_pending(w->context, LEHR_ERROR_FILE, "has no subfolder with images");
    write_png(w->files, "set/a/2.png", (test_image){1, 2, 1, .pixels = BYTES(1, 2)});
    const char *folder = scratch_path(w->files, "set");
    try_samples(w, lehr_image_folder(w->context, folder, NULL, NULL), LEHR_INTS(1), (lehr_batch){0});
    assert_pending(w->context, LEHR_ERROR_SHAPE, "2.png has 2 x 1 pixels", "set resize");
    assert_null(lehr_image_folder(w->context, folder, NULL, &(lehr_image_options){.crop = {8}, .min_area = 0.5}));
    assert_pending(w->context, LEHR_ERROR_ARGUMENT, "set resize too");
    assert_int_equal(symlink("..", scratch_path(w->files, "set/a/loop")), 0);
    assert_null(lehr_image_folder(w->context, folder, NULL, NULL));
    assert_pending(w->context, LEHR_ERROR_FILE, "a link in a loop");
}

static void one_image_is_read_as_the_dataset_gives_it(void **state) {
    const workspace *w = *state;
    uint8_t pixels[9 * 7 * 3];
    for (int i = 0; i < LEHR_LENGTH(pixels); i++)
        pixels[i] = (uint8_t)(i * 37);
    const char *path = write_png(w->files, "set/a/1.png", (test_image){9, 7, 3, .pixels = pixels});
    lehr_image_options options = {.resize = {5}, .crop = {4}, .flip = true};
    const lehr_tensor *plain = lehr_read_image(w->context, path, &options);
    options.normalization = (lehr_normalization){3, (double[]){0.1, 0.2, 0.3}, (double[]){0.5, 0.25, 2}};
    const lehr_dataset *data = lehr_image_folder(w->context, scratch_path(w->files, "set"), NULL, &options);
    const lehr_tensor *seen = prepared_inputs(w, data, all_samples(w, data));
    assert_true(same_tensors(seen, lehr_read_image(w->context, path, &options)));
    assert_true(is_close(lehr_tensor_get(seen, 20), (lehr_tensor_get(plain, 20) - 0.2) / 0.25, 1e-6));
    options.channels = 1;
    data = lehr_image_folder(w->context, scratch_path(w->files, "set"), NULL, &options);
    try_samples(w, data, LEHR_INTS(0), (lehr_batch){0});
    assert_pending(w->context, LEHR_ERROR_SHAPE, "mean and std have 3 numbers each");
}

/* Random choices. */

enum { SIDE = 8, SAMPLES = 3 };

/* Each sample's pixels count from 1. */
static const lehr_dataset *counting_images(const workspace *w, lehr_dtype dtype, lehr_image_options options) {
    lehr_tensor *images = lehr_tensor_create(w->context, dtype, LEHR_INTS(SAMPLES, 1, SIDE, SIDE));
    for (int i = 0; i < lehr_tensor_count(images); i++)
        lehr_tensor_set(images, i, 1 + i % (SIDE * SIDE));
    lehr_tensor *labels = lehr_tensor_create(w->context, LEHR_I64, LEHR_INTS(SAMPLES));
    return lehr_transform_images(w->context, lehr_tensor_dataset(w->context, "counts", images, labels), &options);
}

static lehr_tensor *drawn(const workspace *w, const lehr_dataset *data, lehr_ints indices, uint64_t seed, int epoch) {
    return try_samples(w, data, indices, (lehr_batch){.training = true, .seed = seed, .epoch = epoch}).inputs;
}

static bool is_shifted(const lehr_tensor *image, int down, int right, bool is_mirrored) {
    for (int i = 0; i < SIDE * SIDE; i++) {
        const int y = i / SIDE - down, x = (is_mirrored ? SIDE - 1 - i % SIDE : i % SIDE) - right;
        if (lehr_tensor_get(image, i) != (y >= 0 && y < SIDE && x >= 0 && x < SIDE ? 1 + y * SIDE + x : 0))
            return false;
    }
    return true;
}

static void training_draws_each_shift_and_flip(void **state) {
    enum { WAYS = 3 * 3 * 2, EPOCHS = 30 * WAYS };
    const workspace *w = *state;
    for (lehr_dtype dtype = LEHR_F32; dtype <= LEHR_U8; dtype += LEHR_U8 - LEHR_F32) {
        const lehr_dataset *data = counting_images(w, dtype, (lehr_image_options){.padding = 1, .flip = true});
        int times[WAYS] = {0}, total = 0;
        for (int epoch = 0; epoch < EPOCHS; epoch++) {
            const lehr_tensor *image = drawn(w, data, LEHR_INTS(1), 0, epoch);
            for (int way = 0; way < WAYS; way++)
                times[way] += is_shifted(image, way % 3 - 1, way / 3 % 3 - 1, way / 9);
        }
        for (int way = 0; way < WAYS; total += times[way++])
            assert_in_range(times[way], 12, 50);
        assert_int_equal(total, EPOCHS);
        assert_true(is_shifted(all_samples(w, data).inputs, 0, 0, false));
    }
}

/* Scaled up, a box keeps its corners. */
static void a_random_box_has_the_least_area_or_more(void **state) {
    enum { OUT = 16 };
    const workspace *w = *state;
    const lehr_dataset *data = counting_images(w, LEHR_F32, (lehr_image_options){.resize = {OUT}, .min_area = 0.25});
    int least = SIDE * SIDE, most = 0;
    for (int epoch = 0; epoch < 200; epoch++) {
        const lehr_tensor *image = drawn(w, data, LEHR_INTS(0), 0, epoch);
        const int span = (int)lround(lehr_tensor_get(image, OUT * OUT - 1) - lehr_tensor_get(image, 0));
        const int height = span / SIDE + 1, width = span % SIDE + 1;
        assert_true(height - 0.5 <= (width + 0.5) * 4 / 3 && width - 0.5 <= (height + 0.5) * 4 / 3);
        least = height * width < least ? height * width : least;
        most = height * width > most ? height * width : most;
    }
    assert_in_range(least, 12, 16);
    assert_int_equal(most, SIDE * SIDE);
}

static void a_draw_follows_from_seed_epoch_and_sample_alone(void **state) {
    const workspace *w = *state;
    const lehr_dataset *data = counting_images(w, LEHR_U8, (lehr_image_options){.padding = 3, .flip = true});
    const lehr_tensor *alone = drawn(w, data, LEHR_INTS(2), 7, 4);
    const uint8_t *among_others = lehr_tensor_data(drawn(w, data, LEHR_INTS(1, 2, 0), 7, 4));
    assert_memory_equal(among_others + (ptrdiff_t)SIDE * SIDE, lehr_tensor_data(alone), lehr_tensor_bytes(alone));
    assert_true(same_tensors(alone, drawn(w, lehr_subset(w->context, data, 2, 1), LEHR_INTS(0), 7, 4)));
    assert_false(same_tensors(alone, drawn(w, data, LEHR_INTS(1), 7, 4)));
    assert_false(same_tensors(alone, drawn(w, data, LEHR_INTS(2), 8, 4)));
    assert_false(same_tensors(alone, drawn(w, data, LEHR_INTS(2), 7, 5)));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workspace_test(each_form_gives_the_colour_that_it_shows),
        workspace_test(an_image_is_turned_as_its_exif_data_says),
        workspace_test(evaluation_resizes_and_crops_the_centre),
        workspace_test(a_large_jpeg_is_read_small_and_looks_the_same),
        workspace_test(what_is_no_whole_image_is_named),
        workspace_test(subfolders_are_classes_and_stray_files_are_not),
        workspace_test(a_wrong_folder_is_named),
        workspace_test(one_image_is_read_as_the_dataset_gives_it),
        workspace_test(training_draws_each_shift_and_flip),
        workspace_test(a_random_box_has_the_least_area_or_more),
        workspace_test(a_draw_follows_from_seed_epoch_and_sample_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
