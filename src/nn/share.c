/* Gives every rank the state of rank 0's model, once it is sure that they have the same model. */
#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "nn/module.h"
#include "runtime/ranks.h"
#include "runtime/sharding.h"

typedef struct {
    lehr_context *context;
    lehr_arena scratch;
    bool wants_parameters;
    lehr_text outline; /* a line for each name */
    lehr_map first_names;
    LEHR_LIST(lehr_tensor *) tensors; /* each once, but for the sharded ones */
} inventory;

/* No rank has a sharded parameter to give, so all must have come by theirs alike. */
static void describe_origin(lehr_text *outline, const lehr_tensor *tensor) {
    if (tensor->loads > 0)
        lehr_append(outline, ", sharded and loaded %d time%s", tensor->loads, tensor->loads == 1 ? "" : "s");
    else
        lehr_append(outline, ", sharded and drawn with the seed %" PRIu64, tensor->fill.stream.seed);
}

static bool take_stock(void *user, const char *name, lehr_tensor *tensor, bool is_parameter) {
    inventory *stock = user;
    if (is_parameter && !stock->wants_parameters)
        return true;
    void **first_name = lehr_map_slot(&stock->first_names, (const void *)&tensor, sizeof(lehr_tensor *));
    if (!first_name)
        return false;
    lehr_settle_sharding(tensor);
    const lehr_ints shape = lehr_tensor_shape(tensor);
    lehr_type type = {.dtype = tensor->dtype};
    for (int axis = 0; axis < shape.count; axis++)
        lehr_append_axis(&type, lehr_fixed(shape.at[axis]));
    lehr_append(&stock->outline, "the %s%s %s of ", tensor->is_frozen ? "frozen " : "",
                is_parameter ? "parameter" : "buffer", name);
    lehr_write_type(&stock->outline, &stock->context->sizes, &type);
    if (*first_name) {
        lehr_append(&stock->outline, ", tied to %s", (const char *)*first_name);
    } else {
        *first_name = lehr_arena_string(&stock->scratch, name);
        if (lehr_is_sharded(tensor))
            describe_origin(&stock->outline, tensor);
        else
            LEHR_PUSH(&stock->scratch, stock->tensors, tensor);
    }
    lehr_append(&stock->outline, "\n");
    return !lehr_failed(stock->context);
}

static const char *first_line(lehr_arena *arena, const char *lines) {
    return *lines ? lehr_format(arena, "%.*s", (int)strcspn(lines, "\n"), lines) : "nothing more";
}

static void compare(inventory *stock, const char *ours, const char *theirs) {
    size_t line = 0, at = 0;
    for (; ours[at] && ours[at] == theirs[at]; at++)
        line = ours[at] == '\n' ? at + 1 : line;
    if (ours[at] != theirs[at])
        lehr_fail(stock->context, LEHR_ERROR_ARGUMENT,
                  "the model has %s where rank 0's has %s; build the same model on every rank",
                  first_line(&stock->scratch, ours + line), first_line(&stock->scratch, theirs + line));
}

static bool agree_on_outline(inventory *stock) {
    lehr_context *context = stock->context;
    int64_t length = (int64_t)stock->outline.length;
    if (!lehr_gather_shards(context, &length, sizeof length, sizeof length))
        return false;
    char *first = LEHR_NEW(&stock->scratch, char, length + 1);
    if (!lehr_agree_on_error(context) || !first)
        return false;
    if (lehr_rank(context) == 0)
        memcpy(first, lehr_string(&stock->outline), (size_t)length);
    if (lehr_gather_shards(context, first, length, length))
        compare(stock, lehr_string(&stock->outline), first);
    return lehr_agree_on_error(context);
}

static lehr_status share(lehr_module *model, bool with_parameters) {
    if (!model)
        return LEHR_ERROR_ARGUMENT;
    lehr_context *context = model->context;
    if (lehr_rank_count(context) == 1)
        return lehr_take_status(context);
    inventory stock = {.context = context, .scratch = {.error = &context->error}, .wants_parameters = with_parameters};
    stock.outline.arena = stock.first_names.arena = &stock.scratch;
    lehr_visit_state(model, take_stock, &stock);
    bool ok = agree_on_outline(&stock);
    for (int i = 0; ok && i < stock.tensors.count; i++) {
        lehr_tensor *tensor = stock.tensors.at[i];
        const int64_t bytes = lehr_bytes_in(tensor);
        ok = lehr_gather_shards(context, lehr_tensor_for_writing(tensor), bytes, bytes);
    }
    lehr_arena_release(&stock.scratch);
    return lehr_take_status(context);
}

lehr_status lehr_share_state(lehr_module *model) { return share(model, true); }
lehr_status lehr_share_buffers(lehr_module *model) { return share(model, false); }
