/* The source of a custom model: its .c file, and the headers that it includes in quotes. */
#ifndef LEHR_RECIPE_MODEL_SOURCE_H
#define LEHR_RECIPE_MODEL_SOURCE_H

#include "pretrained/pretrained.h"

#define LEHR_SOURCE_FOLDER "model_source"

typedef struct {
    lehr_run_files files; /* copies for LEHR_SOURCE_FOLDER, laid out so that they include each other */
    const char *main;     /* the name of the .c file's copy; NULL if it can have none */
    uint64_t digest;      /* of the contents, wherever they lie; never 0 once they are read */
} lehr_model_source;

bool lehr_is_source_file(const char *name);
/* In the context's arena. */
bool lehr_read_model_source(lehr_context *context, const char *path, lehr_model_source *source);

#endif
