#include "support/scratch.h"

#include <string.h>
#include <sys/mman.h>

#include "base/memory.h"

enum { SMALL = 1000, LARGE = (4 << 20) + 1 };

static void a_block_keeps_its_bytes_as_it_grows(void **state) {
    (void)state;
    static const int64_t sizes[] = {SMALL, LARGE, 3L * LARGE};
    lehr_memory memory = {0};
    for (int i = 0; i < LEHR_LENGTH(sizes); i++) {
        const int64_t kept = i ? sizes[i - 1] : 0;
        assert_true(lehr_memory_reserve(&memory, sizes[i], kept, &(lehr_error){0}));
        assert_int_equal((uintptr_t)memory.bytes % LEHR_ALIGNMENT, 0);
        assert_true(!kept || (memory.bytes[0] == i && memory.bytes[kept - 1] == i));
        memset(memory.bytes, i + 1, (size_t)sizes[i]);
    }
    lehr_memory_clear(&memory, LARGE);
    assert_true(memory.bytes[0] == 0 && memory.bytes[LARGE - 1] == 0 && memory.bytes[LARGE] == LEHR_LENGTH(sizes));
    lehr_memory_release(&memory);
}

/* malloc would keep a later block of the same size, having seen the first one freed. */
static void a_large_block_goes_back_to_the_system_each_time(void **state) {
    (void)state;
#ifdef LEHR_SANITIZE /* all blocks come from malloc there */
    skip();
#endif
    for (int round = 0; round < 3; round++) {
        lehr_memory memory = {0};
        assert_true(lehr_memory_reserve(&memory, LARGE, 0, &(lehr_error){0}));
        char *start = memory.bytes;
        assert_int_equal(msync(start, LARGE, MS_ASYNC), 0);
        lehr_memory_release(&memory);
        assert_int_equal(msync(start, 1, MS_ASYNC), -1);
        assert_int_equal(msync(start + LARGE - 1, 1, MS_ASYNC), -1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_block_keeps_its_bytes_as_it_grows),
                                       cmocka_unit_test(a_large_block_goes_back_to_the_system_each_time)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
