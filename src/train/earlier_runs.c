#include "train/earlier_runs.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "data/support.h"
#include "runtime/context.h"
#include "train/checkpoints/folder.h"
#include "train/logs/logs.h"
#include "train/logs/tensorboard.h"
#include "train/messages.h"

#define LOCK_FILE ".lehr-lock"
/* The names of the run's files beyond its results, each ended by a zero byte. */
#define MANIFEST_FILE ".lehr-files"

enum { MAX_MANIFEST_BYTES = 1 << 20 };

typedef LEHR_LIST(const char *) name_list;

/* The checkpoints go first, so that a run that is killed while it moves them is never resumed without its logs. */
static const char *const result_names[] = {
    LEHR_CHECKPOINTS_FOLDER, LEHR_WEIGHTS_FILE, LEHR_JSONL_FILE,    LEHR_CSV_FILE,
    LEHR_TENSORBOARD_FOLDER, LEHR_REPORT_FILE,  LEHR_RESOLVED_FILE,
};

static const char *path_of(lehr_context *context, const char *folder, const char *name) {
    return lehr_format(&context->arena, "%s/%s", folder, name);
}

static bool refuse(lehr_context *context, const char *action, const char *path) {
    return lehr_file_error(&context->error, action, path, errno);
}

bool lehr_is_run_file_name(const char *name) {
    for (const char *slash; !strchr("./", *name); name = slash + 1)
        if (!(slash = strchr(name, '/')))
            return true;
    return false;
}

static void remove_matching(const char *folder, const char *pattern) {
    DIR *entries = opendir(folder);
    if (!entries)
        return;
    for (const struct dirent *entry; (entry = readdir(entries));)
        if (fnmatch(pattern, entry->d_name, 0) == 0)
            (void)unlinkat(dirfd(entries), entry->d_name, 0);
    (void)closedir(entries);
}

/* `name` is a pattern for the file that was being written. */
static void remove_half_written(lehr_context *context, const char *folder, const char *name) {
    remove_matching(folder, lehr_format(&context->arena, "%s.[0-9]*-[0-9]*" LEHR_TEMPORARY_SUFFIX, name));
}

static void sweep(lehr_context *context, const char *folder, const lehr_run_folder_options *options) {
    remove_half_written(context, path_of(context, folder, LEHR_CHECKPOINTS_FOLDER), "step-*");
    remove_half_written(context, folder, MANIFEST_FILE);
    for (int i = 0; i < LEHR_LENGTH(result_names); i++)
        remove_half_written(context, folder, result_names[i]);
    for (int i = 0; i < options->file_count; i++)
        remove_half_written(context, folder, options->files[i].name);
}

/* A file system that has no locks is no reason to stop. */
bool lehr_claim_folder(lehr_context *context, const char *folder, const lehr_run_folder_options *options,
                       lehr_lock *lock) {
    if (!lehr_make_folders(folder, ACCESSPERMS, &context->error))
        return false;
    if (lehr_take_lock(lock, path_of(context, folder, LOCK_FILE), false) == LEHR_LOCK_BUSY)
        return lehr_fail(context, LEHR_ERROR_FILE,
                         "another run is writing to %s; wait for it to end, or use another folder", folder);
    sweep(context, folder, options);
    return !lehr_failed(context);
}

/* An earlier run's files. */

static void add_if_there(lehr_context *context, const char *folder, const char *name, name_list *names) {
    LEHR_EACH (listed, *names) {
        if (strcmp(*listed, name) == 0)
            return;
    }
    struct stat status;
    if (lstat(path_of(context, folder, name), &status) == 0)
        LEHR_PUSH(&context->arena, *names, lehr_format(&context->arena, "%s", name));
}

/* Whether the folder has a manifest. */
static bool add_manifest(lehr_context *context, const char *folder, name_list *names) {
    const char *path = path_of(context, folder, MANIFEST_FILE);
    size_t size = 0;
    char *text = lehr_is_file(path) ? lehr_read_file(path, MAX_MANIFEST_BYTES, &size, &context->error) : NULL;
    if (!text)
        return false;
    for (const char *name = text; name < text + size && !lehr_failed(context); name += strlen(name) + 1)
        if (lehr_is_run_file_name(name))
            add_if_there(context, folder, name, names);
    free(text);
    return true;
}

static bool make_parent(lehr_context *context, const char *path) {
    const char *parent = lehr_format(&context->arena, "%.*s.", (int)(lehr_file_name(path) - path), path);
    return !lehr_failed(context) && lehr_make_folders(parent, ACCESSPERMS, &context->error);
}

