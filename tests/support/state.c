#include "support/state.h"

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
