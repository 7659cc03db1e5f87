#include "recipe/find_record.h"

#include <stdlib.h>
#include <string.h>

#include <lehr/dist.h>

#include "recipe/migration.h"
#include "runtime/context.h"
#include "train/checkpoints/checkpoint.h"
#include "train/checkpoints/folder.h"
#include "train/checkpoints/inspect.h"

enum { MAX_FILE_BYTES = 1 << 30 };

static const char *path_in(lehr_context *context, const char *folder, const char *name) {
    return lehr_format(&context->arena, "%s/%s", folder, name);
}

/* On rank 0's disk. */

/* A file that is missing gets no bytes. */
static void read_from_folder(lehr_context *context, const char *folder, lehr_run_file *files, int count) {
    for (lehr_run_file *file = files; count > 0 && file < files + count && !lehr_failed(context); file++) {
        const char *path = path_in(context, folder, file->name);
        char *bytes = lehr_is_file(path) ? lehr_read_file(path, MAX_FILE_BYTES, &file->size, &context->error) : NULL;
        file->bytes = bytes ? lehr_arena_copy(&context->arena, bytes, file->size + 1) : NULL;
        free(bytes);
    }
}

static bool parse(lehr_context *context, const char *path, lehr_run_file text, lehr_run_record *record) {
    return text.bytes && lehr_parse_record(context, path, (lehr_span){text.bytes, text.size}, record);
}

/* Whether the checkpoint, which is sound, has one. */
static bool read_from_checkpoint(lehr_context *context, const char *path, lehr_run_record *record) {
    lehr_run_file text = {.name = LEHR_RECORD_FILE};
    record->is_from_checkpoint = lehr_read_attachments(context, path, &text, 1) && parse(context, path, text, record) &&
                                 lehr_read_attachments(context, path, record->files.at, record->files.count);
    return record->is_from_checkpoint;
}

static bool read_from_checkpoints(lehr_context *context, const char *const *checkpoints, lehr_run_record *record) {
    for (; *checkpoints && !lehr_failed(context); checkpoints++) {
        if (!lehr_summarize_checkpoint(context, *checkpoints).has_header_checksum)
            continue;
        const lehr_checkpoint_health health = lehr_check_checkpoint(context, *checkpoints);
        if (health == LEHR_CHECKPOINT_SOUND)
            return read_from_checkpoint(context, *checkpoints, record);
        if (health == LEHR_CHECKPOINT_DAMAGED && context->error.status != LEHR_ERROR_MEMORY)
            (void)lehr_take_status(context);
    }
    return false;
}

static void look_in_folder(lehr_context *context, const char *folder, lehr_run_record *record) {
    const lehr_checkpoint_folder store = {context, &context->arena, path_in(context, folder, LEHR_CHECKPOINTS_FOLDER)};
    const char *const none[] = {NULL}, *const *checkpoints =
                                           lehr_is_folder(store.path) ? lehr_checkpoint_paths(store) : none;
    lehr_checkpoint_summary latest = {0};
    for (const char *const *path = checkpoints; *path && !latest.is_checkpoint; path++)
        latest = lehr_summarize_checkpoint(context, record->checkpoint = *path);
    record->position = latest.position;
    lehr_run_file text = {.name = LEHR_RECORD_FILE};
    read_from_folder(context, folder, &text, 1);
    if (!parse(context, path_in(context, folder, LEHR_RECORD_FILE), text, record) &&
        !read_from_checkpoints(context, checkpoints, record) && !lehr_migrate_folder(context, folder, &latest, record))
        return;
    const char *final = path_in(context, folder, LEHR_WEIGHTS_FILE);
    record->weights = lehr_is_file(final) ? final : record->checkpoint;
    record->name = folder;
    if (!record->is_from_checkpoint)
        read_from_folder(context, record->folder = folder, record->files.at, record->files.count);
}

/* NULL unless the file lies where a run keeps its weights or its checkpoints. */
static const char *folder_around(lehr_context *context, const char *file, bool is_checkpoint) {
    char real[PATH_MAX];
    if (!realpath(file, real))
        return NULL;
    const char *parent = lehr_parent_folder(&context->arena, real);
    if (!is_checkpoint)
        return strcmp(lehr_file_name(real), LEHR_WEIGHTS_FILE) == 0 ? parent : NULL;
    return strcmp(lehr_file_name(parent), LEHR_CHECKPOINTS_FOLDER) == 0 ? lehr_parent_folder(&context->arena, parent)
                                                                        : NULL;
}

