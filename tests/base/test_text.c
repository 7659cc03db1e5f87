#include "support/scratch.h"

#include <string.h>

static void an_empty_text_is_an_empty_string(void **state) {
    scratch *s = *state;
    lehr_text text = {.arena = &s->arena};
    assert_string_equal(lehr_string(&text), "");
    lehr_append(&text, "%s", "");
    assert_string_equal(lehr_string(&text), "");
}

static void a_text_grows_through_every_length(void **state) {
    scratch *s = *state;
    char want[3000] = "";
    lehr_text text = {.arena = &s->arena};
    for (int i = 0; i < LEHR_LENGTH(want) - 1; i++) {
        want[i] = (char)('a' + i % 26);
        lehr_append(&text, "%c", want[i]);
        assert_string_equal(lehr_string(&text), want);
        assert_int_equal(text.length, i + 1);
    }
}

static void a_formatted_string_has_any_length(void **state) {
    scratch *s = *state;
    assert_string_equal(lehr_format(&s->arena, "%s is %d%%", "%n", 5), "%n is 5%");
    assert_int_equal(strlen(lehr_format(&s->arena, "%100000d", 1)), 100000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(an_empty_text_is_an_empty_string),
        scratch_test(a_text_grows_through_every_length),
        scratch_test(a_formatted_string_has_any_length),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
