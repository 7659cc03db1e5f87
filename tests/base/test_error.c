#include "support/scratch.h"

#include <string.h>

static void the_first_error_is_kept(void **state) {
    (void)state;
    lehr_error error = {0};
    assert_false(lehr_error_set(&error, LEHR_ERROR_SHAPE, "first %d", 1));
    assert_false(lehr_error_no_memory(&error, 1));
    assert_int_equal(error.status, LEHR_ERROR_SHAPE);
    assert_string_equal(error.message, "first 1");
}

static void a_message_is_one_bounded_line(void **state) {
    (void)state;
    lehr_error error = {0};
    lehr_error_set(&error, LEHR_ERROR_FILE, "%s", "a\nb\033[2J\177 größe");
    assert_string_equal(error.message, "a?b?[2J? größe");
    error.status = LEHR_OK;
    lehr_error_set(&error, LEHR_ERROR_FILE, "%5000d", 1);
    assert_int_equal(strlen(error.message), LEHR_MESSAGE_BYTES - 1);
}

static void a_message_shows_no_secret_of_a_url(void **state) {
    static const char *const cases[][2] = {
        {"at https://me:secret@host:80/a: no", "at https://host:80/a: no"},
        {"http://token@host and \"socks5://me:p@ss/w#rd@[::1]\"", "http://host and \"socks5://[::1]\""},
        {"https://me:se/cr?et@host/a", "https://host/a"},
        {"https://host/a?X-Amz-Signature=secret&b=c@d; why?", "https://host/a; why?"},
        {"https://host:8080/repository@main me@host ://", "https://host:8080/repository@main me@host ://"},
    };
    (void)state;
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        lehr_error error = {0};
        lehr_error_set(&error, LEHR_ERROR_FILE, "%s", cases[c][0]);
        assert_string_equal(error.message, cases[c][1]);
    }
}

static void a_message_may_quote_the_one_before(void **state) {
    (void)state;
    lehr_error error = {.message = "inner"};
    lehr_error_set(&error, LEHR_ERROR_FILE, "outer: %s", error.message);
    assert_string_equal(error.message, "outer: inner");
}

typedef struct {
    lehr_error error;
    int steps;
} job;

static void succeed(void *argument) { ((job *)argument)->steps++; }

static void fail_midway(void *argument) {
    job *j = argument;
    j->steps++;
    lehr_error_set(&j->error, LEHR_ERROR_VALUE, "midway");
    j->steps++;
}

static void fail_after_inner_work(void *argument) {
    job *j = argument;
    assert_true(lehr_protect(&j->error, succeed, j));
    fail_midway(j);
}

static void protected_work_ends_at_its_first_error(void **state) {
    (void)state;
    static const struct {
        void (*work)(void *);
        lehr_status before, after;
        int steps;
    } cases[] = {
        {succeed, LEHR_OK, LEHR_OK, 1},
        {succeed, LEHR_ERROR_FILE, LEHR_ERROR_FILE, 0},
        {fail_midway, LEHR_OK, LEHR_ERROR_VALUE, 1},
        {fail_after_inner_work, LEHR_OK, LEHR_ERROR_VALUE, 2},
    };
    for (int i = 0; i < LEHR_LENGTH(cases); i++) {
        job j = {.error.status = cases[i].before};
        assert_int_equal(lehr_protect(&j.error, cases[i].work, &j), cases[i].after == LEHR_OK);
        assert_int_equal(j.error.status, cases[i].after);
        assert_int_equal(j.steps, cases[i].steps);
        assert_null(j.error.escape);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_error_is_kept),
        cmocka_unit_test(a_message_is_one_bounded_line),
        cmocka_unit_test(a_message_shows_no_secret_of_a_url),
        cmocka_unit_test(a_message_may_quote_the_one_before),
        cmocka_unit_test(protected_work_ends_at_its_first_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
