/* The datasets that lehr knows by name: where their files lie, and where they come from. */
#ifndef LEHR_DATA_DATASETS_KNOWN_SETS_H
#define LEHR_DATA_DATASETS_KNOWN_SETS_H

#include "base/arena.h"

/* Whether the dataset's own reader would find all of its files at `path`. */
bool lehr_holds_mnist(lehr_context *context, const char *path);
bool lehr_holds_cifar10(lehr_context *context, const char *path);
bool lehr_holds_cifar100(lehr_context *context, const char *path);

enum { LEHR_MAX_SET_FILES = 4 };

typedef struct {
    const char *name, *address;
    bool (*is_held)(lehr_context *context, const char *path);
    struct {
        const char *name, *sha256;
    } files[LEHR_MAX_SET_FILES];
} lehr_known_set;

/* `mirror` may be NULL. */
bool lehr_download_set(lehr_context *context, const lehr_known_set *set, const char *folder, const char *mirror);

#endif
