/* A text file's bytes, cut into passages of varying length. Where a passage lies follows from its number alone, and it
 * is read when a batch needs it: so the file may be larger than memory, and a sample is the same in any batch. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <lehr/data.h>
#include <lehr/random.h>

#include "base/files.h"
#include "base/integers.h"
#include "data/support.h"
#include "runtime/context.h"

enum { MAX_LENGTH = 1 << 24, PADDING_BYTE = 0 };

typedef struct {
    lehr_context *context;
    const char *path; /* absolute, as it is opened for each batch */
    int64_t min_length, max_length;
    int64_t first, last; /* the offsets of the text's first and last bytes */
    uint8_t *passage;    /* room for the longest, and the byte that follows it */
} text;

/* Starts are evenly spaced, but for a random shift that keeps each distance within the two lengths. */
static int64_t start_of(const text *t, int64_t index) {
    lehr_random random = {.stream = (uint64_t)index};
    const int64_t shift = index > 0 ? lehr_random_below(&random, t->max_length - t->min_length + 1) : 0;
    return lehr_min(t->first + (index * (t->min_length + t->max_length) + shift) / 2, t->last);
}

static int64_t length_of(const text *t, int64_t index) { return start_of(t, index + 1) - start_of(t, index); }

static int64_t count_passages(const text *t) {
    int64_t count = lehr_max(2 * (t->last - t->first) / (t->min_length + t->max_length) - 1, 0);
    while (start_of(t, count) < t->last)
        count++;
    return count;
}

static bool read_bytes(const text *t, int file, int64_t offset, int64_t count, uint8_t *bytes) {
    for (int64_t done = 0; done < count;) {
        const ssize_t got = pread(file, bytes + done, (size_t)(count - done), offset + done);
        if (got < 0 && errno != EINTR)
            return lehr_file_error(&t->context->error, "read", t->path, errno);
        if (got == 0)
            return lehr_fail(t->context, LEHR_ERROR_FILE,
                             "%s has become shorter than its %" PRId64 " bytes; leave it as it is during a run",
                             t->path, t->last + 1);
        done += lehr_max(got, 0);
    }
    return true;
}

/* -1 on failure. It does not wait for a named pipe's writer. */
static int open_text(lehr_context *context, const char *path) {
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        lehr_file_error(&context->error, "read", path, errno);
    return file;
}

static void fill_rows(const text *t, int file, const int64_t *indices, lehr_batch batch) {
    const lehr_ints shape = lehr_tensor_shape(batch.inputs);
    int64_t *inputs = lehr_tensor_data(batch.inputs), *targets = lehr_tensor_data(batch.targets);
    for (int64_t row = 0; row < shape.at[0]; row++) {
        const int64_t length = length_of(t, indices[row]);
        if (!read_bytes(t, file, start_of(t, indices[row]), length + 1, t->passage))
            return;
        for (int64_t i = 0; i < shape.at[1]; i++) {
            *inputs++ = i < length ? t->passage[i] : PADDING_BYTE;
            *targets++ = i < length ? t->passage[i + 1] : LEHR_IGNORED_CLASS;
        }
    }
}

static bool shape_rows(const text *t, lehr_tensor *tensor, int64_t count, int64_t length) {
    if (lehr_check(t->context, lehr_tensor_resize(tensor, LEHR_INTS(count, length))))
        lehr_mark_dynamic(tensor, 1, LEHR_LENGTH_AXIS);
    return !lehr_failed(t->context);
}

static lehr_status load(void *user, const int64_t *indices, int64_t count, lehr_batch batch) {
    const text *t = user;
    int64_t longest = 0;
    for (int64_t row = 0; row < count; row++)
        longest = lehr_max(longest, length_of(t, indices[row]));
    const bool is_shaped = shape_rows(t, batch.inputs, count, longest) && shape_rows(t, batch.targets, count, longest);
    const int file = is_shaped ? open_text(t->context, t->path) : -1;
    if (file >= 0) {
        fill_rows(t, file, indices, batch);
        (void)close(file);
    }
    return lehr_take_status(t->context);
}

/* Skips a byte order mark, and refuses what would train without complaint on something that is not the text. */
static void inspect_start(text *t, int file) {
    static const struct {
        const char *mark, *fault;
    } marks[] = {
        {"\xef\xbb\xbf", NULL},
        {"\xff\xfe", "UTF-16; save it as UTF-8"},
        {"\xfe\xff", "UTF-16; save it as UTF-8"},
        {"\x1f\x8b", "compressed with gzip; unpack it first"},
        {"\xfd\x37zXZ", "compressed with xz; unpack it first"},
        {"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it first"},
        {"PK\x03\x04", "a zip archive or an office document; save the text as a plain file"},
    };
    uint8_t start[8] = {0};
    read_bytes(t, file, 0, lehr_min(t->last + 1, sizeof start), start);
    for (int i = 0; i < LEHR_LENGTH(marks); i++) {
        if (memcmp(start, marks[i].mark, strlen(marks[i].mark)) != 0)
            continue;
        if (marks[i].fault)
            lehr_fail(t->context, LEHR_ERROR_FILE, "%s is %s", t->path, marks[i].fault);
        t->first = (int64_t)strlen(marks[i].mark);
    }
}

static bool measure(text *t, int file) {
    struct stat status;
    if (fstat(file, &status) != 0)
        return lehr_file_error(&t->context->error, "read", t->path, errno);
    if (!S_ISREG(status.st_mode))
        return lehr_fail(t->context, LEHR_ERROR_FILE, "%s is %s; name one file that holds the text", t->path,
                         S_ISDIR(status.st_mode) ? "a folder" : "a pipe or a device");
    t->last = status.st_size - 1;
    inspect_start(t, file);
    if (t->last <= t->first)
        lehr_fail(t->context, LEHR_ERROR_FILE, "%s has fewer than 2 bytes of text; use a longer one", t->path);
    return !lehr_failed(t->context);
}

static bool find_text(text *t) {
    const int file = open_text(t->context, t->path);
    if (file < 0)
        return false;
    const bool is_text = measure(t, file);
    (void)close(file);
    char absolute[PATH_MAX];
    if (is_text)
        t->path = lehr_arena_string(&t->context->arena, realpath(t->path, absolute) ? absolute : t->path);
    return !lehr_failed(t->context);
}

lehr_dataset *lehr_text_dataset(lehr_context *context, const char *path, int64_t min_length, int64_t max_length) {
    if (min_length < 1 || max_length < min_length || max_length > MAX_LENGTH)
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "text_dataset: min_length is %" PRId64 " and max_length is %" PRId64
                  "; use 1 <= min_length <= max_length <= %d",
                  min_length, max_length, MAX_LENGTH);
    text t = {.context = context, .path = path ? path : "", .min_length = min_length, .max_length = max_length};
    if (lehr_failed(context) || !find_text(&t))
        return NULL;
    lehr_arena *arena = &context->arena;
    t.passage = LEHR_NEW(arena, uint8_t, max_length + 1);
    const lehr_dataset dataset = {
        .name = lehr_arena_string(arena, path),
        .count = count_passages(&t),
        .classes = UINT8_MAX + 1,
        .input_dtype = LEHR_I64,
        .target_dtype = LEHR_I64,
        .load = load,
        .user = lehr_arena_copy(arena, &t, sizeof t),
    };
    return lehr_failed(context) ? NULL : lehr_arena_copy(arena, &dataset, sizeof dataset);
}
