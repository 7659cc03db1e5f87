#include "base/memory.h"
#include "schedule/plan_memory.h"
#include "support/steps.h"

static int64_t plan(lehr_lifetime *lifetimes, int count, lehr_status want) {
    lehr_error error = {0};
    lehr_arena arena = {.error = &error};
    const int64_t bytes = lehr_plan_memory(lifetimes, count, LEHR_ALIGNMENT, &arena);
    lehr_arena_release(&arena);
    assert_int_equal(error.status, want);
    return bytes;
}

static void live_buffers_never_overlap(void **state) {
    (void)state;
    enum { MOST = 60 };
    static const int64_t largest[] = {300, 40000, 40000000};
    for (uint64_t seed = 0; seed < 500; seed++) {
        lehr_random random = {.seed = seed};
        lehr_lifetime all[MOST];
        const int count = (int)lehr_random_below(&random, MOST + 1);
        for (int i = 0, kernel = 0; i < count; i++) {
            kernel += (int)lehr_random_below(&random, 2);
            all[i] = (lehr_lifetime){.first = kernel, .last = kernel + (int)lehr_random_below(&random, 8)};
            all[i].bytes = lehr_random_below(&random, largest[seed % LEHR_LENGTH(largest)]);
        }
        const int64_t bytes = plan(all, count, LEHR_OK);
        for (const lehr_lifetime *a = all; a < all + count; a++) {
            assert_int_equal(a->offset % LEHR_ALIGNMENT, 0);
            assert_in_range(a->offset, 0, bytes - a->bytes);
            for (const lehr_lifetime *b = a + 1; b < all + count && b->first <= a->last; b++)
                assert_true(a->offset + a->bytes <= b->offset || b->offset + b->bytes <= a->offset);
        }
    }
}

enum { MEGABYTE = 1 << 20 };

static void a_chain_needs_two_buffers(void **state) {
    (void)state;
    lehr_lifetime chain[20];
    for (int i = 0; i < LEHR_LENGTH(chain); i++)
        chain[i] = (lehr_lifetime){.first = i, .last = i + 1, .bytes = MEGABYTE};
    assert_int_equal(plan(chain, LEHR_LENGTH(chain), LEHR_OK) / MEGABYTE, 2);
}

static void neighbouring_gaps_merge(void **state) {
    (void)state;
    lehr_lifetime all[] = {
        {0, 0, MEGABYTE, 0}, {0, 1, MEGABYTE, 0}, {0, 0, MEGABYTE, 0}, {0, 2, MEGABYTE, 0}, {2, 2, 3L * MEGABYTE, 0}};
    assert_int_equal(plan(all, LEHR_LENGTH(all), LEHR_OK) / MEGABYTE, 4);
}

/* Placed in order, the last would not fit the gap that the first leaves. */
static void a_large_late_buffer_is_given_room(void **state) {
    (void)state;
    lehr_lifetime all[] = {{0, 0, 8L * MEGABYTE, 0}, {0, 1, MEGABYTE, 0}, {1, 1, 9L * MEGABYTE, 0}};
    assert_int_equal(plan(all, LEHR_LENGTH(all), LEHR_OK) / MEGABYTE, 10);
}

static void an_impossible_size_is_refused(void **state) {
    (void)state;
    plan(&(lehr_lifetime){.bytes = INT64_MAX}, 1, LEHR_ERROR_MEMORY);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(live_buffers_never_overlap),    cmocka_unit_test(a_chain_needs_two_buffers),
        cmocka_unit_test(neighbouring_gaps_merge),       cmocka_unit_test(a_large_late_buffer_is_given_room),
        cmocka_unit_test(an_impossible_size_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
