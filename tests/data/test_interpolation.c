/* The ways of scaling and cropping that published models ask for. */
#include "data/image/picture.h"
#include "support/datasets.h"

/* The wanted bytes are Pillow's, when it scales the rows first. The edges are sharp, so that the filters overshoot and
 * are clipped. */
static void the_pixels_are_those_of_pillow_and_transformers(void **state) {
    static const uint8_t pixels[] = {0, 255, 255, 0, 255, 0, 70, 140, 0, 0, 255, 210};
    static const struct {
        lehr_image_options options;
        uint8_t want[12];
    } cases[] = {
        {{1, {2, 6}, .interpolation = LEHR_BICUBIC}, {99, 129, 165, 178, 111, 48, 99, 46, 10, 159, 198, 191}},
        {{1, {2, 6}, .interpolation = LEHR_LANCZOS}, {106, 128, 164, 168, 103, 46, 111, 49, 4, 148, 209, 190}},
        {{1, {2, 6}, {2, 3}, .interpolation = LEHR_BICUBIC}, {165, 178, 111, 10, 159, 198}},
        {{1, {2, 6}, {2, 3}, .interpolation = LEHR_BICUBIC, .floors_center = true}, {129, 165, 178, 46, 10, 159}},
    };
    const workspace *w = *state;
    const char *path = write_png(w->files, "i", (test_image){3, 4, 1, .pixels = pixels});
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        const lehr_tensor *image = lehr_read_image(w->context, path, &cases[c].options);
        expect_ok(w, lehr_take_status(w->context));
        assert_int_equal(lehr_tensor_count(image), cases[c].options.crop[0] ? 6 : 12);
        for (int i = 0; i < lehr_tensor_count(image); i++)
            if (!is_close(lehr_tensor_get(image, i) * UINT8_MAX, cases[c].want[i], 1e-3))
                fail_msg("case %d has %g at %d", c, lehr_tensor_get(image, i) * UINT8_MAX, i);
    }
}

static void a_large_jpeg_can_be_decoded_whole(void **state) {
    static const uint8_t pixels[64 * 64];
    const workspace *w = *state;
    const char *path = write_jpeg(w->files, "i", (test_image){64, 64, 1, .pixels = pixels});
    lehr_picture picture;
    lehr_memory decoded = {0};
    const lehr_image_options options = {1, {4}, .whole_jpeg = true};
    assert_true(lehr_read_picture(path, &options, false, &picture, &decoded, &(lehr_error){0}));
    lehr_memory_release(&decoded);
    assert_int_equal(picture.height, 64);
}

int main(void) {
    const struct CMUnitTest tests[] = {workspace_test(the_pixels_are_those_of_pillow_and_transformers),
                                       workspace_test(a_large_jpeg_can_be_decoded_whole)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
