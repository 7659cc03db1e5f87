/* The optimizer has its whole state only one tensor at a time. So one walk makes the header, and a second the data. */
#include <string.h>

#include <lehr/dist.h>
#include <lehr/run_folder.h>
#include <zlib.h>

#include "data/formats/safetensors.h"
#include "data/state.h"
#include "data/support.h"
#include "runtime/context.h"
#include "runtime/mirror.h"
#include "train/checkpoints/checkpoint.h"

/* Its error stays out of the context until the walks are over, as a pending one would keep this rank out of them. */
typedef struct {
    bool writes;
    lehr_error error;
    lehr_arena arena;
    lehr_safetensors_writer writer;
    lehr_map checksums;
} saving;

static void declare(void *user, const char *part, const char *name, lehr_tensor *tensor) {
    (void)part;
    saving *s = user;
    if (!s->writes || !lehr_safetensors_declare(&s->writer, name, tensor))
        return;
    const uLong checksum = crc32_z(0, lehr_tensor_for_reading(tensor), lehr_tensor_bytes(tensor));
    void **slot = lehr_map_slot(&s->checksums, name, strlen(name));
    if (slot)
        *slot = lehr_arena_copy(&s->arena, &checksum, sizeof checksum);
}

static void put(void *user, const char *part, const char *name, lehr_tensor *tensor) {
    (void)part;
    lehr_safetensors_put(&((saving *)user)->writer, name, tensor);
}

static uLong checksum_of_data(saving *s) {
    uLong whole = 0;
    LEHR_EACH (stored, s->writer.tensors) {
        void **slot = lehr_map_slot(&s->checksums, stored->name, strlen(stored->name));
        if (slot && *slot)
            whole = crc32_combine(whole, *(const uLong *)*slot, stored->end - stored->begin);
    }
    return whole;
}

static void begin(saving *s, const lehr_trainer *t, const char *path) {
    if (!s->writes || !lehr_safetensors_lay_out(&s->writer))
        return;
    lehr_metadata metadata[] = {
        {LEHR_HEADER_CHECKSUM_KEY, NULL},
        {LEHR_CHECKPOINT_KEY, lehr_format(&s->arena, "%d", LEHR_CHECKPOINT_VERSION)},
        {LEHR_CHECKSUM_KEY, lehr_format(&s->arena, "%08lx", checksum_of_data(s))},
        {LEHR_OPTIMIZER_KEY, lehr_optimizer_name(t)},
        {LEHR_NAMES_KEY, lehr_names_checksum(&s->arena, t->options.train_data)},
        {"lehr_version", LEHR_VERSION},
    };
    metadata[0].value =
        lehr_header_checksum(&s->arena, s->writer.tensors.at, s->writer.tensors.count, metadata, LEHR_LENGTH(metadata));
    lehr_safetensors_begin(&s->writer, path, metadata, LEHR_LENGTH(metadata));
}

static bool visit_with_attachments(lehr_trainer *t, lehr_checkpoint_visitor *visit, saving *s) {
    LEHR_EACH (attachment, t->attachments)
        visit(s, LEHR_CHECKPOINT_FILE, attachment->name, attachment->tensor);
    return lehr_visit_checkpoint(t, visit, s);
}

bool lehr_write_checkpoint(lehr_trainer *t, const char *path) {
    lehr_context *context = t->state.context;
    saving s = {.writes = lehr_rank(context) == 0,
                .arena.error = &s.error,
                .writer.arena = &s.arena,
                .checksums.arena = &s.arena};
    if (visit_with_attachments(t, declare, &s)) {
        begin(&s, t, path);
        visit_with_attachments(t, put, &s);
    }
    lehr_safetensors_end(&s.writer);
    if (s.error.status != LEHR_OK)
        lehr_fail(context, s.error.status, "%s", s.error.message);
    lehr_arena_release(&s.arena);
    return lehr_meet(t);
}

lehr_status lehr_save_checkpoint(const lehr_train_state *state, const char *path) {
    if (!state)
        return LEHR_ERROR_MEMORY;
    lehr_trainer *t = lehr_trainer_of(state);
    if ((t->usable && !t->has_parted) || lehr_are_all_ready(t)) /* which would drop what has been logged */
        lehr_write_checkpoint(t, path);
    return lehr_take_status(state->context);
}
