#include "train/checkpoints/shelf.h"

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

static const char *name_of(lehr_shelf shelf, int64_t step) {
    return lehr_format(shelf.arena, NAME_PREFIX "%08" PRId64 ".safetensors", step);
}

static const char *path_of(lehr_shelf shelf, const char *name) {
    return lehr_format(shelf.arena, "%s/%s", shelf.folder, name);
}

const char *lehr_shelf_path(lehr_shelf shelf, int64_t step) { return path_of(shelf, name_of(shelf, step)); }

static bool refuse(lehr_shelf shelf, const char *action, const char *path) {
    return lehr_file_error(&shelf.context->error, action, path, errno);
}

static int latest_first(const void *left, const void *right) {
    const int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a < b) - (a > b);
}

/* Only a name that lehr_shelf_path gives counts: not a half-written file, nor a user's copy. */
static step_list list_steps(lehr_shelf shelf) {
    step_list steps = {0};
    DIR *entries = opendir(shelf.folder);
    if (!entries) {
        if (errno != ENOENT)
            refuse(shelf, "read", shelf.folder);
        return steps;
    }
    for (const struct dirent *entry; (entry = readdir(entries));) {
        const bool has_prefix = strncmp(entry->d_name, NAME_PREFIX, strlen(NAME_PREFIX)) == 0;
        const int64_t step = has_prefix ? strtoll(entry->d_name + strlen(NAME_PREFIX), NULL, 10) : 0;
        if (step > 0 && strcmp(entry->d_name, name_of(shelf, step)) == 0)
            LEHR_PUSH(shelf.arena, steps, step);
    }
    (void)closedir(entries);
    if (steps.count > 0)
        qsort(steps.at, (size_t)steps.count, sizeof *steps.at, latest_first);
    return steps;
}

const char *const *lehr_list_shelf(lehr_shelf shelf) {
    static const char *const none[] = {NULL};
    const step_list steps = list_steps(shelf);
    const char **paths = LEHR_NEW(shelf.arena, const char *, steps.count + 1);
    for (int i = 0; paths && i < steps.count; i++)
        paths[i] = lehr_shelf_path(shelf, steps.at[i]);
    return paths ? paths : none;
}

static bool set_damaged_aside(lehr_shelf shelf, const char *path) {
    const char *aside = lehr_format(shelf.arena, "%s.damaged", path);
    if (rename(path, aside) != 0)
        return refuse(shelf, "move", path);
    lehr_warn(shelf.context, "the checkpoint %s is damaged, so an earlier one is used; it is now %s", path,
              lehr_file_name(aside));
    return true;
}

const char *lehr_latest_on_shelf(lehr_shelf shelf) {
    const step_list steps = list_steps(shelf);
    for (int i = 0; i < steps.count && !lehr_failed(shelf.context); i++) {
        const char *path = lehr_shelf_path(shelf, steps.at[i]);
        const lehr_checkpoint_health health = lehr_check_checkpoint(shelf.context, path);
        const bool is_sure = shelf.context->error.status != LEHR_ERROR_MEMORY;
        if (health == LEHR_CHECKPOINT_DAMAGED && is_sure && i + 1 < steps.count)
            (void)lehr_take_status(shelf.context);
        if (health != LEHR_CHECKPOINT_SOUND)
            continue;
        for (int later = 0; later < i; later++)
            set_damaged_aside(shelf, lehr_shelf_path(shelf, steps.at[later]));
        return path;
    }
    return NULL;
}

/* A file system without links is no reason to stop, as the checkpoint itself is kept. */
static void point_at_best(lehr_shelf shelf, int64_t step) {
    const char *link = path_of(shelf, BEST_NAME), *draft = path_of(shelf, BEST_NAME LEHR_TEMPORARY_SUFFIX);
    char target[PATH_MAX] = "";
    const bool is_link = readlink(link, target, sizeof target - 1) > 0;
    const char *name = name_of(shelf, step), *best = path_of(shelf, name);
    if (lehr_failed(shelf.context))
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
        lehr_warn(shelf.context, "cannot make the link %s (%s); the best checkpoint is %s", link, strerror(errno),
                  name);
}

bool lehr_tidy_shelf(lehr_shelf shelf, int keep, int64_t best_step) {
    point_at_best(shelf, best_step);
    const step_list steps = list_steps(shelf);
    for (int i = keep; i >= 0 && i < steps.count; i++) {
        const char *path = lehr_shelf_path(shelf, steps.at[i]);
        if (steps.at[i] != best_step && unlink(path) != 0)
            refuse(shelf, "remove", path);
    }
    return !lehr_failed(shelf.context);
}

bool lehr_empty_shelf(lehr_shelf shelf) {
    if (lehr_tidy_shelf(shelf, 0, 0))
        (void)rmdir(shelf.folder);
    return !lehr_failed(shelf.context);
}
