/* An HTTP server on loopback, for the files of a scratch folder. */
#ifndef LEHR_TESTS_SERVER_H
#define LEHR_TESTS_SERVER_H

#include "support/scratch.h"

typedef struct server server;

/* `faults` has a letter for each of the first requests: 'b' answers 503, 'f' 403, 'a' 429 with a Retry-After of 1 s,
 * and 'l' 429 with the Hub's RateLimit of 4000 s; 'c' cuts the file short, and 'n' does so with no Content-Length; 'w'
 * gets a byte wrong; 'i' ignores a Range; 'r' redirects to the same path, and 'x' does so under the name localhost; 's'
 * is slow. It also turns off any proxy. */
server *server_start(scratch *s, const char *faults);
/* As in "http://127.0.0.1:PORT". */
const char *server_address(const server *serving);
/* Gives all requests that it has had, with their headers. */
const char *server_stop(server *serving);

#endif
