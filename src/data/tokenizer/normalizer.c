#include "data/tokenizer/normalizer.h"

#include <stdlib.h>
#include <string.h>

#include <utf8proc.h>

#include "runtime/context.h"

static bool is_ascii(char byte) { return (unsigned char)byte < 0x80; }

static bool append_mapped(lehr_span text, utf8proc_option_t form, lehr_store *out) {
    utf8proc_uint8_t *mapped = NULL;
    const utf8proc_ssize_t size = utf8proc_map((const utf8proc_uint8_t *)text.bytes, (utf8proc_ssize_t)text.size,
                                               &mapped, form | UTF8PROC_STABLE);
    const bool ok =
        size < 0 ? lehr_error_no_memory(&out->context->error, text.size) : lehr_store_append(out, mapped, (size_t)size);
    free(mapped);
    return ok;
}

/* ASCII is in every form, and joins nothing before it. So only the runs of other characters are mapped, each with the
 * letter that its first mark may join. */
static bool append_in_form(lehr_span text, utf8proc_option_t form, lehr_store *out) {
    for (const char *done = text.bytes, *end = done + text.size; done < end;) {
        const char *first = done;
        while (first < end && is_ascii(*first))
            first++;
        const char *last = first;
        while (last < end && !is_ascii(*last))
            last++;
        first -= first > done;
        if (!lehr_store_append(out, done, (size_t)(first - done)) ||
            !append_mapped(lehr_span_between(first, last), form, out))
            return false;
        done = last;
    }
    return true;
}

static bool append_replaced(lehr_span text, const char *from, const char *to, lehr_store *out) {
    const char *done = text.bytes, *end = done + text.size;
    for (const char *at; (at = memmem(done, (size_t)(end - done), from, strlen(from))); done = at + strlen(from))
        if (!lehr_store_append(out, done, (size_t)(at - done)) || !lehr_store_append(out, to, strlen(to)))
            return false;
    return lehr_store_append(out, done, (size_t)(end - done));
}

bool lehr_append_normalized(const lehr_normalizer *step, lehr_span text, lehr_store *out) {
    if (text.size == 0)
        return true;
    switch (step->kind) {
    case LEHR_NFC:
        return append_in_form(text, UTF8PROC_COMPOSE, out);
    case LEHR_NFD:
        return append_in_form(text, UTF8PROC_DECOMPOSE, out);
    case LEHR_NFKC:
        return append_in_form(text, UTF8PROC_COMPOSE | UTF8PROC_COMPAT, out);
    case LEHR_NFKD:
        return append_in_form(text, UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT, out);
    case LEHR_PREPEND:
        return lehr_store_append(out, step->text, strlen(step->text)) && lehr_store_append(out, text.bytes, text.size);
    case LEHR_REPLACE:
        return append_replaced(text, step->from, step->text, out);
    }
    return false;
}
