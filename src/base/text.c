#include "base/text.h"

#include <stdio.h>
#include <string.h>

static bool reserve(lehr_text *text, size_t more) {
    if (text->length + more < text->capacity)
        return true;
    const size_t capacity = text->length + more + text->capacity + 1;
    char *chars = lehr_arena_alloc(text->arena, capacity, 1);
    if (!chars)
        return false;
    text->chars = memcpy(chars, lehr_string(text), text->length);
    text->capacity = capacity;
    return true;
}

void lehr_vappend(lehr_text *text, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    const int length = vsnprintf(NULL, 0, format, again);
    va_end(again);
    if (length < 0 || !reserve(text, (size_t)length))
        return;
    (void)vsnprintf(text->chars + text->length, (size_t)length + 1, format, arguments);
    text->length += (size_t)length;
}

void lehr_append(lehr_text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    lehr_vappend(text, format, arguments);
    va_end(arguments);
}

void lehr_append_bytes(lehr_text *text, const void *bytes, size_t size) {
    if (size == 0 || !reserve(text, size))
        return;
    memcpy(text->chars + text->length, bytes, size);
    text->length += size;
    text->chars[text->length] = '\0';
}

const char *lehr_string(const lehr_text *text) { return text->chars ? text->chars : ""; }

const char *lehr_format(lehr_arena *arena, const char *format, ...) {
    lehr_text text = {.arena = arena};
    va_list arguments;
    va_start(arguments, format);
    lehr_vappend(&text, format, arguments);
    va_end(arguments);
    return lehr_string(&text);
}
