/* The tensors come to rank 0 a few MiB at a time. They go straight into the file, or into a copy in memory that is
 * written later. The header holds their checksum, so it is written again at the end. */
#include <stdlib.h>
#include <string.h>

#include <lehr/dist.h>
#include <lehr/run_folder.h>
#include <zlib.h>

#include "data/formats/safetensors.h"
#include "data/state.h"
#include "data/support.h"
#include "runtime/context.h"
#include "runtime/sharding.h"
#include "train/checkpoints/checkpoint.h"

/* It has an error of its own, so that another thread can finish it. */
struct lehr_checkpoint_draft {
    lehr_error error;
    lehr_arena arena;
    const char *path, *optimizer, *names_checksum;
    lehr_safetensors_writer writer;
    lehr_memory copy; /* of the data; empty if that goes straight into the file */
    uLong checksum;
};

static bool write_header(lehr_checkpoint_draft *d) {
    lehr_metadata metadata[] = {
        {LEHR_HEADER_CHECKSUM_KEY, NULL},
        {LEHR_CHECKPOINT_KEY, lehr_format(&d->arena, "%d", LEHR_CHECKPOINT_VERSION)},
        {LEHR_CHECKSUM_KEY, lehr_format(&d->arena, "%08lx", d->checksum)},
        {LEHR_OPTIMIZER_KEY, d->optimizer},
        {LEHR_NAMES_KEY, d->names_checksum},
        {"lehr_version", LEHR_VERSION},
    };
    metadata[0].value =
        lehr_header_checksum(&d->arena, d->writer.tensors.at, d->writer.tensors.count, metadata, LEHR_LENGTH(metadata));
    return lehr_safetensors_begin(&d->writer, d->path, metadata, LEHR_LENGTH(metadata));
}

/* A CRC is linear, so the parts can come in any order: each is shifted by the bytes that follow it. */
static void write_data(lehr_checkpoint_draft *d, int64_t offset, const void *bytes, int64_t size) {
    const int64_t following = lehr_safetensors_data_bytes(&d->writer) - offset - size;
    d->checksum ^= crc32_combine(crc32_z(0, bytes, (size_t)size), 0, following);
    lehr_safetensors_put_bytes(&d->writer, offset, bytes, size);
}

typedef struct {
    lehr_checkpoint_draft *draft;
    int64_t begin, width;
} destination;

static void take_part(void *user, lehr_range elements, void *bytes) {
    const destination *to = user;
    const int64_t offset = to->begin + elements.start * to->width, size = elements.count * to->width;
    if (to->draft->copy.bytes)
        memcpy(to->draft->copy.bytes + offset, bytes, (size_t)size);
    else
        write_data(to->draft, offset, bytes, size);
}

/* `d` is NULL on a rank that only sends. */
static void take_tensor(lehr_checkpoint_draft *d, const char *name, const lehr_tensor *tensor) {
    const lehr_stored_tensor *stored = d ? lehr_safetensors_find(&d->writer, name) : NULL;
    destination to = {d, stored ? stored->begin : 0, (int64_t)lehr_dtype_bytes(tensor->dtype)};
    lehr_collect_tensor(tensor, false, stored ? take_part : NULL, &to);
}

static bool lay_out(lehr_checkpoint_draft *d, const lehr_trainer *t, const lehr_checkpoint_contents *contents) {
    LEHR_EACH (attachment, t->attachments)
        lehr_safetensors_declare(&d->writer, attachment->name, attachment->tensor);
    LEHR_EACH (entry, contents->entries)
        lehr_safetensors_declare(&d->writer, entry->name, entry->tensor);
    return lehr_safetensors_lay_out(&d->writer);
}

static lehr_checkpoint_draft *create_draft(const lehr_trainer *t, const char *path) {
    lehr_checkpoint_draft *d = calloc(1, sizeof *d);
    if (!d) {
        lehr_error_no_memory(&t->state.context->error, sizeof *d);
        return NULL;
    }
    d->arena.error = &d->error;
    d->writer.arena = &d->arena;
    d->path = lehr_arena_string(&d->arena, path);
    d->optimizer = lehr_optimizer_name(t);
    d->names_checksum = lehr_names_checksum(&d->arena, t->options.train_data);
    return d;
}

static bool make_room_for_copy(lehr_checkpoint_draft *d, double room) {
    const int64_t bytes = lehr_safetensors_data_bytes(&d->writer);
    return (double)bytes <= room && lehr_memory_reserve(&d->copy, bytes, 0, &(lehr_error){0});
}

bool lehr_finish_checkpoint(lehr_checkpoint_draft *d, lehr_error *error) {
    if (error->status != LEHR_OK)
        d->error = *error;
    if (d->copy.bytes && write_header(d))
        write_data(d, 0, d->copy.bytes, lehr_safetensors_data_bytes(&d->writer));
    lehr_memory_release(&d->copy);
    write_header(d);
    lehr_safetensors_end(&d->writer);
    *error = d->error;
    lehr_arena_release(&d->arena);
    free(d);
    return error->status == LEHR_OK;
}

bool lehr_draft_checkpoint(lehr_trainer *t, const char *path, double room, lehr_checkpoint_draft **draft) {
    lehr_context *context = t->state.context;
    lehr_checkpoint_draft *d = lehr_rank(context) == 0 ? create_draft(t, path) : NULL;
    lehr_checkpoint_contents contents;
    if (lehr_list_checkpoint(t, &contents)) {
        const bool is_ready = d && lay_out(d, t, &contents) && (make_room_for_copy(d, room) || write_header(d));
        LEHR_EACH (attachment, t->attachments)
            take_tensor(is_ready ? d : NULL, attachment->name, attachment->tensor);
        LEHR_EACH (entry, contents.entries)
            take_tensor(is_ready ? d : NULL, entry->name, entry->tensor);
    }
    lehr_release_checkpoint_contents(&contents);
    if (d && d->error.status != LEHR_OK)
        lehr_fail(context, d->error.status, "%s", d->error.message);
    const bool ok = lehr_sync_ranks(t); /* a rank whose GPU has failed has sent old numbers */
    if (d && !ok)
        lehr_finish_checkpoint(d, &context->error);
    *draft = ok ? d : NULL;
    return ok;
}

bool lehr_is_copy_in_memory(const lehr_checkpoint_draft *draft) { return draft->copy.bytes != NULL; }

bool lehr_write_checkpoint(lehr_trainer *t, const char *path) {
    lehr_checkpoint_draft *draft;
    if (lehr_draft_checkpoint(t, path, 0, &draft) && draft)
        lehr_finish_checkpoint(draft, &t->state.context->error);
    return lehr_sync_ranks(t);
}

lehr_status lehr_save_checkpoint(const lehr_train_state *state, const char *path) {
    if (!state)
        return LEHR_ERROR_MEMORY;
    lehr_trainer *t = lehr_trainer_of(state);
    if ((t->usable && !t->has_stopped_syncing) || lehr_are_all_ready(t)) /* which would drop what has been logged */
        lehr_write_checkpoint(t, path);
    return lehr_take_status(state->context);
}
