#include "train/checkpoints/folder.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "data/support.h"
#include "runtime/context.h"
#include "train/checkpoints/checkpoint.h"

#define NAME_PREFIX "step-"
#define BEST_NAME "best.safetensors"

typedef LEHR_LIST(int64_t) step_list;

static const char *name_of(lehr_checkpoint_folder folder, int64_t step) {
    return lehr_format(folder.arena, NAME_PREFIX "%08" PRId64 ".safetensors", step);
}

static const char *path_of(lehr_checkpoint_folder folder, const char *name) {
    return lehr_format(folder.arena, "%s/%s", folder.path, name);
}

const char *lehr_checkpoint_path(lehr_checkpoint_folder folder, int64_t step) {
    return path_of(folder, name_of(folder, step));
}

static bool refuse(lehr_checkpoint_folder folder, const char *action, const char *path) {
    return lehr_file_error(&folder.context->error, action, path, errno);
}

static int latest_first(const void *left, const void *right) {
    const int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a < b) - (a > b);
}

/* Only a name that lehr_checkpoint_path gives counts: not a half-written file, nor a user's copy. */
static step_list list_steps(lehr_checkpoint_folder folder) {
    step_list steps = {0};
    DIR *entries = opendir(folder.path);
    if (!entries) {
        if (errno != ENOENT)
            refuse(folder, "read", folder.path);
        return steps;
    }
    for (const struct dirent *entry; (entry = readdir(entries));) {
        const bool has_prefix = strncmp(entry->d_name, NAME_PREFIX, strlen(NAME_PREFIX)) == 0;
        const int64_t step = has_prefix ? strtoll(entry->d_name + strlen(NAME_PREFIX), NULL, 10) : 0;
        if (step > 0 && strcmp(entry->d_name, name_of(folder, step)) == 0)
            LEHR_PUSH(folder.arena, steps, step);
    }
    (void)closedir(entries);
    if (steps.count > 0)
        qsort(steps.at, (size_t)steps.count, sizeof *steps.at, latest_first);
    return steps;
}

const char *const *lehr_checkpoint_paths(lehr_checkpoint_folder folder) {
    static const char *const none[] = {NULL};
    const step_list steps = list_steps(folder);
    const char **paths = LEHR_NEW(folder.arena, const char *, steps.count + 1);
    for (int i = 0; paths && i < steps.count; i++)
        paths[i] = lehr_checkpoint_path(folder, steps.at[i]);
    return paths ? paths : none;
}

static bool set_damaged_aside(lehr_checkpoint_folder folder, const char *path) {
    const char *aside = lehr_format(folder.arena, "%s.damaged", path);
    if (rename(path, aside) != 0)
        return refuse(folder, "move", path);
    lehr_warn(folder.context, "the checkpoint %s is damaged, so an earlier one is used; it is now %s", path,
              lehr_file_name(aside));
    return true;
}

const char *lehr_latest_checkpoint(lehr_checkpoint_folder folder) {
    const step_list steps = list_steps(folder);
    for (int i = 0; i < steps.count && !lehr_failed(folder.context); i++) {
        const char *path = lehr_checkpoint_path(folder, steps.at[i]);
        const lehr_checkpoint_health health = lehr_check_checkpoint(folder.context, path);
        const bool is_sure = folder.context->error.status != LEHR_ERROR_MEMORY;
        if (health == LEHR_CHECKPOINT_DAMAGED && is_sure && i + 1 < steps.count)
            (void)lehr_take_status(folder.context);
        if (health != LEHR_CHECKPOINT_SOUND)
            continue;
        for (int later = 0; later < i; later++)
            set_damaged_aside(folder, lehr_checkpoint_path(folder, steps.at[later]));
        return path;
    }
    return NULL;
}

/* A file system without links is no reason to stop, as the checkpoint itself is kept. */
static void point_at_best(lehr_checkpoint_folder folder, int64_t step) {
    const char *link = path_of(folder, BEST_NAME), *draft = path_of(folder, BEST_NAME LEHR_TEMPORARY_SUFFIX);
    char target[PATH_MAX] = "";
    const bool is_link = readlink(link, target, sizeof target - 1) > 0;
    const char *name = name_of(folder, step), *best = path_of(folder, name);
    if (lehr_failed(folder.context))
        return;
    if (!lehr_is_file(best)) {
        if (is_link)
            (void)unlink(link);
        return;
    }
    (void)unlink(draft);
    if (!is_link && access(link, F_OK) == 0) /* a user's own copy */
        return;
    if (strcmp(target, name) != 0 && (symlink(name, draft) != 0 || rename(draft, link) != 0))
        lehr_warn(folder.context, "cannot make the link %s (%s); the best checkpoint is %s", link, strerror(errno),
                  name);
}

bool lehr_prune_checkpoints(lehr_checkpoint_folder folder, int keep, int64_t best_step) {
    point_at_best(folder, best_step);
    const step_list steps = list_steps(folder);
    for (int i = keep; i >= 0 && i < steps.count; i++) {
        const char *path = lehr_checkpoint_path(folder, steps.at[i]);
        if (steps.at[i] != best_step && unlink(path) != 0)
            refuse(folder, "remove", path);
    }
    return !lehr_failed(folder.context);
}

bool lehr_remove_checkpoints(lehr_checkpoint_folder folder) {
    if (lehr_prune_checkpoints(folder, 0, 0))
        (void)rmdir(folder.path);
    return !lehr_failed(folder.context);
}
