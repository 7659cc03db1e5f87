/* What a run leaves behind: logs, checkpoints and weights. Part of liblehr_train. docs/results.md has the formats. */
#ifndef LEHR_RUN_FOLDER_H
#define LEHR_RUN_FOLDER_H

#include "train.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    const char *name;
    const void *bytes;
    size_t size;
} lehr_run_file;

#ifdef __cplusplus
}
#endif
#endif
