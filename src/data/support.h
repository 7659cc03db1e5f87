/* What the readers and the trainer share. */
#ifndef LEHR_DATA_SUPPORT_H
#define LEHR_DATA_SUPPORT_H

#include <string.h>

#include <lehr/data.h>

#include "base/text.h"

/* Borrowed bytes, with no NUL after them. */
typedef struct {
    const char *bytes;
    size_t size;
} lehr_span;

static inline lehr_span lehr_span_between(const char *start, const char *end) {
    return (lehr_span){start, (size_t)(end - start)};
}
static inline bool lehr_is_same_span(lehr_span a, lehr_span b) {
    return a.size == b.size && (a.size == 0 || memcmp(a.bytes, b.bytes, a.size) == 0);
}
lehr_span lehr_span_of(const char *string);
bool lehr_span_is(lehr_span span, const char *string);
bool lehr_span_is_any_case(lehr_span span, const char *string);
bool lehr_span_starts_with(lehr_span span, const char *string);
/* Whether it is one of the words, which end with NULL, in any case. */
bool lehr_span_is_among(lehr_span span, const char *const *words);
/* Without the prefix, if it has that. */
lehr_span lehr_span_after(lehr_span span, const char *prefix);
/* For "%.*s" in a message. */
#define LEHR_SHOW(span) (int)((span).size < 80 ? (span).size : 80), (span).bytes

/* A clone that was made without Git LFS has a few lines of text in the place of each large file. */
#define LEHR_LFS_MARK "version https://git-lfs"
#define LEHR_LFS_FAULT "only a pointer of Git LFS; fetch what it stands for with git lfs pull"

bool lehr_is_folder(const char *path);
bool lehr_is_file(const char *path);
/* In any case. */
bool lehr_has_ending(const char *path, const char *ending);
/* What follows the last slash. */
const char *lehr_file_name(const char *path);

/* Makes the error that a call returned pending again. Returns true if no error is pending. */
bool lehr_check(lehr_context *context, lehr_status status);

/* As in "[128,1,28,28]". */
const char *lehr_ints_text(lehr_arena *arena, lehr_ints ints);

size_t lehr_tensor_bytes(const lehr_tensor *tensor);

/* Resizes a tensor to `count` samples of a shape. */
bool lehr_stack(lehr_tensor *tensor, int64_t count, lehr_ints sample);

/* Copies the dataset into the context, with `bytes` of what its `user` points to. NULL if an error is pending. */
lehr_dataset *lehr_keep_dataset(lehr_context *context, lehr_dataset dataset, size_t bytes);
/* Whether another dataset can be built on this one, and no error is pending. `op` is for the message. */
bool lehr_can_wrap(lehr_context *context, const char *op, const lehr_dataset *data);
/* The class that has the name; -1 if none has. */
int64_t lehr_find_class(const lehr_dataset *data, const char *name);
/* The `prepare` of a dataset whose `user` starts with the lehr_dataset that it is built on. */
lehr_value lehr_prepare_wrapped(void *user, lehr_graph *g, lehr_value inputs);
/* The `prepare` of images: f32, with bytes scaled to [0, 1]. */
lehr_value lehr_prepare_pixels(void *user, lehr_graph *g, lehr_value inputs);

#endif
