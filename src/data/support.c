#include "data/support.h"

#include <inttypes.h>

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
