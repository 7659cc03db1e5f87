/* A folder with a subfolder of images for each class. Only the names are kept, and a batch reads its files. */
#include "data/image/folder.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/files.h"
#include "data/image/picture.h"
#include "runtime/context.h"

enum { MAX_DEPTH = 16, WORKERS = 2 };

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
    int64_t unread_count; /* of images in other formats */
    const char *first_unread;
} listing;

/* Loading. */

static bool load_image(const folder *f, const char *path, lehr_random *random, void *out, lehr_context *context) {
    lehr_picture picture;
    lehr_memory pixels = {0};
    bool well = lehr_read_picture(path, &f->options, random != NULL, &picture, &pixels, &context->error);
    const lehr_extent extent = well ? lehr_output_extent(&f->options, &picture) : f->extent;
    if (extent.height != f->extent.height || extent.width != f->extent.width)
        well = lehr_fail(context, LEHR_ERROR_SHAPE,
                         "%s has %" PRId64 " x %" PRId64 " pixels, but %s has %" PRId64 " x %" PRId64
                         "; set resize, to give all images one size",
                         path, extent.width, extent.height, f->files.at[0].path, f->extent.width, f->extent.height);
    well = well && lehr_transform_picture(&f->options, picture, random, out, &context->error);
    lehr_memory_release(&pixels);
    return well;
}

static lehr_status load(void *user, const int64_t *indices, int64_t count, lehr_batch batch) {
    const folder *f = user;
    lehr_context *context = lehr_tensor_context(batch.inputs);
    bool well = lehr_stack(batch.inputs, count, LEHR_INTS(f->options.channels, f->extent.height, f->extent.width)) &&
                lehr_stack(batch.targets, count, LEHR_SCALAR);
    uint8_t *pixels = lehr_tensor_data(batch.inputs);
    int64_t *classes = lehr_tensor_data(batch.targets);
    for (int64_t i = 0; well && i < count; i++, pixels += f->options.channels * f->extent.height * f->extent.width) {
        const image_file *file = &f->files.at[indices[i]];
        lehr_random random = lehr_sample_random(batch, indices[i]);
        classes[i] = file->label;
        well = load_image(f, file->path, batch.training ? &random : NULL, pixels, context);
    }
    return lehr_take_status(context);
}

/* Listing. */

static bool has_ending(const char *name, const char *const *endings) {
    const char *dot = strrchr(name, '.');
    for (; dot && *endings; endings++)
        if (strcasecmp(dot + 1, *endings) == 0)
            return true;
    return false;
}

static bool is_image(const char *name) {
    return has_ending(name, (const char *const[]){"jpg", "jpeg", "jpe", "jfif", "png", NULL});
}

/* Leaves out what editors, archivers and file servers put among a user's files. */
static int is_the_user_s(const struct dirent *entry) {
    const char *name = entry->d_name;
    return *name != '.' && strcmp(name, "__MACOSX") != 0 && strcmp(name, "@eaDir") != 0;
}

bool lehr_is_class_folder(const char *path) {
    DIR *listed = opendir(path);
    if (!listed)
        return false;
    bool has_images = false, has_folders = false;
    for (const struct dirent *entry; (entry = readdir(listed));) {
        has_images |= is_the_user_s(entry) && is_image(entry->d_name);
        has_folders |= is_the_user_s(entry) && entry->d_type == DT_DIR;
    }
    (void)closedir(listed);
    return has_images && !has_folders;
}

/* Not alphasort, whose order is the locale's. */
static int by_bytes(const struct dirent **a, const struct dirent **b) { return strcmp((*a)->d_name, (*b)->d_name); }

typedef bool visitor(listing *l, const char *path, bool is_folder, int depth);

static bool visit_entries(listing *l, const char *path, visitor *visit, int depth) {
    struct dirent **entries;
    const int count = scandir(path, &entries, is_the_user_s, by_bytes);
    if (count < 0)
        return lehr_file_error(&l->context->error, "list", path, errno);
    bool well = true;
    for (int i = 0; i < count; i++) {
        const char *below = lehr_format(&l->context->arena, "%s/%s", path, entries[i]->d_name);
        well = well && visit(l, below, entries[i]->d_type != DT_REG && lehr_is_folder(below), depth + 1);
        free(entries[i]);
    }
    free(entries);
    return well;
}

static bool visit_within_class(listing *l, const char *path, bool is_folder, int depth) {
    static const char *const unread[] = {"webp", "heic", "heif", "avif", "gif", "bmp",
                                         "tif",  "tiff", "ppm",  "pgm",  NULL};
    if (is_folder && depth > MAX_DEPTH)
        return lehr_fail(l->context, LEHR_ERROR_FILE, "%s is more than %d folders deep; check for a link in a loop",
                         path, MAX_DEPTH);
    if (is_folder)
        return visit_entries(l, path, visit_within_class, depth);
    if (has_ending(path, unread) && l->unread_count++ == 0)
        l->first_unread = path;
    return !is_image(path) || LEHR_PUSH(&l->context->arena, l->folder->files, {path, 0});
}

static bool visit_class(listing *l, const char *path, bool is_folder, int depth) {
    const int first = l->folder->files.count;
    if (!is_folder)
        return true;
    if (!visit_entries(l, path, visit_within_class, depth))
        return false;
    if (l->folder->files.count == first) {
        lehr_warn(l->context, "%s holds no JPEG or PNG file, and is no class", path);
        return true;
    }
    const char *name = lehr_file_name(path);
    const int64_t label = l->like ? lehr_find_class(l->like, name) : l->classes.count;
    if (l->like && label < 0)
        return lehr_fail(l->context, LEHR_ERROR_FILE, "%s is no class of %s; name it like one, or remove it", path,
                         l->like->name);
    for (int i = first; i < l->folder->files.count; i++)
        l->folder->files.at[i].label = label;
    return LEHR_PUSH(&l->context->arena, l->classes, name);
}

static bool list_images(listing *l, const char *path) {
    if (!visit_entries(l, path, visit_class, 0))
        return false;
    if (l->unread_count > 0)
        lehr_warn(l->context, "%s and all other images that are not JPEG or PNG are left out: %" PRId64 " in all",
                  l->first_unread, l->unread_count);
    if (l->folder->files.count > 0)
        return true;
    lehr_fail(l->context, LEHR_ERROR_FILE,
              "%s has no subfolder with JPEG or PNG files; make one for each class, as in %s/cats/1.jpg", path, path);
    return false;
}

static bool measure_first(folder *f, lehr_context *context) {
    lehr_picture picture;
    lehr_memory pixels = {0};
    const bool well = lehr_read_picture(f->files.at[0].path, &f->options, false, &picture, &pixels, &context->error);
    if (well)
        f->extent = lehr_output_extent(&f->options, &picture);
    lehr_memory_release(&pixels);
    return well;
}

lehr_dataset *lehr_image_folder(lehr_context *context, const char *path, const lehr_dataset *like,
                                const lehr_image_options *options) {
    folder f = {0};
    listing l = {.context = context, .like = like, .folder = &f};
    if (!lehr_complete_image_options(context, options, &f.options) || !list_images(&l, path ? path : "") ||
        !measure_first(&f, context))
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
    };
    return lehr_normalize(context, lehr_keep_dataset(context, dataset, sizeof f), f.options.normalization);
}
