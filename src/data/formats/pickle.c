#include "data/formats/pickle.h"

#include <string.h>

#include "base/integers.h"
#include "base/utf8.h"

enum { MAX_OPERATIONS = 1 << 21 };

/* clang-format off */
enum {
    MARK = '(', STOP = '.', BININT = 'J', BININT1 = 'K', BININT2 = 'M', NONE = 'N', REDUCE = 'R', BINSTRING = 'T',
    SHORT_BINSTRING = 'U', BINUNICODE = 'X', BINBYTES = 'B', SHORT_BINBYTES = 'C', APPEND = 'a', BUILD = 'b',
    GLOBAL = 'c', APPENDS = 'e', BINGET = 'h', LONG_BINGET = 'j', BINPUT = 'q', LONG_BINPUT = 'r', SETITEM = 's',
    TUPLE = 't', SETITEMS = 'u', EMPTY_TUPLE = ')', EMPTY_LIST = ']', EMPTY_DICT = '}', PROTO = 0x80, TUPLE1 = 0x85,
    TUPLE2 = 0x86, TUPLE3 = 0x87, NEWTRUE = 0x88, NEWFALSE = 0x89, LONG1 = 0x8A, SHORT_BINUNICODE = 0x8C,
    STACK_GLOBAL = 0x93, MEMOIZE = 0x94, FRAME = 0x95, BYTEARRAY8 = 0x96, READONLY_BUFFER = 0x98,
};
/* clang-format on */

/* Each function below gives false for a pickle that makes no sense. */
typedef struct {
    lehr_arena *arena;
    lehr_span unread;
    uint64_t memo_limit;                   /* Python numbers its entries in turn, so there are fewer than bytes */
    LEHR_LIST(lehr_pickled *) stack, memo; /* a mark on the stack is NULL */
} machine;

static bool take_bytes(machine *m, uint64_t size, lehr_span *bytes) {
    if (size > m->unread.size)
        return false;
    *bytes = (lehr_span){m->unread.bytes, size};
    m->unread = (lehr_span){m->unread.bytes + size, m->unread.size - size};
    return true;
}

static bool take_number(machine *m, uint64_t size, uint64_t *number) {
    lehr_span bytes;
    *number = 0;
    if (size > sizeof *number || !take_bytes(m, size, &bytes))
        return false;
    memcpy(number, bytes.bytes, size);
    return true;
}

static bool take_line(machine *m, lehr_span *line) {
    const char *end = memchr(m->unread.bytes, '\n', m->unread.size);
    lehr_span line_feed;
    return end && take_bytes(m, (size_t)(end - m->unread.bytes), line) && take_bytes(m, 1, &line_feed);
}

static bool push(machine *m, lehr_pickled value) {
    lehr_pickled *kept = lehr_arena_copy(m->arena, &value, sizeof value);
    return kept && LEHR_PUSH(m->arena, m->stack, kept);
}

/* NULL for a mark, and below the bottom. */
static lehr_pickled *peek(const machine *m, int depth) {
    return m->stack.at && depth < m->stack.count ? m->stack.at[m->stack.count - 1 - depth] : NULL;
}

static bool push_number(machine *m, uint64_t size, bool is_signed) {
    uint64_t bits;
    if (!take_number(m, size, &bits))
        return false;
    const uint64_t sign = is_signed && size > 0 ? (uint64_t)1 << (8 * size - 1) : 0;
    return push(m, (lehr_pickled){.kind = LEHR_PICKLED_NUMBER, .number = (int64_t)((bits ^ sign) - sign)});
}

static bool push_string(machine *m, uint64_t length_bytes) {
    uint64_t length;
    lehr_pickled value = {.kind = LEHR_PICKLED_STRING};
    return take_number(m, length_bytes, &length) && take_bytes(m, length, &value.string) && push(m, value);
}

static int count_to_mark(const machine *m) {
    int count = 0;
    while (peek(m, count))
        count++;
    return count;
}

/* Moves the top `count` values into `container`, and drops the mark below them if there is to be one. */
static bool move_items(machine *m, int count, bool has_mark, lehr_pickled *container) {
    if (!container || container->kind != LEHR_PICKLED_ITEMS || count + has_mark > m->stack.count)
        return false;
    for (int depth = count - 1; depth >= 0; depth--)
        if (!peek(m, depth) || !LEHR_PUSH(m->arena, container->items, peek(m, depth)))
            return false;
    m->stack.count -= count + has_mark;
    return true;
}

