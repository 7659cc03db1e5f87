/* Small, learnable datasets in MNIST's files. */
#ifndef LEHR_TESTS_DIGITS_H
#define LEHR_TESTS_DIGITS_H

#include <lehr/tensor.h>

#include "support/scratch.h"

/* An IDX file of bytes, gzipped if the name ends in ".gz". Gives the full path. */
const char *write_idx(scratch *s, const char *name, lehr_ints shape, const uint8_t *elements);

typedef struct {
    int count, side, classes;
} digits;

/* Writes FOLDER/SPLIT-images-idx3-ubyte and its labels, with `suffix`. Sample i has the class i % classes, and is the
 * brighter the higher its class. */
void write_digits(scratch *s, const char *folder, const char *split, const char *suffix, digits set);

/* Writes recipe.yaml, with all three algorithms, and its data: 2 epochs of 40 samples in batches of 16, out in "run".
 */
void write_digits_recipe(scratch *s);

#endif
