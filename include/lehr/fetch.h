/* Downloads. Part of liblehr_train. */
#ifndef LEHR_FETCH_H
#define LEHR_FETCH_H

#include "context.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    const char *sha256; /* in hexadecimal; a download that has another is refused */
    const char *token;  /* sent as a bearer token, but not to another origin that the first one redirects to */
    bool optional;      /* "404 Not Found" is no error, and leaves no file */
    int attempts;       /* at a broken connection, a busy server or a wrong checksum; default 4 */
} lehr_fetch_options;

/* Makes `path`, and its folders, from an http or https address, unless it is there already. The file appears only when
 * it is whole. With a checksum, a broken download goes on where it stopped. Any number of ranks and processes may ask
 * at once: one fetches, and the others wait for it. Progress goes to standard error, or to the log writer. `options`
 * may be NULL. */
lehr_status lehr_fetch(lehr_context *context, const char *url, const char *path, const lehr_fetch_options *options);

/* Fetches the files of "mnist", "cifar10" or "cifar100" into `folder` in that way, unless it holds the dataset in any
 * form. `mirror` is the address of a folder with the same files, or NULL for the usual one. */
lehr_status lehr_download_dataset(lehr_context *context, const char *name, const char *folder, const char *mirror);

#ifdef __cplusplus
}
#endif
#endif
