/* Downloads. Part of liblehr_train. */
#ifndef LEHR_FETCH_H
#define LEHR_FETCH_H

#include "context.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    const char *sha256; /* in hexadecimal; a download with a different checksum is rejected */
    const char *token;  /* sent as a bearer token, but not after a redirect to another origin */
    bool optional;      /* "404 Not Found" is no error, and leaves no file */
    int attempts;       /* after a broken connection, a busy server or a wrong checksum; default 4 */
} lehr_fetch_options;

/* Downloads an http or https URL to `path`, creating its folders, unless the file exists. The file appears only when it
 * is complete. With a checksum, an interrupted download resumes. Any number of ranks and processes may call it at once:
 * one downloads, and the others wait. Progress goes to standard error, or to the log writer. `options` may be NULL. */
lehr_status lehr_fetch(lehr_context *context, const char *url, const char *path, const lehr_fetch_options *options);

/* Downloads "mnist", "cifar10" or "cifar100" into `folder` with lehr_fetch, unless the folder has the dataset in any
 * form. `mirror` is the URL of a folder with the same files, or NULL for the default. */
lehr_status lehr_download_dataset(lehr_context *context, const char *name, const char *folder, const char *mirror);

#ifdef __cplusplus
}
#endif
#endif