static bool extend(machine *m, int count, bool has_mark) {
    return move_items(m, count, has_mark, peek(m, count + has_mark));
}

static bool make_tuple(machine *m, int count, bool has_mark) {
    lehr_pickled tuple = {.kind = LEHR_PICKLED_ITEMS};
    return move_items(m, count, has_mark, &tuple) && push(m, tuple);
}

static bool combine(machine *m, int operation) {
    lehr_pickled *top = peek(m, 0), *below = peek(m, 1);
    if (!top || !below)
        return false;
    m->stack.count -= operation == BUILD ? 1 : 2;
    if (operation == BUILD) {
        below->state = top;
        return true;
    }
    if (operation == STACK_GLOBAL)
        return push(m, (lehr_pickled){.kind = LEHR_PICKLED_STRING, .string = top->string});
    lehr_pickled call = {.kind = LEHR_PICKLED_CALL, .string = below->string};
    call.items.at = top->items.at;
    call.items.count = top->items.count;
    return push(m, call);
}

static bool remember(machine *m, uint64_t place) {
    while (place < m->memo_limit && (uint64_t)m->memo.count <= place)
        if (!LEHR_PUSH(m->arena, m->memo, NULL))
            return false;
    return place < m->memo_limit && (m->memo.at[place] = peek(m, 0));
}

static bool recall(machine *m, uint64_t place) {
    return place < (uint64_t)m->memo.count && m->memo.at[place] && LEHR_PUSH(m->arena, m->stack, m->memo.at[place]);
}

static bool perform(machine *m, int operation) {
    uint64_t n;
    lehr_pickled name = {.kind = LEHR_PICKLED_STRING};
    lehr_span module;
    switch (operation) {
    case PROTO:
    case FRAME:
        return take_number(m, operation == PROTO ? 1 : 8, &n);
    case READONLY_BUFFER:
        return true;
    case MARK:
        return LEHR_PUSH(m->arena, m->stack, NULL);
    case NONE:
    case NEWFALSE:
    case NEWTRUE:
        return push(m, (lehr_pickled){.kind = LEHR_PICKLED_NUMBER, .number = operation == NEWTRUE});
    case BININT1:
    case BININT2:
        return push_number(m, operation == BININT1 ? 1 : 2, false);
    case BININT:
        return push_number(m, 4, true);
    case LONG1:
        return take_number(m, 1, &n) && push_number(m, n, true);
    case SHORT_BINSTRING:
    case SHORT_BINBYTES:
    case SHORT_BINUNICODE:
        return push_string(m, 1);
    case BINSTRING:
    case BINBYTES:
    case BINUNICODE:
        return push_string(m, 4);
    case BYTEARRAY8:
        return push_string(m, 8);
    case GLOBAL:
        return take_line(m, &module) && take_line(m, &name.string) && push(m, name);
    case EMPTY_TUPLE:
    case EMPTY_LIST:
    case EMPTY_DICT:
        return make_tuple(m, 0, false);
    case TUPLE1:
    case TUPLE2:
    case TUPLE3:
        return make_tuple(m, operation - TUPLE1 + 1, false);
    case TUPLE:
        return make_tuple(m, count_to_mark(m), true);
    case APPEND:
    case SETITEM:
        return extend(m, operation == APPEND ? 1 : 2, false);
    case APPENDS:
    case SETITEMS:
        return extend(m, count_to_mark(m), true);
    case STACK_GLOBAL:
    case REDUCE:
    case BUILD:
        return combine(m, operation);
    case MEMOIZE:
        return remember(m, (uint64_t)m->memo.count);
    case BINPUT:
    case LONG_BINPUT:
        return take_number(m, operation == BINPUT ? 1 : 4, &n) && remember(m, n);
    case BINGET:
    case LONG_BINGET:
        return take_number(m, operation == BINGET ? 1 : 4, &n) && recall(m, n);
    default:
        return false;
    }
}

const lehr_pickled *lehr_unpickle(lehr_arena *arena, const char *name, lehr_span bytes) {
    machine m = {
        .arena = arena, .unread = bytes, .memo_limit = (uint64_t)lehr_min((int64_t)bytes.size, MAX_OPERATIONS)};
    size_t place = 0;
    for (int done = 0;; done++, place = bytes.size - m.unread.size) {
        if (done == MAX_OPERATIONS) {
            lehr_error_set(arena->error, LEHR_ERROR_FILE,
                           "%s has more than the limit of %d operations of a pickle; check that it is the right file",
                           name, MAX_OPERATIONS);
            return NULL;
        }
        uint64_t operation;
        if (!take_number(&m, 1, &operation))
            break;
        if (operation == STOP && peek(&m, 0))
            return peek(&m, 0);
        if (!perform(&m, (int)operation))
            break;
    }
    lehr_error_set(arena->error, LEHR_ERROR_FILE,
                   "%s is cut off, or no pickle of plain data: it cannot be read past byte %zu of %zu; fetch it again",
                   name, place, bytes.size);
    return NULL;
}

