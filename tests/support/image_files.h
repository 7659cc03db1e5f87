/* One small picture in each of the formats that the tests have no writer for. */
#ifndef LEHR_TESTS_IMAGE_FILES_H
#define LEHR_TESTS_IMAGE_FILES_H

#include "data/support.h"

typedef struct {
    const char *kind;
    lehr_span bytes;
} image_file;

/* Each shows red, green and blue above white, black and red. In some the white is a transparent pixel, and some are
 * stored turned. A NULL kind ends them. */
extern const image_file image_files[];

#endif
