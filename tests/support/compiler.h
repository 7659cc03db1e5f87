/* An empty disk cache, and a C compiler that counts its runs. */
#ifndef LEHR_TESTS_COMPILER_H
#define LEHR_TESTS_COMPILER_H

#include "support/scratch.h"

#define CACHE_ENTRIES "cache/kernels/*.so"

/* Lists a test whose *state is a scratch with LEHR_CACHE_DIR at "cache", TMPDIR at "tmp" and a counting LEHR_CC. */
#define cache_test(test) cmocka_unit_test_setup_teardown(test, use_empty_cache, scratch_teardown)
int use_empty_cache(void **state);

/* Gives the path of one more such compiler, which adds to the same count. */
const char *write_counting_compiler(scratch *s, const char *name);
/* A build in several parts counts once. */
int compiler_runs(scratch *s);

#endif
