#include "data/support.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "runtime/context.h"

/* Above the streams of sample orders and of steps. */
#define STREAM_OF_SAMPLES ((uint64_t)3 << 62)

enum { DRAWS_PER_SAMPLE = 1 << 24 };

bool lehr_span_starts_with(lehr_span span, const char *string) {
    return span.size >= strlen(string) && (!*string || memcmp(span.bytes, string, strlen(string)) == 0);
}

bool lehr_span_is(lehr_span span, const char *string) {
    return span.size == strlen(string) && lehr_span_starts_with(span, string);
}

bool lehr_span_is_any_case(lehr_span span, const char *string) {
    return span.size == strlen(string) && strncasecmp(span.bytes, string, span.size) == 0;
}

bool lehr_span_is_among(lehr_span span, const char *const *words) {
    while (*words && !lehr_span_is_any_case(span, *words))
        words++;
    return *words != NULL;
}

lehr_span lehr_span_of(const char *string) { return (lehr_span){string, strlen(string)}; }

lehr_span lehr_span_after(lehr_span span, const char *prefix) {
    const size_t skipped = lehr_span_starts_with(span, prefix) ? strlen(prefix) : 0;
    return (lehr_span){span.bytes + skipped, span.size - skipped};
}

bool lehr_is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool lehr_is_file(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && !S_ISDIR(status.st_mode);
}

bool lehr_has_ending(const char *path, const char *ending) {
    return strlen(path) >= strlen(ending) && strcasecmp(path + strlen(path) - strlen(ending), ending) == 0;
}

const char *lehr_file_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool lehr_check(lehr_context *context, lehr_status status) {
    return status == LEHR_OK ? !lehr_failed(context) : lehr_fail(context, status, "%s", lehr_error_message(context));
}

const char *lehr_ints_text(lehr_arena *arena, lehr_ints ints) {
    lehr_text text = {.arena = arena};
    lehr_append(&text, "[");
    for (int i = 0; i < ints.count; i++)
        lehr_append(&text, "%s%" PRId64, i ? "," : "", ints.at[i]);
    lehr_append(&text, "]");
    return lehr_string(&text);
}

size_t lehr_tensor_bytes(const lehr_tensor *tensor) {
    return (size_t)lehr_tensor_count(tensor) * lehr_dtype_bytes(lehr_tensor_dtype(tensor));
}

bool lehr_stack(lehr_tensor *tensor, int64_t count, lehr_ints sample) {
    lehr_context *context = lehr_tensor_context(tensor);
    if (sample.count >= LEHR_MAX_RANK)
        return lehr_fail(context, LEHR_ERROR_SHAPE, "a sample would have %d axes; use at most %d", sample.count,
                         LEHR_MAX_RANK - 1);
    int64_t shape[LEHR_MAX_RANK] = {count};
    for (int axis = 0; axis < sample.count; axis++)
        shape[1 + axis] = sample.at[axis];
    return tensor && lehr_check(context, lehr_tensor_resize(tensor, (lehr_ints){1 + sample.count, shape}));
}

lehr_random lehr_sample_random(lehr_batch batch, int64_t index) {
    return (lehr_random){batch.seed, STREAM_OF_SAMPLES + (uint64_t)batch.epoch, (uint64_t)index * DRAWS_PER_SAMPLE};
}

lehr_dataset *lehr_keep_dataset(lehr_context *context, lehr_dataset dataset, size_t bytes) {
    if (lehr_failed(context))
        return NULL;
    dataset.name = lehr_arena_string(&context->arena, dataset.name);
    dataset.user = lehr_arena_copy(&context->arena, dataset.user, bytes);
    return lehr_failed(context) ? NULL : lehr_arena_copy(&context->arena, &dataset, sizeof dataset);
}

bool lehr_can_wrap(lehr_context *context, const char *op, const lehr_dataset *data) {
    if (!data || !data->name || !data->load)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "%s: the dataset, its name or its load function is NULL; set it", op);
    return !lehr_failed(context);
}

int64_t lehr_find_class(const lehr_dataset *data, const char *name) {
    for (int64_t i = 0; data->class_names && i < data->classes; i++)
        if (strcmp(data->class_names[i], name) == 0)
            return i;
    return -1;
}

lehr_value lehr_prepare_wrapped(void *user, lehr_graph *g, lehr_value inputs) {
    const lehr_dataset *wrapped = user;
    return wrapped->prepare ? wrapped->prepare(wrapped->user, g, inputs) : inputs;
}

lehr_value lehr_prepare_pixels(void *user, lehr_graph *g, lehr_value inputs) {
    (void)user;
    const lehr_value floats = lehr_cast(g, inputs, LEHR_F32);
    return lehr_dtype_of(g, inputs) == LEHR_U8 ? lehr_div(g, floats, lehr_constant(g, UINT8_MAX)) : floats;
}
