/* What a checkpoint's header says about the run, and the header's own checksum. */
#include <inttypes.h>
#include <string.h>

#include <zlib.h>

#include "data/support.h"
#include "optim/optimizer.h"
#include "train/checkpoints/checkpoint.h"

static uLong checksum_of(const char *text) { return crc32_z(0, (const Bytef *)text, strlen(text)); }

/* It is a sum, so that the order of the entries does not matter. */
const char *lehr_header_checksum(lehr_arena *arena, const lehr_stored_tensor *tensors, int tensor_count,
                                 const lehr_metadata *metadata, int metadata_count) {
    lehr_arena scratch = {.error = arena->error};
    uint32_t sum = 0;
    for (int i = 0; i < tensor_count; i++, lehr_arena_reset(&scratch))
        sum += (uint32_t)checksum_of(lehr_format(&scratch, "%s %s %s %" PRId64, tensors[i].name, tensors[i].dtype,
                                                 lehr_ints_text(&scratch, tensors[i].shape), tensors[i].begin));
    for (int i = 0; i < metadata_count; i++)
        if (strcmp(metadata[i].key, "format") != 0 && strcmp(metadata[i].key, LEHR_HEADER_CHECKSUM_KEY) != 0)
            sum += (uint32_t)checksum_of(lehr_format(&scratch, "%s %s", metadata[i].key, metadata[i].value));
    lehr_arena_release(&scratch);
    return lehr_format(arena, "%08" PRIx32, sum);
}

static uLong with_name(uLong checksum, const char *name) {
    return crc32_z(checksum, (const Bytef *)name, strlen(name) + 1);
}

static uLong with_names(uLong checksum, const char *const *names) {
    for (; names && *names; names++)
        checksum = with_name(checksum, *names);
    return with_name(checksum, "");
}

const char *lehr_names_checksum(lehr_arena *arena, const lehr_dataset *data) {
    uLong checksum = with_names(with_names(0, data->input_names), data->target_names);
    for (int64_t i = 0; data->class_names && i < data->classes; i++)
        checksum = with_name(checksum, data->class_names[i]);
    return lehr_format(arena, "%08lx", checksum);
}

const char *lehr_optimizer_name(const lehr_trainer *t) { return t->options.optimizer->groups.at[0].rule->name; }
