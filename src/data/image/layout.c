#include "data/image/layout.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "data/image/decoder.h"
#include "data/release_0_1.h"
#include "data/support.h"
#include "runtime/context.h"

enum { MAX_WRAPPERS = 4, MAX_DEPTH = 16 };

#define CAPITALS "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define SMALL_LETTERS "abcdefghijklmnopqrstuvwxyz"

/* Names. */

static bool has_ending(const char *path, const char *const *endings) {
    const char *dot = strrchr(lehr_file_name(path), '.');
    return dot && lehr_span_is_among(lehr_span_of(dot + 1), endings);
}

bool lehr_is_named_jpeg_or_png(const char *path) {
    return has_ending(path, (const char *const[]){"jpg", "jpeg", "jpe", "jfif", "png", NULL});
}

bool lehr_is_named_unreadable(const char *path) {
    return has_ending(path, (const char *const[]){"heic", "heif", "avif", "jxl", "jp2", NULL});
}

bool lehr_is_image_file(const char *path) {
    static const char *const others[] = {"webp", "gif", "tif", "tiff", "bmp", "ppm", "pgm", "pnm", NULL};
    if (!strchr(lehr_file_name(path), '.'))
        return lehr_looks_like_image(path);
    return lehr_is_named_jpeg_or_png(path) || has_ending(path, others) || lehr_is_named_unreadable(path);
}

/* The first is the training set. The others are evaluation sets, in the order in which they are preferred. */
static const char *const set_names[][5] = {
    {"train", "training", "trainset", "traindata"},
    {"val"},
    {"valid"},
    {"validation", "validate", "valset"},
    {"dev", "eval", "evaluation"},
    {"test", "testing", "testset", "testdata"},
};

enum { TRAIN, NO_SET = LEHR_LENGTH(set_names) };

/* Empty if there is none. A capital after a small letter starts another. */
static lehr_span first_word(const char *text) {
    text += strcspn(text, CAPITALS SMALL_LETTERS);
    const size_t capitals = strspn(text, CAPITALS);
    return (lehr_span){text, capitals + strspn(text + capitals, SMALL_LETTERS)};
}

/* By any word of the name, as in "Train", "seg_train", "TrainingSet" and "test2017". */
static int set_named(const char *name) {
    for (int set = 0; set < NO_SET; set++)
        for (lehr_span word = first_word(name); word.size > 0; word = first_word(word.bytes + word.size))
            if (lehr_span_is_among(word, set_names[set]))
                return set;
    return NO_SET;
}

/* Listing. */

static int is_visible(const struct dirent *entry) {
    const char *name = entry->d_name;
    return *name != '.' && strcmp(name, "__MACOSX") != 0 && strcmp(name, "@eaDir") != 0;
}

/* Not alphasort, whose order is the locale's. */
static int by_bytes(const struct dirent **a, const struct dirent **b) { return strcmp((*a)->d_name, (*b)->d_name); }

bool lehr_list_folder(lehr_context *context, lehr_arena *arena, const char *path, lehr_entries *entries) {
    *entries = (lehr_entries){0};
    struct dirent **found;
    const int count = scandir(path, &found, is_visible, by_bytes);
    if (count < 0)
        return lehr_file_error(&context->error, "list", path, errno);
    for (int i = 0; i < count; i++) {
        const char *below = lehr_format(arena, "%s/%s", path, found[i]->d_name);
        LEHR_PUSH(arena, *entries, {below, found[i]->d_type != DT_REG && lehr_is_folder(below)});
        free(found[i]);
    }
    free(found);
    return !lehr_failed(context);
}

static bool add_images(lehr_context *context, const char *path, bool (*is_image)(const char *path), int depth,
                       lehr_paths *images) {
    if (depth > MAX_DEPTH)
        return lehr_fail(context, LEHR_ERROR_FILE, "%s is more than %d folders deep; check for a link in a loop", path,
                         MAX_DEPTH);
    lehr_arena *arena = &context->arena, scratch = {.error = arena->error};
    lehr_entries entries;
    bool ok = lehr_list_folder(context, &scratch, path, &entries);
    LEHR_EACH (entry, entries) {
        if (ok && entry->is_folder)
            ok = add_images(context, entry->path, is_image, depth + 1, images);
        else if (ok && is_image(entry->path))
            ok = LEHR_PUSH(arena, *images, lehr_arena_string(arena, entry->path));
    }
    lehr_arena_release(&scratch);
    return !lehr_failed(context);
}

bool lehr_list_images(lehr_context *context, const char *path, bool (*is_image)(const char *path), lehr_paths *images) {
    return add_images(context, path, is_image, 1, images);
}

/* Sets. */

typedef struct {
    const char *path;
    int set;
    bool has_images, has_folders; /* directly in it */
} subfolder;

typedef LEHR_LIST(subfolder) subfolders;

static subfolder look_into(lehr_context *context, const char *path) {
    lehr_arena scratch = {.error = &context->error};
    subfolder s = {.path = path, .set = set_named(lehr_file_name(path))};
    lehr_entries entries;
    lehr_list_folder(context, &scratch, path, &entries);
    LEHR_EACH (entry, entries) {
        s.has_folders |= entry->is_folder;
        s.has_images = s.has_images || (!entry->is_folder && lehr_is_image_file(entry->path));
    }
    lehr_arena_release(&scratch);
    return s;
}

