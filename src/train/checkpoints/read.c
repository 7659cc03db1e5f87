/* Rank 0 checks that the file fits the run, and only then does anything change. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include <lehr/dist.h>
#include <lehr/run_folder.h>
#include <zlib.h>

#include "base/integers.h"
#include "data/formats/safetensors.h"
#include "data/state.h"
#include "data/support.h"
#include "optim/optimizer.h"
#include "runtime/ranks.h"
#include "runtime/sharding.h"
#include "train/checkpoints/checkpoint.h"

#define MAX_POSITION 0x1p53
#define REMEDY "resume with the recipe that made it, or take only its weights, with model.pretrained"

/* Integrity checks. */

static bool has_known_version(lehr_safetensors *file) {
    const char *version = lehr_safetensors_metadata(file, LEHR_CHECKPOINT_KEY);
    if (!version)
        return lehr_fail(file->context, LEHR_ERROR_FILE,
                         "%s holds tensors, but is no checkpoint; take one from a run's checkpoints folder, or start "
                         "from these weights with model.pretrained",
                         file->path);
    char *end;
    const long number = strtol(version, &end, 10);
    return (!*end && number >= 1 && number <= LEHR_CHECKPOINT_VERSION) ||
           lehr_fail(file->context, LEHR_ERROR_FILE,
                     "%s is a checkpoint of version %.20s, and lehr " LEHR_VERSION
                     " reads those up to %d; use a newer lehr",
                     file->path, version, LEHR_CHECKPOINT_VERSION);
}

static bool has_its_checksum(lehr_safetensors *file) {
    enum { CHUNK = 1 << 20 };
    const int64_t size = file->tensors.count > 0 ? file->tensors.at[file->tensors.count - 1].end : 0;
    Bytef *bytes = LEHR_NEW(&file->arena, Bytef, lehr_min(CHUNK, size));
    uLong checksum = 0;
    for (int64_t done = 0; done < size; done += CHUNK) {
        const size_t now = (size_t)lehr_min(CHUNK, size - done);
        if (!bytes || !lehr_safetensors_read_bytes(file, done, bytes, now))
            return false;
        checksum = crc32_z(checksum, bytes, now);
    }
    const char *stored = lehr_safetensors_metadata(file, LEHR_CHECKSUM_KEY);
    char found[sizeof "01234567"];
    (void)snprintf(found, sizeof found, "%08lx", checksum);
    file->is_invalid = !stored || strcmp(stored, found) != 0;
    return !file->is_invalid ||
           lehr_fail(file->context, LEHR_ERROR_FILE,
                     "%s is damaged: its data does not have its checksum; use another checkpoint", file->path);
}

/* Release 0.1 wrote no header checksum. */
static bool has_its_header_checksum(lehr_safetensors *file) {
    const char *stored = lehr_safetensors_metadata(file, LEHR_HEADER_CHECKSUM_KEY);
    const char *found = lehr_header_checksum(&file->arena, file->tensors.at, file->tensors.count, file->metadata.at,
                                             file->metadata.count);
    if (lehr_failed(file->context))
        return false;
    file->is_invalid = stored && strcmp(stored, found) != 0;
    return !file->is_invalid ||
           lehr_fail(file->context, LEHR_ERROR_FILE,
                     "%s is damaged: its header does not have its checksum; use another checkpoint", file->path);
}

lehr_checkpoint_health lehr_check_checkpoint(lehr_context *context, const char *path) {
    lehr_safetensors file;
    const bool is_sound = lehr_safetensors_open(&file, context, path) && has_known_version(&file) &&
                          has_its_header_checksum(&file) && has_its_checksum(&file);
    lehr_safetensors_close(&file);
    return is_sound ? LEHR_CHECKPOINT_SOUND : file.is_invalid ? LEHR_CHECKPOINT_DAMAGED : LEHR_CHECKPOINT_UNREADABLE;
}

/* Loading. */

typedef struct {
    lehr_context *context;
    bool reads;
    lehr_safetensors file;
    lehr_map by_name;
    bool *is_wanted; /* for each of the file's tensors */
    LEHR_LIST(lehr_tensor *) thawed;
    bool has_optimizer_state, has_warned_of_callback;
} loading;

static bool is_in(const char *name, const char *part) { return strncmp(name, part, strlen(part)) == 0; }

static void enter(loading *l, const char *key, size_t length, lehr_stored_tensor *stored) {
    void **slot = lehr_map_slot(&l->by_name, key, length);
    if (slot)
        *slot = stored;
}

/* "optimizer/fc.weight.exp_avg" is also found as "optimizer/fc.weight.", and as ".exp_avg". "callback/ema.phase" is
 * also found as "callback/ema.". */
