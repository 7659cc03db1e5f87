#include "support/scratch.h"

#include "base/map.h"

static void a_slot_keeps_its_place_and_value_as_the_map_grows(void **state) {
    scratch *s = *state;
    enum { COUNT = 5000 };
    lehr_map map = {.arena = &s->arena};
    void ***slots = LEHR_NEW(&s->arena, void **, COUNT);
    for (int key = 0; key < COUNT; key++) {
        slots[key] = lehr_map_slot(&map, &key, sizeof key);
        assert_null(*slots[key]);
        *slots[key] = &slots[key];
    }
    for (int key = 0; key < COUNT; key++) {
        assert_ptr_equal(lehr_map_slot(&map, &key, sizeof key), slots[key]);
        assert_ptr_equal(*slots[key], &slots[key]);
    }
    assert_int_equal(map.count, COUNT);
}

static void keys_differ_by_length_and_past_a_nul(void **state) {
    scratch *s = *state;
    static const struct {
        const char *bytes;
        size_t size;
    } keys[] = {{"", 0}, {"a", 1}, {"a\0", 2}, {"a\0b", 3}, {"a\0c", 3}};
    lehr_map map = {.arena = &s->arena};
    for (int round = 0; round < 2; round++)
        for (int k = 0; k < LEHR_LENGTH(keys); k++)
            assert_non_null(lehr_map_slot(&map, keys[k].bytes, keys[k].size));
    assert_int_equal(map.count, LEHR_LENGTH(keys));
}

static void a_key_is_copied(void **state) {
    scratch *s = *state;
    lehr_map map = {.arena = &s->arena};
    char key[] = "one";
    void **slot = lehr_map_slot(&map, key, sizeof key);
    key[0] = 'x';
    assert_ptr_equal(lehr_map_slot(&map, "one", sizeof key), slot);
    assert_ptr_not_equal(lehr_map_slot(&map, key, sizeof key), slot);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_slot_keeps_its_place_and_value_as_the_map_grows),
        scratch_test(keys_differ_by_length_and_past_a_nul),
        scratch_test(a_key_is_copied),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