/* Of the folders that `name` leads through. */
static void remove_empty_parents(lehr_context *context, const char *folder, const char *name) {
    char *parent = lehr_arena_string(&context->arena, name);
    for (char *slash; parent && (slash = strrchr(parent, '/'));) {
        *slash = '\0';
        (void)rmdir(path_of(context, folder, parent));
    }
}

/* A folder may hold a user's files too. */
static void remove_result(lehr_context *context, const char *folder, const char *name) {
    const char *path = path_of(context, folder, name);
    if (strcmp(name, LEHR_CHECKPOINTS_FOLDER) == 0) {
        lehr_remove_checkpoints((lehr_checkpoint_folder){context, &context->arena, path});
    } else if (strcmp(name, LEHR_TENSORBOARD_FOLDER) == 0) {
        remove_matching(path, LEHR_EVENT_FILES);
        (void)rmdir(path);
    } else if (unlink(path) != 0) {
        refuse(context, "remove", path);
    }
}

/* Makes earlier/N for the first N that is free, and gives its path. */
static const char *make_archive(lehr_context *context, const char *folder) {
    const char *earlier = path_of(context, folder, "earlier");
    if (!lehr_make_folders(earlier, ACCESSPERMS, &context->error))
        return NULL;
    for (int number = 1; !lehr_failed(context); number++) {
        const char *archive = lehr_format(&context->arena, "%s/%d", earlier, number);
        if (mkdir(archive, ACCESSPERMS) == 0)
            return archive;
        if (errno != EEXIST)
            refuse(context, "make the folder", archive);
    }
    return NULL;
}

static void move_result(lehr_context *context, const char *folder, const char *name, const char *archive) {
    const char *from = path_of(context, folder, name), *to = path_of(context, archive, name);
    if (make_parent(context, to) && rename(from, to) != 0)
        refuse(context, "move", from);
}

static bool is_written(const lehr_run_file *file) { return file->bytes || file->is_saved_with_weights; }

/* Without a manifest nothing is known to be lehr's, so nothing is removed. */
bool lehr_clear_folder(lehr_context *context, const char *folder, const lehr_run_folder_options *options) {
    name_list names = {0};
    for (int i = 0; i < LEHR_LENGTH(result_names); i++)
        add_if_there(context, folder, result_names[i], &names);
    const bool had_a_run = names.count > 0, has_manifest = add_manifest(context, folder, &names);
    const int removed = has_manifest && options->overwrite ? names.count : 0;
    for (int i = 0; i < options->file_count; i++)
        if (is_written(&options->files[i]) || (had_a_run && !has_manifest))
            add_if_there(context, folder, options->files[i].name, &names);
    const char *archive = names.count > removed && !lehr_failed(context) ? make_archive(context, folder) : NULL;
    for (int i = 0; i < names.count && !lehr_failed(context); i++) {
        if (i < removed)
            remove_result(context, folder, names.at[i]);
        else
            move_result(context, folder, names.at[i], archive);
        remove_empty_parents(context, folder, names.at[i]);
    }
    if (archive && !lehr_failed(context))
        lehr_say(context, "moved %s to %s",
                 removed > 0 || !had_a_run ? "the files that were in this run's way" : "the results of an earlier run",
                 archive);
    return !lehr_failed(context);
}

/* This run's files. */

static void write_manifest(lehr_context *context, const char *folder, const lehr_run_folder_options *options) {
    lehr_new_file manifest;
    const char *path = path_of(context, folder, MANIFEST_FILE);
    if (lehr_failed(context) || !lehr_new_file_open(&manifest, path, &context->error))
        return;
    for (int i = 0; i < options->file_count; i++)
        if (is_written(&options->files[i]))
            lehr_new_file_write(&manifest, options->files[i].name, strlen(options->files[i].name) + 1);
    lehr_new_file_commit(&manifest, &context->error);
}

bool lehr_write_files(lehr_context *context, const char *folder, const lehr_run_file *files, int count) {
    for (int i = 0; i < count; i++) {
        const char *path = path_of(context, folder, files[i].name);
        if (files[i].bytes && make_parent(context, path))
            lehr_write_file(path, files[i].bytes, files[i].size, &context->error);
    }
    return !lehr_failed(context);
}

bool lehr_write_run_files(lehr_context *context, const char *folder, const lehr_run_folder_options *options) {
    const lehr_run_file recipe = {LEHR_RESOLVED_FILE, options->recipe, options->recipe ? strlen(options->recipe) : 0};
    write_manifest(context, folder, options);
    return lehr_write_files(context, folder, &recipe, 1) &&
           lehr_write_files(context, folder, options->files, options->file_count);
}
