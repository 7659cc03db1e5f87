/* A folder with a subfolder of images for each class. Only the names are kept, and a batch reads its files. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include <xxhash.h>

#include "base/files.h"
#include "base/integers.h"
#include "data/image/layout.h"
#include "data/image/picture.h"
#include "data/normalize.h"
#include "data/release_0_1.h"
#include "runtime/context.h"

enum { WORKERS = 2, HASHED_PIECES = 3, PIECE_BYTES = 8192 };

typedef struct {
    const char *path;
    int64_t label;
} image_file;

typedef struct {
    lehr_image_options options;
    lehr_extent extent;
    LEHR_LIST(image_file) files;
} folder;

typedef struct {
    lehr_context *context;
    const lehr_dataset *like;
    folder *folder;
    LEHR_LIST(const char *) classes;
    bool (*is_image)(const char *path);
} listing;

/* Loading. */

static bool load_image(const folder *f, const char *path, lehr_random *random, void *out, lehr_context *context) {
    lehr_picture picture;
    lehr_memory pixels = {0};
    bool ok = lehr_read_picture(path, &f->options, random != NULL, &picture, &pixels, &context->error);
    const lehr_extent extent = ok ? lehr_output_extent(&f->options, &picture) : f->extent;
    if (extent.height != f->extent.height || extent.width != f->extent.width)
        ok = lehr_fail(context, LEHR_ERROR_SHAPE,
                       "%s has %" PRId64 " x %" PRId64 " pixels, but %s has %" PRId64 " x %" PRId64
                       "; set resize, to give all images one size",
                       path, extent.width, extent.height, f->files.at[0].path, f->extent.width, f->extent.height);
    ok = ok && lehr_transform_picture(&f->options, picture, random, out, &context->error);
    lehr_memory_release(&pixels);
    return ok;
}

static lehr_status load(void *user, const int64_t *indices, int64_t count, lehr_batch batch) {
    const folder *f = user;
    lehr_context *context = lehr_tensor_context(batch.inputs);
    bool ok = lehr_stack(batch.inputs, count, LEHR_INTS(f->options.channels, f->extent.height, f->extent.width)) &&
              lehr_stack(batch.targets, count, LEHR_SCALAR);
    uint8_t *pixels = lehr_tensor_data(batch.inputs);
    int64_t *classes = lehr_tensor_data(batch.targets);
    for (int64_t i = 0; ok && i < count; i++, pixels += f->options.channels * f->extent.height * f->extent.width) {
        const image_file *file = &f->files.at[indices[i]];
        lehr_random random = lehr_sample_random(batch, indices[i]);
        classes[i] = file->label;
        ok = load_image(f, file->path, batch.training ? &random : NULL, pixels, context);
    }
    return lehr_take_status(context);
}

/* Identity. */

const char *lehr_image_path(const lehr_dataset *data, int64_t index) {
    data = lehr_before_normalization(data);
    return data->load == load ? ((const folder *)data->user)->files.at[index].path : NULL;
}

/* Its size, its start, its middle and its end tell an image from others, and spare a pass over all the data. */
static bool hash_file(lehr_context *context, const char *path, uint64_t *hash) {
    struct stat status;
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    bool ok = file >= 0 && fstat(file, &status) == 0;
    *hash = ok ? (uint64_t)status.st_size : 0;
    for (int i = 0; ok && i < (status.st_size > PIECE_BYTES ? HASHED_PIECES : 1); i++) {
        char piece[PIECE_BYTES];
        const off_t start = lehr_max(status.st_size - PIECE_BYTES, 0) * i / (HASHED_PIECES - 1);
        const ssize_t size = pread(file, piece, sizeof piece, start);
        ok = size >= 0;
        *hash = ok ? XXH3_64bits_withSeed(piece, (size_t)size, *hash) : 0;
    }
    if (!ok)
        lehr_file_error(&context->error, "read", path, errno);
    if (file >= 0)
        (void)close(file);
    return ok;
}

