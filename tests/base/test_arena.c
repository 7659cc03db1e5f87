#include "support/scratch.h"

#include <stdalign.h>
#include <string.h>

#include "base/sanitizer.h"

static void assert_filled(const char *bytes, size_t size, char value) {
    for (size_t at = 0; at < size; at++)
        assert_int_equal(bytes[at], value);
}

static void allocations_are_aligned_zeroed_and_apart(void **state) {
    (void)state;
    static const size_t sizes[] = {0, 1, 15, 16, 17, 4000, 4096, 3, 100000, 1};
    lehr_error error = {0};
    lehr_arena arena = {.error = &error};
    for (int round = 0; round < 2; round++) { /* the second round gets used memory */
        char *starts[LEHR_LENGTH(sizes)];
        for (int i = 0; i < LEHR_LENGTH(sizes); i++) {
            starts[i] = LEHR_NEW(&arena, char, sizes[i]);
            assert_non_null(starts[i]);
            assert_int_equal((uintptr_t)starts[i] % alignof(max_align_t), 0);
            assert_filled(starts[i], sizes[i], 0);
            memset(starts[i], i + 1, sizes[i]);
        }
        for (int i = 0; i < LEHR_LENGTH(sizes); i++)
            assert_filled(starts[i], sizes[i], (char)(i + 1));
        lehr_arena_reset(&arena);
    }
    lehr_arena_release(&arena);
}

static void a_reset_keeps_the_largest_block(void **state) {
    (void)state;
    lehr_error error = {0};
    lehr_arena arena = {.error = &error};
    lehr_arena_reset(&arena);
    assert_string_equal(lehr_arena_string(&arena, "small"), "small");
    const char *large = LEHR_NEW(&arena, char, 100000);
    lehr_arena_reset(&arena);
    assert_ptr_equal(LEHR_NEW(&arena, char, 100000), large);
    lehr_arena_release(&arena);
}

static void an_impossible_size_is_an_error(void **state) {
    (void)state;
    static const size_t cases[][2] = {{SIZE_MAX, 1}, {SIZE_MAX / 2 + 1, 2}, {SIZE_MAX / 8, 1}};
    for (int i = 0; i < LEHR_LENGTH(cases); i++) {
        lehr_error error = {0};
        lehr_arena arena = {.error = &error};
        assert_null(lehr_arena_alloc(&arena, cases[i][0], cases[i][1]));
        assert_int_equal(error.status, LEHR_ERROR_MEMORY);
        assert_non_null(lehr_arena_alloc(&arena, 1, 1));
        lehr_arena_release(&arena);
    }
}

static void a_list_keeps_its_order_as_it_grows(void **state) {
    scratch *s = *state;
    struct pair {
        int index, square;
    };
    LEHR_LIST(struct pair) list = {0};
    LEHR_EACH (item, list)
        fail_msg("an empty list has the item %d", item->index);
    for (int i = 0; i < 1000; i++)
        assert_true(LEHR_PUSH(&s->arena, list, {i, i * i}));
    int seen = 0;
    LEHR_EACH (item, list) {
        assert_int_equal(item->index, seen);
        assert_int_equal(item->square, seen * seen);
        seen++;
    }
    assert_int_equal(seen, 1000);
}

#ifdef LEHR_SANITIZE
static void the_sanitizer_sees_where_an_allocation_ends(void **state) {
    scratch *s = *state;
    const char *first = LEHR_NEW(&s->arena, char, 16);
    assert_non_null(LEHR_NEW(&s->arena, char, 16));
    assert_false(__asan_address_is_poisoned(first + 15));
    assert_true(__asan_address_is_poisoned(first + 16));
}
#endif

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(allocations_are_aligned_zeroed_and_apart), cmocka_unit_test(a_reset_keeps_the_largest_block),
        cmocka_unit_test(an_impossible_size_is_an_error),           scratch_test(a_list_keeps_its_order_as_it_grows),
#ifdef LEHR_SANITIZE
        scratch_test(the_sanitizer_sees_where_an_allocation_ends),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
