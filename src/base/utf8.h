/* UTF-8, character by character. */
#ifndef LEHR_BASE_UTF8_H
#define LEHR_BASE_UTF8_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

static inline bool lehr_utf8_continues(char byte) { return ((unsigned char)byte & 0xC0) == 0x80; }

/* Decodes the character at `at`, where `left` >= 1 bytes remain. Returns its length in bytes, or 0 if it is invalid. */
static inline int lehr_utf8_decode(const char *at, size_t left, uint32_t *code) {
    static const uint32_t lowest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    const unsigned char lead = (unsigned char)*at;
    *code = lead;
    if (lead < 0xC0 || lead >= 0xF8)
        return lead < 0x80;
    const int bytes = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    *code = lead & 0x7FU >> bytes;
    for (int i = 1; i < bytes; i++) {
        if ((size_t)i >= left || !lehr_utf8_continues(at[i]))
            return 0;
        *code = *code << 6 | ((unsigned char)at[i] & 0x3FU);
    }
    const bool is_surrogate = *code >= 0xD800 && *code <= 0xDFFF;
    return *code >= lowest[bytes] && *code <= 0x10FFFF && !is_surrogate ? bytes : 0;
}

/* The length of the longest prefix that is valid UTF-8. */
static inline size_t lehr_utf8_valid_bytes(const char *text, size_t size) {
    size_t valid = 0;
    uint32_t code;
    for (int bytes = 1; bytes > 0 && valid < size; valid += (size_t)bytes)
        bytes = lehr_utf8_decode(text + valid, size - valid, &code);
    return valid;
}

static inline bool lehr_is_utf8(const char *string) { return !string[lehr_utf8_valid_bytes(string, strlen(string))]; }

#endif
