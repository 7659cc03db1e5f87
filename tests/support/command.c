#include "support/command.h"

#include <string.h>

scratch_result expect_success(scratch_result result) {
    if (result.status != 0)
        fail_msg("exit status %d: %s", result.status, result.err);
    return result;
}

void expect_one_line(scratch_result result, int status, const char *part) {
    assert_contains(result.err, part);
    if (result.status != status || count_lines(result.err) != 1 || *result.out)
        fail_msg("wanted exit status %d and one line, but got %d: %s%s", status, result.status, result.out, result.err);
}

bool same_files(scratch *s, const char *a, const char *b) {
    size_t a_size, b_size;
    const char *a_bytes = scratch_read(s, a, &a_size), *b_bytes = scratch_read(s, b, &b_size);
    return a_size == b_size && memcmp(a_bytes, b_bytes, a_size) == 0;
}
