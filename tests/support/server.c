#include "support/server.h"

#include <arpa/inet.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"

struct server {
    const char *folder, *faults, *address;
    int listener;
    pthread_t thread;
    char requests[1 << 14];
};

static void send_all(int peer, const char *bytes, size_t size) {
    for (ssize_t sent = 0; size > 0 && sent >= 0; bytes += sent, size -= (size_t)sent)
        if ((sent = send(peer, bytes, size, MSG_NOSIGNAL)) < 0)
            return;
}

static void answer(const server *serving, int peer, const char *request, char fault) {
    char name[256] = "", path[PATH_MAX], head[512];
    (void)sscanf(request, "GET %255s", name);
    (void)snprintf(path, sizeof path, "%s%s", serving->folder, name);
    size_t size = 0;
    char *bytes = fault == 'b' || fault == 'r' ? NULL : lehr_read_file(path, SIZE_MAX, &size, &(lehr_error){0});
    const int status = fault == 'b' ? 503 : fault == 'r' ? 302 : bytes ? 200 : 404;
    (void)snprintf(head, sizeof head,
                   "HTTP/1.1 %d -\r\nLocation: %s\r\nContent-Length: %zu\r\nConnection: close\r\n\r\n", status, name,
                   size);
    if (bytes && fault == 'w')
        bytes[size / 2] ^= 1;
    if (fault == 's')
        (void)usleep(300000);
    send_all(peer, head, strlen(head));
    if (bytes)
        send_all(peer, bytes, fault == 'c' ? size / 2 : size);
    free(bytes);
}

static void *serve(void *user) {
    server *serving = user;
    for (int peer; (peer = accept4(serving->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0; (void)close(peer)) {
        char *request = strchr(serving->requests, '\0'), *end = request;
        const char *last = serving->requests + sizeof serving->requests - 1;
        for (ssize_t got = 1; got > 0 && !strstr(request, "\r\n\r\n"); end += got > 0 ? got : 0)
            got = read(peer, end, (size_t)(last - end));
        answer(serving, peer, request, *serving->faults);
        serving->faults += *serving->faults != '\0';
    }
    return NULL;
}

server *server_start(scratch *s, const char *faults) {
    scratch_setenv(s, "no_proxy", "*");
    server *serving = LEHR_NEW(&s->arena, server, 1);
    struct sockaddr_in place = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof place;
    const int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_true(listener >= 0 && bind(listener, (struct sockaddr *)&place, size) == 0 &&
                listen(listener, SOMAXCONN) == 0 && getsockname(listener, (struct sockaddr *)&place, &size) == 0);
    *serving = (server){s->path, faults, lehr_format(&s->arena, "http://127.0.0.1:%d", ntohs(place.sin_port)),
                        .listener = listener};
    assert_int_equal(pthread_create(&serving->thread, NULL, serve, serving), 0);
    return serving;
}

const char *server_address(const server *serving) { return serving->address; }

const char *server_stop(server *serving) {
    assert_int_equal(shutdown(serving->listener, SHUT_RDWR), 0);
    assert_int_equal(pthread_join(serving->thread, NULL), 0);
    assert_int_equal(close(serving->listener), 0);
    return serving->requests;
}
