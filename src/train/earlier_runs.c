#include "train/earlier_runs.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "runtime/context.h"
#include "train/checkpoints/shelf.h"
#include "train/logs/logs.h"
#include "train/messages.h"

#define LOCK_FILE ".lehr-lock"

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

/* `name` is a pattern for the file that was being written. */
static void remove_half_written(lehr_context *context, const char *folder, const char *name) {
    const char *pattern = lehr_format(&context->arena, "%s.[0-9]*-[0-9]*" LEHR_TEMPORARY_SUFFIX, name);
    DIR *entries = opendir(folder);
    if (!entries)
        return;
    for (const struct dirent *entry; (entry = readdir(entries));)
        if (fnmatch(pattern, entry->d_name, 0) == 0)
            (void)unlinkat(dirfd(entries), entry->d_name, 0);
    (void)closedir(entries);
}

static void sweep(lehr_context *context, const char *folder, const lehr_run_folder_options *options) {
    remove_half_written(context, path_of(context, folder, LEHR_CHECKPOINTS_FOLDER), "step-*");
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

typedef LEHR_LIST(const char *) name_list;

static void add_if_there(lehr_context *context, const char *folder, const char *name, name_list *names) {
    struct stat status;
    if (lstat(path_of(context, folder, name), &status) == 0)
        LEHR_PUSH(&context->arena, *names, name);
}

static name_list list_results(lehr_context *context, const char *folder, const lehr_run_folder_options *options) {
    name_list names = {0};
    for (int i = 0; i < LEHR_LENGTH(result_names); i++)
        add_if_there(context, folder, result_names[i], &names);
    const bool had_a_run = names.count > 0;
    for (int i = 0; i < options->file_count; i++)
        if (options->files[i].bytes || had_a_run)
            add_if_there(context, folder, options->files[i].name, &names);
    return names;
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

bool lehr_clear_folder(lehr_context *context, const char *folder, const lehr_run_folder_options *options) {
    const name_list names = list_results(context, folder, options);
    const char *archive = names.count > 0 && !options->overwrite ? make_archive(context, folder) : NULL;
    for (int i = 0; i < names.count && !lehr_failed(context); i++) {
        const char *path = path_of(context, folder, names.at[i]);
        if (!archive)
            lehr_remove_tree(path, &context->error);
        else if (rename(path, path_of(context, archive, names.at[i])) != 0)
            refuse(context, "move", path);
    }
    if (archive && !lehr_failed(context))
        lehr_say(context, "moved the results of an earlier run to %s", archive);
    return !lehr_failed(context);
}
