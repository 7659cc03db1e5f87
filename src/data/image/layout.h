/* How people lay out a folder of images: classes, perhaps within a training and an evaluation set. */
#ifndef LEHR_DATA_IMAGE_LAYOUT_H
#define LEHR_DATA_IMAGE_LAYOUT_H

#include <lehr/data.h>

#include "base/arena.h"

typedef struct {
    const char *path;
    bool is_folder;
} lehr_entry;

typedef LEHR_LIST(lehr_entry) lehr_entries;

/* Lists a folder, sorted bytewise, without the files that editors, archivers and file servers add. */
bool lehr_list_folder(lehr_context *context, lehr_arena *arena, const char *path, lehr_entries *entries);

typedef LEHR_LIST(const char *) lehr_paths;

/* Adds the images in and below a folder, in that order, to a list in the context's arena. */
bool lehr_list_images(lehr_context *context, const char *path, bool (*is_image)(const char *path), lehr_paths *images);
/* The file of a sample; NULL unless the dataset is one of lehr_image_folder. */
const char *lehr_image_path(const lehr_dataset *data, int64_t index);

/* By the name's ending. */
bool lehr_is_named_jpeg_or_png(const char *path);
/* Likewise for a format of images that lehr has no decoder for. */
bool lehr_is_named_unreadable(const char *path);
/* An image of any format: by the name's ending, or without one by its first bytes. */
bool lehr_is_image_file(const char *path);

typedef struct {
    const char *train; /* the folder whose subfolders are the classes */
    const char *eval;  /* likewise; NULL if there is none */
    bool is_split;     /* `train` is named as a training set */
} lehr_image_sets;

/* Looks for sets such as train/ and val/ in `root`, and below a single wrapper folder such as an archive leaves. A
 * class of `like`, which may be NULL, is never taken for a wrapper. Fails if the layout is ambiguous. */
bool lehr_find_image_sets(lehr_context *context, const char *root, const lehr_dataset *like, lehr_image_sets *sets);

#endif
