#include "support/state.h"

#include <zlib.h>

#include "data/support.h"

static bool describe(void *user, const char *name, lehr_tensor *tensor, bool is_parameter) {
    (void)is_parameter;
    lehr_text *text = user;
    lehr_append(text, "%s%s%s", text->length ? " " : "", name, lehr_ints_text(text->arena, lehr_tensor_shape(tensor)));
    return true;
}

void assert_state(lehr_module *module, const char *want) {
    lehr_arena arena = {.error = &(lehr_error){0}};
    lehr_text text = {.arena = &arena};
    assert_true(lehr_visit_state(module, describe, &text));
    assert_string_equal(lehr_string(&text), want);
    lehr_arena_release(&arena);
}

uint64_t digest_of_tensor(const lehr_tensor *tensor) {
    return crc32_z(0, lehr_tensor_data(tensor), lehr_tensor_bytes(tensor));
}

static bool add_to_digest(void *digest, const char *name, lehr_tensor *tensor, bool is_parameter) {
    (void)name, (void)is_parameter;
    *(uint64_t *)digest = *(uint64_t *)digest * 31 + digest_of_tensor(tensor);
    return true;
}

uint64_t digest_of_state(lehr_module *module, lehr_optimizer *optimizer) {
    uint64_t digest = 0;
    lehr_visit_state(module, add_to_digest, &digest);
    lehr_visit_optimizer_state(optimizer, add_to_digest, &digest);
    return digest;
}
