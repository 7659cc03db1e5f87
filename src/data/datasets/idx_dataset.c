/* Labelled images in IDX files, and the folders in which MNIST and its kin come. */
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <sys/stat.h>

#include <lehr/data.h>

#include "base/integers.h"
#include "data/datasets/known_sets.h"
#include "data/support.h"
#include "runtime/context.h"

static lehr_tensor *read_images(lehr_context *context, const char *path) {
    lehr_tensor *images = lehr_read_idx(context, path);
    if (!images)
        return NULL;
    const lehr_ints shape = lehr_tensor_shape(images);
    if (shape.count < 2)
        lehr_fail(context, LEHR_ERROR_SHAPE, "%s holds %s, not images of [N,H,W]; check that it is not the labels",
                  path, lehr_ints_text(&context->arena, shape));
    else if (shape.count == 3)
        lehr_check(context, lehr_tensor_resize(images, LEHR_INTS(shape.at[0], 1, shape.at[1], shape.at[2])));
    return images;
}

static lehr_tensor *read_labels(lehr_context *context, const char *path, int64_t *classes) {
    lehr_tensor *stored = lehr_read_idx(context, path);
    if (!stored)
        return NULL;
    if (lehr_tensor_shape(stored).count != 1)
        lehr_fail(context, LEHR_ERROR_SHAPE, "%s holds %s, not labels of [N]; check that it is not the images", path,
                  lehr_ints_text(&context->arena, lehr_tensor_shape(stored)));
    const int64_t count = lehr_tensor_count(stored);
    lehr_tensor *labels = lehr_failed(context) ? NULL : lehr_tensor_create(context, LEHR_I64, LEHR_INTS(count));
    for (int64_t i = 0; i < count && !lehr_failed(context); i++) {
        const double label = lehr_tensor_get(stored, i);
        if (label >= 0 && label <= INT32_MAX && label == floor(label)) {
            lehr_tensor_set(labels, i, label);
            *classes = lehr_max(*classes, (int64_t)label + 1);
        } else {
            lehr_fail(context, LEHR_ERROR_FILE,
                      "%s has the label %g at position %" PRId64 "; number the classes from 0", path, label, i);
        }
    }
    lehr_tensor_destroy(stored);
    return labels;
}

lehr_dataset *lehr_idx_dataset(lehr_context *context, const char *images_path, const char *labels_path) {
    int64_t classes = 0;
    lehr_tensor *images = read_images(context, images_path);
    lehr_tensor *labels = read_labels(context, labels_path, &classes);
    if (lehr_failed(context))
        return NULL;
    const int64_t count = lehr_tensor_shape(images).at[0];
    if (count != lehr_tensor_count(labels))
        lehr_fail(context, LEHR_ERROR_SHAPE,
                  "%s has %" PRId64 " images but %s has %" PRId64 " labels; use two files of one dataset", images_path,
                  count, labels_path, lehr_tensor_count(labels));
    lehr_dataset *dataset = lehr_tensor_dataset(context, images_path, images, labels);
    if (dataset) {
        dataset->classes = classes;
        dataset->prepare = lehr_prepare_pixels;
    }
    return dataset;
}

/* A file's name is STEM-ENDING. Unpacking can leave a dot in place of the dash, or a folder of the file's name. */
static const char *find_file(lehr_arena *arena, const char *folder, const char *stem, const char *ending) {
    static const char *const suffixes[] = {"", ".gz"};
    for (const char *joint = "-."; *joint; joint++) {
        for (int i = 0; i < LEHR_LENGTH(suffixes); i++) {
            const char *path = lehr_format(arena, "%s/%s%c%s%s", folder, stem, *joint, ending, suffixes[i]);
            struct stat status;
            if (stat(path, &status) == 0 ? !S_ISDIR(status.st_mode) : errno == EACCES)
                return path;
        }
    }
    return NULL;
}

static const char *require_file(lehr_context *context, const char *folder, const char *stem, const char *ending) {
    const char *path = find_file(&context->arena, folder, stem, ending);
    if (!path)
        lehr_fail(context, LEHR_ERROR_FILE,
                  "%s has no %s-%s, plain or .gz; put it there, or name the folder that holds MNIST's four files",
                  folder, stem, ending);
    return path;
}

/* Where the files may be: in the root, or below it as torchvision keeps them. */
static const char *const below[] = {"", "/raw", "/MNIST/raw", "/FashionMNIST/raw", "/KMNIST/raw"};

bool lehr_holds_mnist(lehr_context *context, const char *path) {
    lehr_arena *arena = &context->arena;
    for (int i = 0; i < LEHR_LENGTH(below); i++) {
        const char *folder = lehr_format(arena, "%s%s", path, below[i]);
        if (find_file(arena, folder, "train-images", "idx3-ubyte") &&
            find_file(arena, folder, "train-labels", "idx1-ubyte") &&
            find_file(arena, folder, "t10k-images", "idx3-ubyte") &&
            find_file(arena, folder, "t10k-labels", "idx1-ubyte"))
            return true;
    }
    return false;
}

static const char *find_folder(lehr_context *context, const char *root) {
    struct stat status;
    if (stat(root, &status) != 0 ? errno != EACCES : !S_ISDIR(status.st_mode))
        lehr_fail(context, LEHR_ERROR_FILE,
                  "there is no folder %s; name one that holds MNIST's four files, such as the one that Debian's "
                  "dataset-fashion-mnist installs, or fetch MNIST there with data.download=true",
                  root);
    const char *found = NULL;
    for (int i = 0; i < LEHR_LENGTH(below); i++) {
        const char *folder = lehr_format(&context->arena, "%s%s", root, below[i]);
        if (!find_file(&context->arena, folder, "train-images", "idx3-ubyte"))
            continue;
        if (i == 0)
            return root;
        if (found)
            lehr_fail(context, LEHR_ERROR_FILE, "both %s and %s hold a dataset; name one of them", found, folder);
        found = folder;
    }
    return found ? found : root;
}

lehr_dataset *lehr_mnist_dataset(lehr_context *context, const char *folder, bool training) {
    if (lehr_failed(context))
        return NULL;
    folder = find_folder(context, folder);
    const char *images = require_file(context, folder, training ? "train-images" : "t10k-images", "idx3-ubyte");
    const char *labels = require_file(context, folder, training ? "train-labels" : "t10k-labels", "idx1-ubyte");
    return lehr_idx_dataset(context, images, labels);
}
