#include "support/digits.h"

#include <string.h>

#include <lehr/random.h>
#include <zlib.h>

const char *write_idx(scratch *s, const char *name, lehr_ints shape, const uint8_t *elements) {
    const char *path = scratch_write_text(s, name, "");
    gzFile file = gzopen(path, strstr(name, ".gz") ? "wb" : "wbT");
    assert_non_null(file);
    assert_int_equal(gzwrite(file, (uint8_t[]){0, 0, 8, (uint8_t)shape.count}, 4), 4);
    int64_t count = 1;
    for (int axis = 0; axis < shape.count; axis++) {
        for (int shift = 24; shift >= 0; shift -= 8)
            assert_true(gzputc(file, (uint8_t)(shape.at[axis] >> shift)) >= 0);
        count *= shape.at[axis];
    }
    assert_int_equal(gzwrite(file, elements, (unsigned)count), count);
    assert_int_equal(gzclose(file), Z_OK);
    return path;
}

void write_digits(scratch *s, const char *folder, const char *split, const char *suffix, digits set) {
    const int area = set.side * set.side, band = 256 / set.classes;
    uint8_t *pixels = LEHR_NEW(&s->arena, uint8_t, set.count * area), *labels = LEHR_NEW(&s->arena, uint8_t, set.count);
    lehr_random random = {.seed = (uint64_t)set.count};
    for (int i = 0; i < set.count; i++) {
        labels[i] = (uint8_t)(i % set.classes);
        for (int p = 0; p < area; p++)
            pixels[i * area + p] = (uint8_t)((int64_t)labels[i] * band + lehr_random_below(&random, band));
    }
    write_idx(s, lehr_format(&s->arena, "%s/%s-images-idx3-ubyte%s", folder, split, suffix),
              LEHR_INTS(set.count, set.side, set.side), pixels);
    write_idx(s, lehr_format(&s->arena, "%s/%s-labels-idx1-ubyte%s", folder, split, suffix), LEHR_INTS(set.count),
              labels);
}

void write_digits_recipe(scratch *s) {
    write_digits(s, "digits", "train", ".gz", (digits){.count = 40, .side = 12, .classes = 2});
    write_digits(s, "digits", "t10k", ".gz", (digits){.count = 21, .side = 12, .classes = 2});
    scratch_write_text(s, "recipe.yaml",
                       "model: mnist_model\n"
                       "data:\n"
                       "  path: digits\n"
                       "batch_size: 16\n"
                       "max_duration: 2ep\n"
                       "algorithms:\n"
                       "  label_smoothing: true\n"
                       "  cutmix: true\n"
                       "  channels_last: true\n"
                       "out: run\n");
}
