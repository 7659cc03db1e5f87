/* NumPy's .npy: a mark, a version, the length of a header, the header as a Python dict, and the elements. */
#include <string.h>

#include "data/formats/array.h"
#include "runtime/context.h"

#define MARK "\x93NUMPY"

enum { VERSION_BYTES = 2, MAX_HEADER_BYTES = 1 << 16, MAX_DIGITS = 18 };

typedef struct {
    const char *at, *end;
    lehr_span descr;
    bool is_fortran_order, has_order, has_shape;
} header;

static bool take(header *h, const char *word) {
    while (h->at < h->end && (*h->at == ' ' || *h->at == '\n'))
        h->at++;
    const bool is_next = lehr_span_starts_with(lehr_span_between(h->at, h->end), word);
    h->at += is_next ? strlen(word) : 0;
    return is_next;
}

static bool take_string(header *h, lehr_span *string) {
    const char *close = take(h, "'") || take(h, "\"") ? memchr(h->at, h->at[-1], (size_t)(h->end - h->at)) : NULL;
    if (!close)
        return false;
    *string = lehr_span_between(h->at, close);
    h->at = close + 1;
    return true;
}

/* The rank counts on past the limit. */
static bool take_shape(header *h, lehr_array *array) {
    if (!take(h, "("))
        return false;
    for (array->rank = 0; !take(h, ")"); array->rank++) {
        const char *first = h->at;
        int64_t size = 0;
        while (h->at < h->end && h->at - first < MAX_DIGITS && *h->at >= '0' && *h->at <= '9')
            size = 10 * size + (*h->at++ - '0');
        if (h->at == first || h->at - first == MAX_DIGITS)
            return false;
        if (array->rank < LEHR_MAX_RANK)
            array->shape[array->rank] = size;
        take(h, "L"); /* from Python 2 */
        take(h, ",");
    }
    return true;
}

static bool take_entry(header *h, lehr_array *array) {
    lehr_span key;
    if (!take_string(h, &key) || !take(h, ":"))
        return false;
    if (lehr_span_is(key, "shape"))
        return h->has_shape = take_shape(h, array);
    if (lehr_span_is(key, "fortran_order"))
        return h->has_order = (h->is_fortran_order = take(h, "True")) || take(h, "False");
    if (!lehr_span_is(key, "descr"))
        return false;
    h->descr = (lehr_span){"records", strlen("records")}; /* which are a list */
    return take_string(h, &h->descr);
}

static bool take_dict(header *h, lehr_array *array) {
    bool ok = take(h, "{");
    while (ok && !take(h, "}")) {
        ok = take_entry(h, array);
        take(h, ",");
    }
    return ok && h->descr.bytes && h->has_order && h->has_shape;
}

static bool find_header(lehr_span file, header *h) {
    const size_t length_at = strlen(MARK) + VERSION_BYTES;
    if (!lehr_span_starts_with(file, MARK) || file.size < length_at + sizeof(uint32_t))
        return false;
    const size_t length_bytes = file.bytes[strlen(MARK)] == 1 ? sizeof(uint16_t) : sizeof(uint32_t);
    uint32_t length = 0;
    memcpy(&length, file.bytes + length_at, length_bytes);
    if (length > file.size - length_at - length_bytes)
        return false;
    h->at = file.bytes + length_at + length_bytes;
    h->end = h->at + length;
    return true;
}

/* "<c8" or "<c16", as a float of both parts' bytes. */
static bool parse_complex(lehr_span name, lehr_element *element) {
    const lehr_span type = lehr_span_after(lehr_span_after(name, "<"), ">");
    if (!lehr_span_is(type, "c8") && !lehr_span_is(type, "c16"))
        return false;
    *element = (lehr_element){LEHR_FLOAT, lehr_span_is(type, "c8") ? 8 : 16, *name.bytes == '>'};
    return true;
}

bool lehr_parse_npy(lehr_array *array, lehr_span file) {
    lehr_context *context = array->store->context;
    header h = {0};
    const bool has_header = find_header(file, &h);
    if (has_header && h.end - h.at > MAX_HEADER_BYTES)
        return lehr_fail(context, LEHR_ERROR_FILE,
                         "%s has a header of %td bytes, and the limit is %d; save an array of plain numbers",
                         array->name, h.end - h.at, MAX_HEADER_BYTES);
    const bool is_npy = has_header && take_dict(&h, array);
    const bool is_complex = h.descr.bytes && parse_complex(h.descr, &array->element);
    if (h.descr.bytes && !is_complex && !lehr_parse_element(h.descr, &array->element))
        return lehr_fail(context, LEHR_ERROR_FILE,
                         "%s holds %.*s, not plain numbers; save it with astype('float32') or astype('int64')",
                         array->name, LEHR_SHOW(h.descr));
    if (!is_npy)
        return lehr_fail(context, LEHR_ERROR_FILE,
                         "%s does not start with a valid .npy header; write it with numpy.save", array->name);
    if (array->rank > LEHR_MAX_RANK)
        return lehr_fail(context, LEHR_ERROR_SHAPE, "%s has %d axes; use at most %d", array->name, array->rank,
                         LEHR_MAX_RANK);
    return lehr_lay_array(array, lehr_span_between(h.end, file.bytes + file.size), h.is_fortran_order) &&
           (!is_complex || lehr_split_complex(array));
}
