/* Generation on the simulated GPU, where the cache stays while rows are added to it. */
#include "support/generation.h"

static void the_cache_follows_each_token(void **state) {
    const lehr_generation_options options = {.max_new_tokens = 7};
    expect_likeliest_tokens(*state, tiny_llama(*state, LEHR_PLAIN_LLAMA), LEHR_INTS(61), options, INT64_MAX);
}

int main(void) {
    const struct CMUnitTest tests[] = {test_on(cuda, the_cache_follows_each_token)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