static void open_file(loading *l, const char *path) {
    if (!lehr_safetensors_open(&l->file, l->context, path))
        return;
    l->by_name = (lehr_map){.arena = &l->file.arena};
    l->is_wanted = LEHR_NEW(&l->file.arena, bool, l->file.tensors.count);
    LEHR_EACH (stored, l->file.tensors) {
        const char *dot = strrchr(stored->name, '.');
        enter(l, stored->name, strlen(stored->name), stored);
        if (dot && is_in(stored->name, LEHR_CHECKPOINT_OPTIMIZER)) {
            enter(l, stored->name, (size_t)(dot + 1 - stored->name), stored);
            enter(l, dot, strlen(dot), stored);
            l->has_optimizer_state = true;
        } else if (dot && is_in(stored->name, LEHR_CHECKPOINT_CALLBACK)) {
            enter(l, stored->name, strcspn(stored->name, ".") + 1, stored);
        }
    }
}

/* The tensors' shapes show neither of these. */
static void check_metadata(loading *l, const lehr_trainer *t) {
    const char *optimizer = lehr_safetensors_metadata(&l->file, LEHR_OPTIMIZER_KEY);
    const char *names = lehr_safetensors_metadata(&l->file, LEHR_NAMES_KEY);
    if (optimizer && strcmp(optimizer, lehr_optimizer_name(t)) != 0)
        lehr_fail(l->context, LEHR_ERROR_SHAPE, "%s was trained with the optimizer %.40s, and this run has %s; " REMEDY,
                  l->file.path, optimizer, lehr_optimizer_name(t));
    if (names && strcmp(names, lehr_names_checksum(&l->file.arena, t->options.train_data)) != 0)
        lehr_fail(l->context, LEHR_ERROR_SHAPE,
                  "%s was trained on other classes or columns than those of %s, or in another order; " REMEDY,
                  l->file.path, t->options.train_data->name);
}

static const lehr_stored_tensor *find(loading *l, const char *name) {
    return l->reads ? lehr_map_find(&l->by_name, name, strlen(name)) : NULL;
}

/* An optimizer has no state for a parameter that has always been frozen. So a parameter that was trained, and is frozen
 * now, is unfrozen while it is loaded: a callback may unfreeze it again later. */
static bool thaw_if_trained(void *user, const char *name, lehr_tensor *tensor, bool is_parameter) {
    loading *l = user;
    if (!is_parameter || !lehr_is_frozen(tensor))
        return true;
    bool has_state = l->reads && find(l, lehr_format(&l->file.arena, LEHR_CHECKPOINT_OPTIMIZER "%s.", name));
    if (lehr_gather_shards(l->context, &has_state, sizeof has_state, sizeof has_state) && has_state &&
        LEHR_PUSH(&l->context->arena, l->thawed, tensor))
        lehr_set_frozen(tensor, false);
    return true;
}

/* Whether the optimizer is of the same kind, and had not yet trained this parameter. A file that does not name its
 * optimizer shows the kind only by the names of its state. */
static bool was_frozen(loading *l, const char *name) {
    const char *dot = strrchr(name, '.');
    const bool is_named = l->has_optimizer_state && lehr_safetensors_metadata(&l->file, LEHR_OPTIMIZER_KEY);
    return dot && (is_named || find(l, dot)) &&
           !find(l, lehr_format(&l->file.arena, "%.*s", (int)(dot + 1 - name), name));
}

/* Whether the file has none of the callback's tensors. A callback that got only some of them back would be
 * inconsistent. */
static bool is_new_callback(loading *l, const char *name) {
    return !find(l, lehr_format(&l->file.arena, "%.*s.", (int)strcspn(name, "."), name));
}

/* A run may gain or lose a callback. */
static void warn_of_callback(loading *l, const char *name, const char *fault) {
    if (!l->has_warned_of_callback)
        lehr_warn(l->context, "%s %s %s: the run's callbacks or algorithms have changed", l->file.path, fault, name);
    l->has_warned_of_callback = true;
}

static void compare_setting(loading *l, const lehr_stored_tensor *stored, const lehr_tensor *tensor) {
    const int64_t now = *(const int64_t *)lehr_tensor_data(tensor);
    int64_t then = now;
    if (lehr_safetensors_read_bytes(&l->file, stored->begin, &then, sizeof then) && then != now)
        lehr_warn(l->context,
                  "%s was %" PRId64 " for %s, and is %" PRId64 " now; the batches will differ from that run's",
                  stored->name + strlen(LEHR_CHECKPOINT_SETTING), then, l->file.path, now);
}

/* The loader uses the position as an index, unchecked. */
static void check_position(loading *l, const lehr_stored_tensor *stored, const lehr_tensor *tensor) {
    union {
        int64_t whole;
        double real;
    } bytes = {0};
    lehr_safetensors_read_bytes(&l->file, stored->begin, &bytes, sizeof bytes);
    const double number = lehr_tensor_dtype(tensor) == LEHR_F64 ? bytes.real : (double)bytes.whole;
    if (!(number >= 0 && number < MAX_POSITION))
        lehr_fail(l->context, LEHR_ERROR_FILE, "%s: %s is %g, where no run can stand; use another checkpoint",
                  l->file.path, stored->name, number);
}