static void look_in_file(lehr_context *context, const char *path, lehr_run_record *record) {
    const lehr_checkpoint_summary summary = lehr_summarize_checkpoint(context, path);
    if (summary.is_checkpoint && lehr_check_checkpoint(context, path) != LEHR_CHECKPOINT_SOUND)
        return;
    const char *folder = summary.has_header_checksum ? NULL : folder_around(context, path, summary.is_checkpoint);
    if (folder)
        look_in_folder(context, folder, record);
    if (!summary.is_checkpoint)
        return;
    if (!record->name && (read_from_checkpoint(context, path, record) || lehr_migrate_checkpoint(&summary, record)))
        record->name = path;
    record->weights = record->checkpoint = path;
    record->position = summary.position;
}

/* Sending the record to the other ranks. */

/* They get a copy, with a zero byte after it. */
static const void *share_bytes(lehr_context *context, const void *bytes, size_t *size) {
    int64_t count = bytes ? (int64_t)*size : -1;
    if (!lehr_check(context, lehr_broadcast_bytes(context, 0, &count, sizeof count)) || count < 0)
        return NULL;
    void *shared = lehr_rank(context) == 0 ? (void *)bytes : LEHR_NEW(&context->arena, char, count + 1);
    *size = (size_t)count;
    return shared && lehr_check(context, lehr_broadcast_bytes(context, 0, shared, count)) ? shared : NULL;
}

static const char *share_text(lehr_context *context, const char *text) {
    return share_bytes(context, text, &(size_t){text ? strlen(text) : 0});
}

static void share(lehr_context *context, lehr_run_record *record) {
    const char *text = record->name && !lehr_failed(context) ? lehr_record_text(context, record) : NULL;
    if (!lehr_check(context, lehr_share_status(context)) || !(text = share_text(context, text)))
        return;
    record->name = share_text(context, record->name);
    record->weights = share_text(context, record->weights);
    record->checkpoint = share_text(context, record->checkpoint);
    lehr_check(context, lehr_broadcast_bytes(context, 0, &record->position, sizeof record->position));
    lehr_check(context, lehr_broadcast_bytes(context, 0, &record->is_from_checkpoint, sizeof(bool)));
    if (lehr_rank(context) > 0 && record->name)
        lehr_parse_record(context, record->name, (lehr_span){text, strlen(text)}, record);
    LEHR_EACH (file, record->files)
        file->bytes = share_bytes(context, file->bytes, &file->size);
}

/* Opening a checkpoint runs no code, so its copy of a model's source is never compiled. */
static void unpack(lehr_context *context, lehr_run_record *record) {
    char folder[PATH_MAX];
    if (!lehr_make_temporary_folder(folder, "lehr-run", &context->error))
        return;
    record->folder = lehr_format(&context->arena, "%s", folder);
    record->is_folder_temporary = true;
    if (record->is_from_checkpoint)
        record->model_file = NULL;
    lehr_write_files(context, folder, record->files.at, record->files.count);
}

static void check_tokenizer(lehr_context *context, lehr_run_record *record) {
    const uint64_t digest = lehr_file_digest(lehr_record_file(record, LEHR_TOKENIZER_FILE));
    if (record->knows_data && digest != record->tokenizer_digest)
        lehr_fail(context, LEHR_ERROR_FILE,
                  "%s/" LEHR_TOKENIZER_FILE " is %s; put it back, or remove " LEHR_RECORD_FILE
                  " there, and the copies in a checkpoint are used",
                  record->name, digest ? "not the one that the run was trained with" : "missing");
    record->tokenizer_digest = digest;
}

bool lehr_find_record(lehr_context *context, const char *path, lehr_run_record *record) {
    *record = (lehr_run_record){0};
    if (lehr_failed(context))
        return false;
    if (lehr_rank(context) == 0)
        (lehr_is_folder(path) ? look_in_folder : look_in_file)(context, path, record);
    if (lehr_rank_count(context) > 1)
        share(context, record);
    if (!record->name || lehr_failed(context)) {
        *record = (lehr_run_record){0};
        return !lehr_failed(context);
    }
    check_tokenizer(context, record);
    if (!record->folder && record->files.count > 0 && !lehr_failed(context))
        unpack(context, record);
    return !lehr_failed(context);
}
