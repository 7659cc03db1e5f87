/* Changing bytes mostly breaks JSON, which then never gets past Jansson. So most changes are made to the tree. It
 * serves inputs whose file starts with JSON, up to its end or a zero byte. */
#include <stdio.h>
#include <string.h>

#include <jansson.h>

#include "fuzz/harness.h"

static const char odd_values[] =
    "[null, true, false, 0, 1, 2, -1, 255, 256, 1025, 16777217, 2147483648, 4611686018427387904, 9223372036854775807,"
    " -9223372036854775808, 0.0, 0.5, -1.5, 1e308, \"\", \" \", \"a\", \"\\u00e9\", \"../a\", [], [0], [1, 1], {}]";

/* One entry of an object or an array. */
typedef struct {
    json_t *container, *value;
    const char *key;
    size_t index;
} place;

typedef struct {
    lehr_random *random;
    int64_t seen;
    place chosen;
} lottery;

static void visit(lottery *l, json_t *container);

static void enter(lottery *l, place p) {
    if (lehr_random_below(l->random, ++l->seen) == 0)
        l->chosen = p;
    visit(l, p.value);
}

static void visit(lottery *l, json_t *container) {
    for (size_t i = 0; i < json_array_size(container); i++)
        enter(l, (place){container, json_array_get(container, i), NULL, i});
    for (void *at = json_object_iter(container); at; at = json_object_iter_next(container, at))
        enter(l, (place){container, json_object_iter_value(at), json_object_iter_key(at), 0});
}

static place any_place(lehr_random *random, json_t *root) {
    lottery l = {random};
    visit(&l, root);
    return l.chosen;
}

static json_t *mutated_string(const char *string) {
    char bytes[128];
    const size_t size = (size_t)snprintf(bytes, sizeof bytes, "%.100s", string);
    return json_stringn(bytes, LLVMFuzzerMutate((uint8_t *)bytes, size, sizeof bytes));
}

static json_t *new_value(lehr_random *random, json_t *root, const json_t *old) {
    const int64_t kind = lehr_random_below(random, 3);
    if (kind == 0 && json_is_integer(old))
        return json_integer(json_integer_value(old) ^ (json_int_t)1 << lehr_random_below(random, 4));
    if (kind == 0 && json_is_string(old))
        return mutated_string(json_string_value(old));
    if (kind == 1)
        return json_deep_copy(any_place(random, root).value);
    json_t *odd = json_loads(odd_values, 0, NULL), *value = json_incref(any_place(random, odd).value);
    json_decref(odd);
    return value;
}

static void rename_entry(place p) {
    json_t *key = mutated_string(p.key), *value = json_incref(p.value);
    (void)json_object_del(p.container, p.key);
    (void)json_object_set_new(p.container, json_string_value(key), value);
    json_decref(key);
}

static void mutate_tree(lehr_random *random, json_t *root) {
    const place p = any_place(random, root), other = any_place(random, root);
    const int64_t kind = lehr_random_below(random, 7);
    if (kind == 0)
        (void)(p.key ? json_object_del(p.container, p.key) : json_array_remove(p.container, p.index));
    else if (kind == 1 && !p.key)
        (void)json_array_insert_new(p.container, p.index, json_deep_copy(p.value));
    else if (kind == 1 && other.key)
        (void)json_object_set_new(p.container, other.key, json_deep_copy(other.value));
    else if (kind == 2 && p.key)
        rename_entry(p);
    else if (p.key)
        (void)json_object_set_new(p.container, p.key, new_value(random, root, p.value));
    else
        (void)json_array_set_new(p.container, p.index, new_value(random, root, p.value));
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t max_size, unsigned seed) {
    lehr_random random = {.seed = seed};
    if (size <= FUZZ_HEAD_BYTES || lehr_random_below(&random, 3) == 0)
        return LLVMFuzzerMutate(bytes, size, max_size);
    char *text = (char *)bytes + FUZZ_HEAD_BYTES;
    const size_t length = strnlen(text, size - FUZZ_HEAD_BYTES), rest = size - FUZZ_HEAD_BYTES - length;
    json_t *root = json_loadb(text, length, 0, NULL);
    if (root)
        mutate_tree(&random, root);
    const size_t changed = json_dumpb(root, NULL, 0, JSON_COMPACT);
    const bool fits = changed > 0 && size - length + changed <= max_size;
    if (fits) {
        memmove(text + changed, text + length, rest);
        (void)json_dumpb(root, text, changed, JSON_COMPACT);
    }
    json_decref(root);
    return fits ? size - length + changed : LLVMFuzzerMutate(bytes, size, max_size);
}