/* What the values mean. */

/* An empty value where there is none, so that paths can be followed with no checks. */
static const lehr_pickled *item(const lehr_pickled *container, int place) {
    static const lehr_pickled nothing = {0};
    return container && place < container->items.count ? container->items.at[place] : &nothing;
}

/* Python 3 writes bytes in protocol 2 as a call of encode on their Latin-1 text. */
static lehr_span bytes_of(lehr_arena *arena, const lehr_pickled *value) {
    if (value->kind != LEHR_PICKLED_CALL || !lehr_span_is(value->string, "encode"))
        return value->string;
    const lehr_span text = item(value, 0)->string;
    char *bytes = LEHR_NEW(arena, char, text.size);
    size_t size = 0;
    for (size_t at = 0, length = 1; bytes && at < text.size && length > 0; at += length) {
        uint32_t code;
        length = (size_t)lehr_utf8_decode(text.bytes + at, text.size - at, &code);
        bytes[size++] = (char)code;
    }
    return (lehr_span){bytes, size};
}

const lehr_pickled *lehr_pickled_entry(const lehr_pickled *dict, const char *key) {
    for (int i = 0; dict && i + 1 < dict->items.count; i += 2) {
        const lehr_pickled *own = item(dict, i);
        if (lehr_span_is((own->kind == LEHR_PICKLED_CALL ? item(own, 0) : own)->string, key))
            return item(dict, i + 1);
    }
    return NULL;
}

static bool view_list(lehr_arena *arena, const lehr_pickled *list, lehr_array *array) {
    int64_t *numbers = LEHR_NEW(arena, int64_t, list->items.count);
    for (int i = 0; numbers && i < list->items.count; i++) {
        if (item(list, i)->kind != LEHR_PICKLED_NUMBER)
            return false;
        numbers[i] = item(list, i)->number;
    }
    array->element = (lehr_element){.kind = LEHR_SIGNED, .bytes = sizeof *numbers};
    array->rank = 1;
    array->shape[0] = list->items.count;
    return numbers && lehr_lay_array(array, (lehr_span){(char *)numbers, list->items.count * sizeof *numbers}, false);
}

/* It is _reconstruct(...) with the state (version, shape, dtype, is_fortran_order, bytes), or in protocol 5
 * _frombuffer(bytes, dtype, shape, order). A dtype is dtype(name, ...) with the state (version, byte_order, ...). */
static bool view_ndarray(lehr_arena *arena, const lehr_pickled *call, lehr_array *array) {
    const bool is_buffer = lehr_span_is(call->string, "_frombuffer");
    const lehr_pickled *shape = is_buffer ? item(call, 2) : item(call->state, 1);
    const lehr_pickled *dtype = is_buffer ? item(call, 1) : item(call->state, 2);
    if ((!is_buffer && !lehr_span_is(call->string, "_reconstruct")) || shape->items.count > LEHR_MAX_RANK ||
        !lehr_parse_element(item(dtype, 0)->string, &array->element))
        return false;
    array->element.is_big_endian = lehr_span_is(item(dtype->state, 1)->string, ">");
    for (array->rank = 0; array->rank < shape->items.count; array->rank++)
        array->shape[array->rank] = item(shape, array->rank)->number;
    const bool is_fortran_order = is_buffer ? lehr_span_is(item(call, 3)->string, "F") : item(call->state, 3)->number;
    return lehr_lay_array(array, bytes_of(arena, is_buffer ? item(call, 0) : item(call->state, 4)), is_fortran_order);
}

bool lehr_pickled_array(lehr_arena *arena, const lehr_pickled *value, lehr_array *array) {
    if (value &&
        (value->kind == LEHR_PICKLED_ITEMS ? view_list(arena, value, array) : view_ndarray(arena, value, array)))
        return true;
    return lehr_error_set(arena->error, LEHR_ERROR_FILE,
                          "%s is missing, or no array of numbers; check that it is the right file", array->name);
}