static void check_tensor(loading *l, const char *part, const char *name, const lehr_tensor *tensor) {
    const lehr_stored_tensor *stored = find(l, name);
    if (!l->reads || lehr_failed(l->context) || (!stored && is_in(part, LEHR_CHECKPOINT_PENDING)) ||
        (!stored && is_in(part, LEHR_CHECKPOINT_OPTIMIZER) && was_frozen(l, name)))
        return;
    if (stored)
        l->is_wanted[stored - l->file.tensors.at] = true;
    if (!stored && is_in(part, LEHR_CHECKPOINT_CALLBACK) && is_new_callback(l, name))
        warn_of_callback(l, name, "lacks");
    else if (!stored)
        lehr_fail(l->context, LEHR_ERROR_SHAPE, "%s lacks this run's %s; " REMEDY, l->file.path, name);
    else if (!lehr_safetensors_fits(stored, tensor))
        lehr_fail(l->context, LEHR_ERROR_SHAPE, "%s: %s is %s%s, but this run's is %s%s; " REMEDY, l->file.path, name,
                  stored->dtype, lehr_ints_text(&l->file.arena, stored->shape),
                  lehr_safetensors_dtype(lehr_tensor_dtype(tensor)),
                  lehr_ints_text(&l->file.arena, lehr_tensor_shape(tensor)));
    else if (is_in(part, LEHR_CHECKPOINT_SETTING))
        compare_setting(l, stored, tensor);
    else if (is_in(part, LEHR_CHECKPOINT_POSITION))
        check_position(l, stored, tensor);
}

/* Unknown parts come from a later release, which raises the version if they must not be ignored. */
static void check_leftovers(loading *l) {
    for (int i = 0; l->reads && !lehr_failed(l->context) && i < l->file.tensors.count; i++) {
        const char *name = l->file.tensors.at[i].name;
        if (l->is_wanted[i])
            continue;
        if (is_in(name, LEHR_CHECKPOINT_CALLBACK))
            warn_of_callback(l, name, "has an unused");
        else if (is_in(name, LEHR_CHECKPOINT_MODEL) || is_in(name, LEHR_CHECKPOINT_OPTIMIZER))
            lehr_fail(l->context, LEHR_ERROR_SHAPE, "%s has %s, which this run lacks; " REMEDY, l->file.path, name);
    }
}

/* Of the tensors that the file lacks, a callback's stay as they are, and the optimizer's start afresh. */
static void read_contents(loading *l, lehr_trainer *t, const lehr_checkpoint_contents *contents) {
    lehr_reset_optimizer_state(t->options.optimizer);
    LEHR_EACH (entry, contents->entries)
        if (!lehr_safetensors_deal_out(&l->file, find(l, entry->name), entry->tensor) &&
            !is_in(entry->part, LEHR_CHECKPOINT_CALLBACK) && !is_in(entry->part, LEHR_CHECKPOINT_OPTIMIZER))
            lehr_tensor_fill(entry->tensor, 0);
    t->owes_evaluation = contents->owes_evaluation != 0;
}

bool lehr_read_checkpoint(lehr_trainer *t, const char *path) {
    loading l = {.context = t->state.context, .reads = lehr_rank(t->state.context) == 0};
    if (l.reads && !lehr_failed(l.context))
        open_file(&l, path);
    if (l.reads && !lehr_failed(l.context))
        check_metadata(&l, t);
    lehr_plan_buckets(t->options.optimizer); /* by what is frozen now, as in the run that saved */
    if (lehr_sync_ranks(t))
        lehr_visit_state(t->options.model, thaw_if_trained, &l);
    lehr_checkpoint_contents contents;
    if (lehr_list_checkpoint(t, &contents)) {
        LEHR_EACH (entry, contents.entries)
            check_tensor(&l, entry->part, entry->name, entry->tensor);
        check_leftovers(&l);
    }
    if (lehr_sync_ranks(t))
        read_contents(&l, t, &contents);
    lehr_release_checkpoint_contents(&contents);
    LEHR_EACH (tensor, l.thawed)
        lehr_set_frozen(*tensor, true);
    lehr_safetensors_close(&l.file);
    return lehr_sync_ranks(t);
}

lehr_status lehr_load_checkpoint(lehr_trainer *trainer, const char *path) {
    if (!trainer)
        return LEHR_ERROR_MEMORY;
    lehr_context *context = trainer->state.context;
    if (lehr_are_all_ready(trainer)) {
        if (lehr_rank(context) == 0)
            lehr_check_checkpoint(context, path);
        lehr_read_checkpoint(trainer, path);
    }
    return lehr_take_status(context);
}
