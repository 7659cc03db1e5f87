#include "train/checkpoints/inspect.h"

#include <string.h>

#include "data/state.h"
#include "runtime/context.h"
#include "train/checkpoints/checkpoint.h"

static const lehr_stored_tensor *find(const lehr_safetensors *file, const char *part, const char *name) {
    LEHR_EACH (stored, file->tensors) {
        if (strncmp(stored->name, part, strlen(part)) == 0 && strcmp(stored->name + strlen(part), name) == 0)
            return stored;
    }
    return NULL;
}

/* Of I64 or F64. */
static void read_scalar(lehr_safetensors *file, const char *part, const char *name, void *number) {
    const lehr_stored_tensor *stored = find(file, part, name);
    if (stored && stored->end - stored->begin == sizeof(int64_t))
        lehr_safetensors_read_bytes(file, stored->begin, number, sizeof(int64_t));
}

lehr_checkpoint_summary lehr_summarize_checkpoint(lehr_context *context, const char *path) {
    lehr_checkpoint_summary s = {0};
    lehr_safetensors file;
    if (lehr_failed(context))
        return s;
    if (lehr_safetensors_open(&file, context, path) && lehr_safetensors_metadata(&file, LEHR_CHECKPOINT_KEY)) {
        s.is_checkpoint = true;
        s.has_header_checksum = lehr_safetensors_metadata(&file, LEHR_HEADER_CHECKSUM_KEY) != NULL;
        read_scalar(&file, LEHR_CHECKPOINT_POSITION, "step", &s.position.step);
        read_scalar(&file, LEHR_CHECKPOINT_POSITION, "epoch", &s.position.epoch);
        read_scalar(&file, LEHR_CHECKPOINT_POSITION, "samples", &s.position.samples);
        read_scalar(&file, LEHR_CHECKPOINT_POSITION, "tokens", &s.position.tokens);
        read_scalar(&file, LEHR_CHECKPOINT_POSITION, "seconds", &s.position.seconds);
        read_scalar(&file, LEHR_CHECKPOINT_SETTING, "sample_count", &s.sample_count);
    }
    lehr_safetensors_close(&file);
    if (context->error.status != LEHR_ERROR_MEMORY)
        (void)lehr_take_status(context);
    return s;
}

bool lehr_read_attachments(lehr_context *context, const char *path, lehr_run_file *files, int count) {
    lehr_safetensors file;
    bool ok = lehr_safetensors_open(&file, context, path);
    for (int i = 0; ok && i < count; i++) {
        const lehr_stored_tensor *stored = find(&file, LEHR_CHECKPOINT_FILE, files[i].name);
        if (!stored)
            continue;
        const size_t size = (size_t)(stored->end - stored->begin);
        char *bytes = LEHR_NEW(&context->arena, char, size + 1);
        ok = bytes && lehr_safetensors_read_bytes(&file, stored->begin, bytes, size);
        files[i] = (lehr_run_file){files[i].name, ok ? bytes : NULL, size};
    }
    lehr_safetensors_close(&file);
    return ok;
}
