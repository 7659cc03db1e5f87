#include "dist/launcher/socket.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

/* Holds a name in Linux's abstract namespace, which the kernel picks, and which leaves no file behind. */
#define VARIABLE "LEHR_LAUNCHER_SOCKET"

static const int streams[] = {STDOUT_FILENO, STDERR_FILENO};

/* A message of one byte that carries the streams. */
typedef struct {
    struct msghdr header;
    struct iovec part;
    char byte;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof streams)];
} envelope;

static struct cmsghdr *prepare(envelope *e) {
    *e = (envelope){.header = {.msg_iov = &e->part,
                               .msg_iovlen = 1,
                               .msg_control = e->control,
                               .msg_controllen = sizeof e->control},
                    .part = {&e->byte, 1}};
    return (struct cmsghdr *)e->control;
}

static bool send_streams(int launcher_socket) {
    envelope e;
    struct cmsghdr *rights = prepare(&e);
    *rights = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof streams), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), streams, sizeof streams);
    return sendmsg(launcher_socket, &e.header, MSG_NOSIGNAL) == 1;
}

static bool take_over_streams(int launcher_socket) {
    envelope e;
    const struct cmsghdr *rights = prepare(&e);
    int received[sizeof streams / sizeof *streams];
    if (recvmsg(launcher_socket, &e.header, 0) != 1 || rights->cmsg_len != CMSG_LEN(sizeof received))
        return false;
    memcpy(received, CMSG_DATA(rights), sizeof received);
    bool ok = true;
    for (size_t i = 0; i < sizeof streams / sizeof *streams; i++) {
        ok = dup2(received[i], streams[i]) >= 0 && ok;
        (void)close(received[i]);
    }
    return ok;
}

static int new_socket(void) { return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0); }

/* Any user of the host can connect to an abstract socket, so the peer must be this user. */
static bool is_own(int launcher_socket, pid_t *process) {
    struct ucred peer;
    if (getsockopt(launcher_socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0)
        return false;
    *process = peer.pid;
    return peer.uid == geteuid() && peer.pid > 0;
}

static int drop(int socket) {
    if (socket >= 0)
        (void)close(socket);
    return -1;
}

int lehr_launcher_socket_listen(lehr_error *error) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const int listener = new_socket();
    if (listener >= 0 && bind(listener, (struct sockaddr *)&address, sizeof address.sun_family) == 0 &&
        getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}) == 0 &&
        listen(listener, SOMAXCONN) == 0 && setenv(VARIABLE, address.sun_path + 1, 1) == 0)
        return listener;
    lehr_error_set(error, LEHR_ERROR_FILE, "cannot open a socket for the ranks: %s; start them with mpirun",
                   strerror(errno));
    return drop(listener);
}

int lehr_launcher_socket_accept(int listener, pid_t *rank_process) {
    const int launcher_socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    return launcher_socket >= 0 && is_own(launcher_socket, rank_process) && send_streams(launcher_socket)
               ? launcher_socket
               : drop(launcher_socket);
}

bool lehr_launcher_socket_receive(int launcher_socket, lehr_rank_status *status) {
    return recv(launcher_socket, status, sizeof *status, 0) == (ssize_t)sizeof *status;
}

bool lehr_launcher_socket_connect(int *launcher_socket, lehr_error *error) {
    *launcher_socket = -1;
    const char *name = getenv(VARIABLE);
    if (!name)
        return true;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const size_t length = strnlen(name, sizeof address.sun_path - 1);
    memcpy(address.sun_path + 1, name, length);
    const socklen_t address_bytes = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
    pid_t command;
    *launcher_socket = new_socket();
    if (*launcher_socket >= 0 && connect(*launcher_socket, (struct sockaddr *)&address, address_bytes) == 0 &&
        is_own(*launcher_socket, &command) && take_over_streams(*launcher_socket) && unsetenv(VARIABLE) == 0)
        return true;
    *launcher_socket = drop(*launcher_socket);
    return lehr_error_set(error, LEHR_ERROR_FILE,
                          "cannot reach the command that started this rank; unset " VARIABLE " if there is none");
}

void lehr_launcher_socket_send(int launcher_socket, const lehr_rank_status *status) {
    (void)send(launcher_socket, status, sizeof *status, MSG_NOSIGNAL);
}
