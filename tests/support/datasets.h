/* Loading datasets, and writing the files that they read. A writer gives the full path. */
#ifndef LEHR_TESTS_DATASETS_H
#define LEHR_TESTS_DATASETS_H

#include "data/support.h"
#include "support/workspace.h"

#define LITERAL(string) ((lehr_span){string, sizeof(string) - 1})
#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Loads into new tensors, with the other fields of `like`. Any error is left pending. */
lehr_batch try_samples(const workspace *w, const lehr_dataset *data, lehr_ints indices, lehr_batch like);
/* All samples, as in evaluation. */
lehr_batch all_samples(const workspace *w, const lehr_dataset *data);
/* What the model sees of a batch. */
lehr_tensor *prepared_inputs(const workspace *w, const lehr_dataset *data, lehr_batch batch);
bool same_tensors(const lehr_tensor *a, const lehr_tensor *b);

lehr_span read_span(scratch *s, const char *name);
lehr_span joined_spans(scratch *s, lehr_span a, lehr_span b);

typedef struct {
    int height, width, channels; /* grey, grey and alpha, RGB, or RGBA; in a JPEG, 4 is CMYK as Adobe stores it */
    const uint8_t *pixels;
    int orientation;         /* for EXIF, if not 0 */
    bool is_wide, is_spread; /* 16 bits, big-endian; interlaced or progressive */
} test_image;

const char *write_png(scratch *s, const char *name, test_image image);
const char *write_jpeg(scratch *s, const char *name, test_image image);

/* A .npy file's bytes, for a header such as "'descr': '<f4', 'fortran_order': False, 'shape': (3,)". */
lehr_span npy_bytes(scratch *s, const char *header, const void *elements, size_t size);
/* Packs the files `members`, which end with NULL, by the name's ending: .tar.gz, .tar, .npz, or .zip for a deflated
 * one.
 */
const char *write_archive(scratch *s, const char *name, const char *const *members);

/* Writes the batches of CIFAR-10 into `folder`, with 2 images each. Image i of the training set, and then of the test
 * set, has the class i % 10 and the bytes cifar_pixel(i, 0 .. 3071). */
void write_cifar10(scratch *s, const char *folder, bool as_pickles);
uint8_t cifar_pixel(int image, int place);

/* A tokenizer.json with the bytes as the ids 0 to 255, then the tokens " t", "he", " the", "aa", "12" and "\n\n", and
 * "<|endoftext|>" as 262. The keys of the JSON object `changes` replace its own, and those of its model. */
const char *write_tokenizer(scratch *s, const char *name, const char *changes);

#endif
