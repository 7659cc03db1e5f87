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

/* The faults that are answered without the file. */
static const struct {
    char fault;
    const char *head; /* a redirect's goes on with the port and the path */
} refusals[] = {
    {'b', "503 -"},
    {'f', "403 -"},
    {'a', "429 -\r\nRetry-After: 1"},
    {'l', "429 -\r\nRateLimit: \"api\";r=0;t=4000"},
    {'r', "302 -\r\nLocation: http://127.0.0.1"},
    {'x', "302 -\r\nLocation: http://localhost"},
};

static void send_file(int peer, const char *path, size_t first, char fault) {
    size_t size = 0;
    char *bytes = lehr_read_file(path, SIZE_MAX, &size, &(lehr_error){0}), head[512];
    const int length =
        snprintf(head, sizeof head, "HTTP/1.1 %d -\r\nContent-Range: bytes %zu-%zu/%zu\r\nConnection: close\r\n",
                 !bytes      ? 404
                 : first > 0 ? 206
                             : 200,
                 first, size - 1, size);
    (void)snprintf(head + length, sizeof head - (size_t)length, fault == 'n' ? "\r\n" : "Content-Length: %zu\r\n\r\n",
                   size - first);
    if (bytes && fault == 'w')
        bytes[(first + size) / 2] ^= 1;
    if (fault == 's')
        (void)usleep(300000);
    send_all(peer, head, strlen(head));
    if (bytes)
        send_all(peer, bytes + first, (size - first) / (fault == 'c' || fault == 'n' ? 2 : 1));
    free(bytes);
}

static void answer(const server *serving, int peer, const char *request, char fault) {
    char name[256] = "", text[PATH_MAX];
    (void)sscanf(request, "GET %255s", name);
    for (int i = 0; i < LEHR_LENGTH(refusals); i++) {
        if (refusals[i].fault != fault)
            continue;
        const bool redirects = *refusals[i].head == '3';
        (void)snprintf(text, sizeof text, "HTTP/1.1 %s%s%s\r\nContent-Length: 2\r\nConnection: close\r\n\r\nno",
                       refusals[i].head, redirects ? strrchr(serving->address, ':') : "", redirects ? name : "");
        send_all(peer, text, strlen(text));
        return;
    }
    const char *range = fault == 'i' ? NULL : strstr(request, "Range: bytes=");
    (void)snprintf(text, sizeof text, "%s%s", serving->folder, name);
    send_file(peer, text, range ? strtoul(strchr(range, '=') + 1, NULL, 10) : 0, fault);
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