/* It looks into them only where that can matter, so a large folder of plain classes is not listed twice. */
static subfolders list_subfolders(lehr_context *context, const char *root) {
    subfolders all = {0};
    lehr_entries entries;
    bool has_sets = false;
    lehr_list_folder(context, &context->arena, root, &entries);
    LEHR_EACH (entry, entries) {
        if (entry->is_folder && LEHR_PUSH(&context->arena, all, {.path = entry->path, .set = NO_SET}))
            has_sets |= set_named(lehr_file_name(entry->path)) == TRAIN;
    }
    for (int i = 0; (has_sets || all.count == 1) && i < all.count; i++)
        all.at[i] = look_into(context, all.at[i].path);
    return all;
}

static bool has_plain_name(const subfolder *s) {
    return lehr_span_is_among(lehr_span_of(lehr_file_name(s->path)), set_names[s->set]);
}

/* The subfolder with classes that is named as the set; NULL if none is. "train" goes before "train_extra". */
static const subfolder *find_set(lehr_context *context, subfolders all, int set) {
    const subfolder *found = NULL, *rival = NULL;
    LEHR_EACH (s, all) {
        if (s->set != set || !s->has_folders || (found && has_plain_name(found) && !has_plain_name(s)))
            continue;
        rival = found && has_plain_name(found) == has_plain_name(s) ? found : NULL;
        found = s;
    }
    if (rival)
        lehr_fail(context, LEHR_ERROR_FILE, "both %s and %s could be the %s set; name the sets as path and eval_path",
                  rival->path, found->path, set == TRAIN ? "training" : "evaluation");
    return found;
}

/* "train" may also be a class among vehicles, and "train_station" among places. */
static bool is_training_set(const subfolder *train, subfolders all) {
    bool is_among_classes = false;
    LEHR_EACH (s, all) {
        if (s->set != TRAIN && s->set != NO_SET && (s->has_folders || has_plain_name(s) == has_plain_name(train)))
            return true;
        is_among_classes |= s != train && s->has_images;
    }
    return has_plain_name(train) && !(is_among_classes && train->has_images);
}

/* Among many others, "train" and "test" may be classes. */
static bool check_classes(lehr_context *context, const char *root, subfolders all) {
    const subfolder *train = NULL, *eval = NULL;
    int sets = 0;
    LEHR_EACH (s, all) {
        train = s->set == TRAIN ? s : train;
        eval = s->set != TRAIN && s->set != NO_SET ? s : eval;
        sets += s->set != NO_SET;
    }
    return !train || !eval || 2 * sets < all.count ||
           lehr_fail(context, LEHR_ERROR_FILE,
                     "%s and %s are sets, not classes; give each a subfolder for each class, as in %s/train/cats/1.jpg",
                     train->path, eval->path, root);
}

static bool is_wrapper(subfolders all, const lehr_dataset *like) {
    return all.count == 1 && all.at->has_folders && !all.at->has_images &&
           !(like && lehr_find_class(like, lehr_file_name(all.at->path)) >= 0);
}

static const char *unwrap(lehr_context *context, const char *root, const lehr_dataset *like, subfolders *all) {
    *all = list_subfolders(context, root);
    for (int i = 0; i < MAX_WRAPPERS && is_wrapper(*all, like); i++) {
        root = all->at->path;
        *all = list_subfolders(context, root);
    }
    return root;
}

bool lehr_find_image_sets(lehr_context *context, const char *root, const lehr_dataset *like, lehr_image_sets *sets) {
    subfolders all;
    *sets = (lehr_image_sets){.train = unwrap(context, root, like, &all)};
    const subfolder *train = find_set(context, all, TRAIN);
    if (!train || !is_training_set(train, all))
        return !lehr_failed(context) && check_classes(context, sets->train, all);
    *sets = (lehr_image_sets){.train = train->path, .is_split = true};
    for (int set = TRAIN + 1; set < NO_SET && !sets->eval; set++) {
        const subfolder *eval = find_set(context, all, set);
        sets->eval = eval ? eval->path : NULL;
    }
    return !lehr_failed(context);
}

bool lehr_find_image_sets_0_1(lehr_context *context, const char *root, lehr_image_sets *sets) {
    static const char *const eval_names[] = {"val", "valid", "validation", "test"};
    *sets = (lehr_image_sets){.train = root};
    const char *path = lehr_format(&context->arena, "%s/train", root);
    if (!lehr_is_folder(path))
        return !lehr_failed(context);
    const subfolder train = look_into(context, path);
    if (train.has_folders || !train.has_images)
        *sets = (lehr_image_sets){.train = path, .is_split = true};
    for (int i = 0; sets->is_split && !sets->eval && i < LEHR_LENGTH(eval_names); i++) {
        path = lehr_format(&context->arena, "%s/%s", root, eval_names[i]);
        sets->eval = lehr_is_folder(path) ? path : NULL;
    }
    return !lehr_failed(context);
}
