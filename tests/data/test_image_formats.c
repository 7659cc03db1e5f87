#include <unistd.h>

#include <lehr/image.h>

#include "support/datasets.h"
#include "support/image_files.h"

static lehr_tensor *image_of(const workspace *w, lehr_span bytes) {
    return lehr_read_image(w->context, scratch_write(w->files, "i.jpg", bytes.bytes, bytes.size), NULL);
}

static bool is_the_picture(const lehr_tensor *image) {
    static const int planes[] = {1, 0, 0, 1, 0, 1, 0, 1, 0, 1, 0, 0, 0, 0, 1, 1, 0, 0};
    bool is_same = image && lehr_tensor_count(image) == LEHR_LENGTH(planes) && lehr_tensor_shape(image).at[3] == 3;
    for (int i = 0; is_same && i < LEHR_LENGTH(planes); i++)
        is_same = lehr_tensor_get(image, i) == planes[i];
    return is_same;
}

static void each_format_gives_the_picture_under_any_name(void **state) {
    const workspace *w = *state;
    for (const image_file *file = image_files; file->kind; file++)
        if (!is_the_picture(image_of(w, file->bytes)))
            fail_msg("%s is misread: %s", file->kind, lehr_error_message(w->context));
}

/* The last bytes of some are padding, or say that the file ends. */
static void a_file_that_is_cut_off_is_refused_or_has_all_its_pixels(void **state) {
    const workspace *w = *state;
    for (const image_file *file = image_files; file->kind; file++) {
        const char *path = scratch_write(w->files, "i.jpg", file->bytes.bytes, file->bytes.size);
        for (size_t size = file->bytes.size; size-- > 0;) {
            assert_int_equal(truncate(path, (off_t)size), 0);
            const lehr_tensor *image = lehr_read_image(w->context, path, NULL);
            if (!image)
                assert_pending(w->context, LEHR_ERROR_FILE, "i.jpg");
            else if (!is_the_picture(image))
                fail_msg("%s is misread if it has only %zu bytes", file->kind, size);
        }
    }
}

static void a_folder_leaves_no_image_out(void **state) {
    const workspace *w = *state;
    const lehr_span bytes = image_files[0].bytes;
    for (const char *const *name = NAMES("a/1.WEBP", "a/2.bmp", "a/3.gif", "b/4.tif", "b/5.ppm", "b/6"); *name; name++)
        scratch_write(w->files, *name, bytes.bytes, bytes.size);
    scratch_write_text(w->files, "b/README", "BMW and other cars, in no order");
    assert_holds(all_samples(w, lehr_image_folder(w->context, w->files->path, NULL, NULL)).targets, 0, 0, 0, 1, 1, 1);
    scratch_write_text(w->files, "b/7.avif", "....ftypavif");
    assert_null(lehr_image_folder(w->context, w->files->path, NULL, NULL));
    assert_pending(w->context, LEHR_ERROR_FILE, "b/7.avif is AVIF, which lehr cannot read; convert it");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workspace_test(each_format_gives_the_picture_under_any_name),
        workspace_test(a_file_that_is_cut_off_is_refused_or_has_all_its_pixels),
        workspace_test(a_folder_leaves_no_image_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
