/* A data file with random damage is read or refused: never a crash, a leak or a read out of bounds. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support/datasets.h"

enum { ROUNDS = 150, MOST_SAMPLES = 4, DAMAGED_START = 300 };

typedef lehr_dataset *reader(lehr_context *context, const char *path);

static lehr_dataset *read_arrays(lehr_context *context, const char *path) {
    return lehr_array_dataset(context, path, NULL);
}
static lehr_dataset *read_cifar(lehr_context *context, const char *path) {
    return lehr_cifar_dataset(context, path, 10, false);
}
static lehr_dataset *read_csv(lehr_context *context, const char *path) {
    return lehr_csv_dataset(context, path, NULL, NULL);
}
static lehr_dataset *read_jsonl(lehr_context *context, const char *path) {
    return lehr_jsonl_dataset(context, path, NULL);
}

static lehr_dataset *read_images(lehr_context *context, const char *path) {
    return lehr_image_folder(context, path, NULL, &(lehr_image_options){.resize = {3}});
}

/* The file is its own text. */
static lehr_dataset *read_tokenizer(lehr_context *context, const char *path) {
    return lehr_text_dataset(context, path, &(lehr_text_options){.tokenizer = lehr_read_tokenizer(context, path)});
}

static void damage(lehr_random *random, char *bytes, size_t *size) {
    for (int64_t left = 1 + lehr_random_below(random, 3); left > 0 && *size > 0; left--) {
        const int64_t reach = lehr_random_below(random, 2) && *size > DAMAGED_START ? DAMAGED_START : (int64_t)*size;
        const size_t place = (size_t)lehr_random_below(random, reach), other = (size_t)lehr_random_below(random, reach);
        const int64_t kind = lehr_random_below(random, 8);
        if (kind == 0)
            *size = place;
        else if (kind == 1)
            memmove(bytes + place, bytes + place + 1, --*size - place);
        else
            bytes[place] = (char)(kind < 5    ? bytes[other]
                                  : kind == 5 ? bytes[place] + 1
                                              : (int)lehr_random_bits(random));
    }
}

static bool is_read(scratch *s, reader *read, const char *path) {
    const workspace w = {lehr_context_create(), s};
    const lehr_dataset *data = read(w.context, path);
    for (int64_t i = 0; data && i < data->count && i < MOST_SAMPLES; i++)
        try_samples(&w, data, LEHR_INTS(data->count - 1 - i), (lehr_batch){0});
    const bool well = !lehr_failed(w.context);
    assert_true(well ? data != NULL : strlen(lehr_error_message(w.context)) > 0);
    lehr_context_destroy(w.context);
    return well;
}

static void try_damage(scratch *s, reader *read, const char *place, const char *file) {
    const char *count = getenv("LEHR_FUZZ_COUNT"), *path = scratch_path(s, place);
    const lehr_span whole = read_span(s, file);
    char *bytes = LEHR_NEW(&s->arena, char, whole.size);
    assert_true(is_read(s, read, path));
    const int descriptor = open(scratch_path(s, file), O_WRONLY); /* scratch_write would wait for the disk */
    int refusals = 0;
    for (long round = 0; round < (count ? strtol(count, NULL, 10) : ROUNDS); round++) {
        size_t size = whole.size;
        damage(&(lehr_random){.seed = (uint64_t)round}, memcpy(bytes, whole.bytes, size), &size);
        assert_true(pwrite(descriptor, bytes, size, 0) == (ssize_t)size && ftruncate(descriptor, (off_t)size) == 0);
        refusals += !is_read(s, read, path);
    }
    assert_true(close(descriptor) == 0 && refusals > 0);
    scratch_write(s, file, whole.bytes, whole.size);
}

static void arrays(void **state) {
    scratch *s = *state;
    const lehr_span npy = npy_bytes(s, "'descr': '|u1', 'fortran_order': True, 'shape': (2, 1, 3)", "\1\2\3\4\5\6", 6);
    scratch_write(s, "x.npy", npy.bytes, npy.size);
    scratch_write(s, "y.npy", npy.bytes, npy.size);
    try_damage(s, read_arrays, ".", "x.npy");
    try_damage(s, read_arrays, "a.npz", write_archive(s, "a.npz", (const char *const[]){"x.npy", "y.npy", NULL}));
    try_damage(s, read_arrays, "a.zip", write_archive(s, "a.zip", (const char *const[]){"x.npy", "y.npy", NULL}));
}

static void pickles(void **state) {
    scratch *s = *state;
    write_cifar10(s, "py", true);
    try_damage(s, read_cifar, "py", "py/test_batch");
    try_damage(s, read_cifar, "py", "py/batches.meta");
    try_damage(s, read_cifar, "a.tar.gz", write_archive(s, "a.tar.gz", (const char *const[]){"py/test_batch", NULL}));
}

static void images(void **state) {
    const test_image image = {
        3, 2, 4, (const uint8_t *)"any twenty-four bytes do", .orientation = 6, .is_spread = true};
    try_damage(*state, read_images, "jpeg", write_jpeg(*state, "jpeg/a/1.jpg", image));
    try_damage(*state, read_images, "png", write_png(*state, "png/a/1.png", image));
}

static void texts(void **state) {
    scratch *s = *state;
    try_damage(s, read_csv, "t",
               scratch_write_text(s, "t", "Title\r\na;\"b\";y\r\n1,5; 2;\"x \"\"\"\r\n\r\n3;4;z\r\n"));
    try_damage(s, read_jsonl, "t",
               scratch_write_text(s, "t", "{\"text\": \"ab\\n\"}\n\n{\"n\": 1, \"text\": \"é\"}\n"));
    try_damage(s, read_tokenizer, "t", write_tokenizer(s, "t", "{}"));
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(arrays), scratch_test(pickles), scratch_test(images),
                                       scratch_test(texts)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