static bool identify(void *user, lehr_context *context, const int64_t *indices, int64_t count, lehr_sample_id *ids) {
    const folder *f = user;
    for (int64_t i = 0; i < count; i++) {
        const image_file *file = &f->files.at[indices[i]];
        ids[i].targets = XXH3_64bits(&file->label, sizeof file->label);
        if (!hash_file(context, file->path, &ids[i].inputs))
            return false;
    }
    return true;
}

/* Listing. */

static bool add_class(listing *l, const char *path) {
    lehr_paths found = {0};
    if (!lehr_list_images(l->context, path, l->is_image, &found))
        return false;
    if (found.count == 0) {
        lehr_warn(l->context, "%s holds no image, and is no class", path);
        return true;
    }
    const char *name = lehr_file_name(path);
    const int64_t label = l->like ? lehr_find_class(l->like, name) : l->classes.count;
    if (l->like && label < 0)
        return lehr_fail(l->context, LEHR_ERROR_FILE, "%s is no class of %s; name it like one, or remove it", path,
                         l->like->name);
    LEHR_EACH (image, found)
        LEHR_PUSH(&l->context->arena, l->folder->files, {*image, label});
    return LEHR_PUSH(&l->context->arena, l->classes, name);
}

static bool list_images(listing *l, const char *path) {
    lehr_entries entries;
    bool ok = lehr_list_folder(l->context, &l->context->arena, path, &entries);
    LEHR_EACH (entry, entries)
        ok = ok && (!entry->is_folder || add_class(l, entry->path));
    if (ok && l->folder->files.count > 0)
        return true;
    lehr_fail(l->context, LEHR_ERROR_FILE,
              "%s has no subfolder with images; make one for each class, as in %s/cats/1.jpg", path, path);
    return false;
}

/* The first gives the size. Those that are named like a format without a decoder fail now, and not within an epoch. */
static bool try_images(folder *f, lehr_context *context) {
    lehr_memory pixels = {0};
    bool ok = true;
    for (int i = 0; ok && i < f->files.count; i++) {
        lehr_picture picture;
        if (i == 0 || lehr_is_named_unreadable(f->files.at[i].path))
            ok = lehr_read_picture(f->files.at[i].path, &f->options, false, &picture, &pixels, &context->error);
        if (i == 0 && ok)
            f->extent = lehr_output_extent(&f->options, &picture);
    }
    lehr_memory_release(&pixels);
    return ok;
}

static lehr_dataset *read_classes(lehr_context *context, const char *path, const lehr_dataset *like,
                                  const lehr_image_options *options, bool (*is_image)(const char *path)) {
    folder f = {0};
    listing l = {.context = context, .like = like, .folder = &f, .is_image = is_image};
    if (!lehr_complete_image_options(context, options, &f.options) || !list_images(&l, path) ||
        !try_images(&f, context))
        return NULL;
    const lehr_dataset dataset = {
        .name = path,
        .count = f.files.count,
        .classes = like ? like->classes : l.classes.count,
        .class_names = like ? like->class_names : l.classes.at,
        .input_dtype = LEHR_U8,
        .target_dtype = LEHR_I64,
        .load = load,
        .prepare = lehr_prepare_pixels,
        .user = &f,
        .workers = WORKERS,
        .identify = identify,
    };
    return lehr_normalize(context, lehr_keep_dataset(context, dataset, sizeof f), f.options.normalization);
}

lehr_dataset *lehr_image_folder(lehr_context *context, const char *path, const lehr_dataset *like,
                                const lehr_image_options *options) {
    lehr_image_sets sets;
    if (lehr_failed(context) || !lehr_find_image_sets(context, path ? path : "", like, &sets))
        return NULL;
    if (!sets.is_split)
        return read_classes(context, sets.train, like, options, lehr_is_image_file);
    lehr_fail(context, LEHR_ERROR_FILE, "%s holds sets, not classes; name one of them, such as %s", path,
              like && sets.eval ? sets.eval : sets.train);
    return NULL;
}

lehr_dataset *lehr_image_folder_0_1(lehr_context *context, const char *path, const lehr_dataset *like,
                                    const lehr_image_options *options) {
    return read_classes(context, path, like, options, lehr_is_named_jpeg_or_png);
}
