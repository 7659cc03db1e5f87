/* A background thread leaves the signals from outside to the threads of its caller. */
#include <signal.h>

#include "base/threads.h"
#include "support/scratch.h"

static void *read_mask(void *mask) {
    (void)pthread_sigmask(SIG_BLOCK, NULL, mask);
    return NULL;
}

static void only_the_new_thread_blocks_signals(void **state) {
    (void)state;
    sigset_t before, after, of_thread;
    read_mask(&before);
    pthread_t thread;
    assert_int_equal(lehr_start_thread(&thread, read_mask, &of_thread), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    read_mask(&after);
    assert_true(sigismember(&of_thread, SIGINT) && sigismember(&of_thread, SIGTERM));
    assert_false(sigismember(&of_thread, SIGSEGV) || sigismember(&of_thread, SIGBUS));
    for (int number = 1; number < NSIG; number++)
        assert_int_equal(sigismember(&after, number), sigismember(&before, number));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_the_new_thread_blocks_signals)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
