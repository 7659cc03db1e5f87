#include "support/scratch.h"

#include <stdio.h>

#include "base/log.h"
#include "support/messages.h"

static void a_warning_is_one_line_and_detail_needs_its_topic(void **state) {
    scratch *s = *state;
    lehr_text messages = {.arena = &s->arena};
    const lehr_logger logger = {.writer = collect_message, .user = &messages, .topics = 1U << LEHR_LOG_CODE};
    lehr_log_warning(&logger, "%s", "one\nline");
    lehr_log_detail(&logger, LEHR_LOG_GRAPH, "unasked");
    lehr_log_detail(&logger, LEHR_LOG_CODE, "%d\nlines\033%5000s", 2, "end");
    assert_string_equal(lehr_string(&messages),
                        lehr_format(&s->arena, "lehr: warning: one?line\nlehr: code: 2\nlines?%5000s\n", "end"));
}

/* In a child, because the warning of an unknown topic goes to standard error. */
static void the_environment_chooses_the_topics(void **state) {
    scratch *s = *state;
    static const struct {
        const char *setting;
        unsigned topics;
        const char *warning;
    } cases[] = {
        {NULL, 0, NULL},
        {" , ", 0, NULL},
        {"graph", 1U << LEHR_LOG_GRAPH, NULL},
        {"compiler, recompiles,", 1U << LEHR_LOG_COMPILER | 1U << LEHR_LOG_RECOMPILES, NULL},
        {"grap,code", 1U << LEHR_LOG_CODE, "lehr: warning: LEHR_LOG has no topic \"grap\"; choose from recompiles, "},
    };
    for (int i = 0; i < LEHR_LENGTH(cases); i++) {
        scratch_setenv(s, "LEHR_LOG", cases[i].setting);
        const scratch_result result = scratch_run(s, THIS_PROGRAM, "topics");
        assert_string_equal(result.out, lehr_format(&s->arena, "%u", cases[i].topics));
        assert_int_equal(count_lines(result.err), cases[i].warning != NULL);
        if (cases[i].warning)
            assert_contains(result.err, cases[i].warning);
    }
}

int main(int argc, char **argv) {
    (void)argv;
    if (argc > 1)
        return printf("%u", lehr_logger_from_environment().topics) < 0;
    const struct CMUnitTest tests[] = {
        scratch_test(a_warning_is_one_line_and_detail_needs_its_topic),
        scratch_test(the_environment_chooses_the_topics),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
