/* An HTTP server on loopback, for the files of a scratch folder. */
#ifndef LEHR_TESTS_SERVER_H
#define LEHR_TESTS_SERVER_H

#include "support/scratch.h"

typedef struct server server;

/* `faults` has a letter for each of the first requests: 'b' answers 503, 'c' cuts the file short, 'w' gets a byte
 * wrong, 'r' redirects to the same path, and 's' is slow. It also turns off any proxy. */
server *server_start(scratch *s, const char *faults);
/* As in "http://127.0.0.1:PORT". */
const char *server_address(const server *serving);
/* Gives all requests that it has had, with their headers. */
const char *server_stop(server *serving);

#endif
