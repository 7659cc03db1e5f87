#include "train/checkpoints/saver.h"

#include <math.h>

#include "base/machine.h"
#include "base/threads.h"
#include "runtime/context.h"
#include "runtime/tensor.h"
#include "train/checkpoints/folder.h"

/* On the host. */
static double bytes_in_use(const lehr_context *context) {
    double bytes = (double)context->workspace.capacity;
    for (const lehr_tensor *tensor = context->tensors; tensor; tensor = tensor->next)
        bytes += (double)lehr_bytes_in(tensor);
    return bytes;
}

/* Half of what is free, as the file's pages pass through memory too. Sharding is asked for to keep every rank from
 * holding the whole model. */
double lehr_room_for_checkpoint(const lehr_context *context) {
    if (context->shards_parameters)
        return 0;
    const double in_use = bytes_in_use(context), sharers = fmax(context->local_rank_count, 1);
    const double room = fmin(lehr_available_bytes(), lehr_machine_bytes() - sharers * in_use) / 2;
    const bool has_budget = context->memory_budget > 0 && !context->device->ops->memory;
    return has_budget ? fmin(room, (double)context->memory_budget - in_use) : room;
}

static void finish(lehr_save *save, lehr_context *context) {
    for (int i = 0; i < LEHR_LENGTH(save->logs); i++) {
        save->logs[i].error = &context->error;
        lehr_log_file_sync(&save->logs[i]);
    }
    lehr_arena scratch = {.error = &context->error};
    if (lehr_finish_checkpoint(save->draft, &context->error))
        lehr_prune_checkpoints((lehr_checkpoint_folder){context, &scratch, save->folder}, save->keep, save->best_step);
    lehr_arena_release(&scratch);
}

static void *finish_in_background(void *argument) {
    lehr_saver *saver = argument;
    finish(&saver->save, saver->context);
    saver->has_ended = true;
    return NULL;
}

static void keep_warning(void *saver, const char *message) {
    (void)snprintf(((lehr_saver *)saver)->warning, LEHR_MESSAGE_BYTES, "%s", message);
}

static bool start_thread(lehr_saver *saver) {
    lehr_set_log_writer(saver->context, keep_warning, saver);
    return lehr_start_thread(&saver->thread, finish_in_background, saver) == 0;
}

static void drop_context(lehr_saver *saver) {
    lehr_context_destroy(saver->context);
    saver->context = NULL;
    saver->has_ended = false;
    saver->warning[0] = '\0';
}

void lehr_start_saving(lehr_saver *saver, lehr_context *context, const lehr_save *save) {
    saver->save = *save;
    saver->context = lehr_is_copy_in_memory(save->draft) ? lehr_context_create() : NULL;
    if (!lehr_failed(saver->context) && start_thread(saver))
        return;
    drop_context(saver);
    finish(&saver->save, context);
}

bool lehr_wait_for_saver(lehr_saver *saver, lehr_context *context) {
    if (!saver->context)
        return true;
    (void)pthread_join(saver->thread, NULL);
    if (*saver->warning)
        lehr_pass_message(&context->logger, saver->warning);
    const lehr_status status = lehr_take_status(saver->context);
    if (status != LEHR_OK)
        lehr_fail(context, status, "%s", lehr_error_message(saver->context));
    drop_context(saver);
    return status == LEHR_OK;
}
