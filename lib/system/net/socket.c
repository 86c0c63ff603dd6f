#include "system/net/socket.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "system/os/file.h"

enum {
    SOCKET_FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC
};

static const char endpoint_hint[] = "Write it as unix:/PATH or http://127.0.0.1:PORT.";

static const char *after(const char *text, const char *prefix)
{
    return lattice__text_starts_with(text, prefix) ? text + strlen(prefix) : text;
}

static void name_tcp_endpoint(struct lattice__endpoint *endpoint)
{
    if (endpoint->address.any.sa_family == AF_INET6) {
        snprintf(endpoint->text, sizeof(endpoint->text), "http://[::1]:%u",
                 ntohs(endpoint->address.v6.sin6_port));
        return;
    }
    char host[INET_ADDRSTRLEN];
    inet_ntop(AF_INET, &endpoint->address.v4.sin_addr, host, sizeof(host));
    snprintf(endpoint->text, sizeof(endpoint->text), "http://%s:%u", host,
             ntohs(endpoint->address.v4.sin_port));
}

static lattice_status parse_tcp(const char *text, struct lattice__endpoint *endpoint,
                                lattice_error *error)
{
    const char *start = after(text, "http://"), *colon = strrchr(start, ':');
    const char *rest = colon ? colon + 1 : "";
    uint64_t port;
    if (!lattice__text_scan_number(&rest, &port) || port > UINT16_MAX || *after(rest, "/"))
        return lattice__fail(error, LATTICE_ERR_INVALID, endpoint_hint, "\"%s\" is not an endpoint",
                             text);

    char host[64];
    snprintf(host, sizeof(host), "%.*s", (int)(colon - start), start);
    struct in_addr v4 = { htonl(INADDR_LOOPBACK) };
    if (strcmp(host, "[::1]") == 0)
        endpoint->address.v6 = (struct sockaddr_in6){ .sin6_family = AF_INET6,
                                                      .sin6_port = htons((uint16_t)port),
                                                      .sin6_addr = IN6ADDR_LOOPBACK_INIT };
    else if (strcmp(host, "localhost") == 0 ||
             (inet_pton(AF_INET, host, &v4) == 1 && ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET))
        endpoint->address.v4 = (struct sockaddr_in){ .sin_family = AF_INET,
                                                     .sin_port = htons((uint16_t)port),
                                                     .sin_addr = v4 };
    else
        return lattice__fail(error, LATTICE_ERR_INVALID, endpoint_hint,
                             "%s is not plain HTTP on loopback, and tokens may travel no further "
                             "unencrypted",
                             text);
    name_tcp_endpoint(endpoint);
    return LATTICE_OK;
}

lattice_status lattice__endpoint_parse(const char *text, struct lattice__endpoint *endpoint,
                                       lattice_error *error)
{
    if (text[0] != '/' && !lattice__text_starts_with(text, "unix:"))
        return parse_tcp(text, endpoint, error);

    const char *path = after(after(text, "unix:"), "//");
    int length = snprintf(endpoint->text, sizeof(endpoint->text), "unix:%s", path);
    if (!*path || length >= (int)sizeof(endpoint->text))
        return lattice__fail(error, LATTICE_ERR_INVALID, endpoint_hint, "\"%s\" is not an endpoint",
                             text);
    endpoint->address.any.sa_family = AF_UNIX;
    return LATTICE_OK;
}

const char *lattice__endpoint_get_path(const struct lattice__endpoint *endpoint)
{
    return endpoint->address.any.sa_family == AF_UNIX ? after(endpoint->text, "unix:") : NULL;
}

/* An address holds 107 bytes, so a longer path is reached through its open directory. */
static bool make_unix_address(const char *path, struct sockaddr_un *address, int *directory)
{
    const size_t room = sizeof(address->sun_path);
    address->sun_family = AF_UNIX;
    if ((size_t)snprintf(address->sun_path, room, "%s", path) < room)
        return true;

    const char *name = strrchr(path, '/');
    char parent[PATH_MAX];
    snprintf(parent, sizeof(parent), "%.*s/", name ? (int)(name - path) : 0, path);
    *directory = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (*directory < 0)
        return false;
    errno = ENAMETOOLONG;
    return name &&
           (size_t)snprintf(address->sun_path, room, "/proc/self/fd/%d%s", *directory, name) < room;
}

static int open_unix(const char *path, int type, bool listens)
{
    struct sockaddr_un address = { 0 };
    OWNED(close) int directory = -1;
    OWNED(close) int fd = socket(AF_UNIX, type | SOCKET_FLAGS, 0);
    if (fd < 0 || !make_unix_address(path, &address, &directory))
        return -1;
    const struct sockaddr *any = (const struct sockaddr *)&address;
    /* Until its maker widens this, a socket file is private. */
    bool failed = listens
                      ? fchmod(fd, 0600) || bind(fd, any, sizeof(address)) || listen(fd, SOMAXCONN)
                      : connect(fd, any, sizeof(address));
    return failed ? -1 : lattice__move_fd(&fd);
}

int lattice__unix_listen(const char *path, int type)
{
    return open_unix(path, type, true);
}

int lattice__unix_connect(const char *path, int type)
{
    return open_unix(path, type, false);
}

static int listen_on_path(const char *path)
{
    struct stat found;
    if (lstat(path, &found) == 0 && S_ISSOCK(found.st_mode)) {
        OWNED(close) int probe = lattice__unix_connect(path, SOCK_STREAM);
        if (probe < 0 && errno == ECONNREFUSED)
            unlink(path);
    }
    OWNED(close) int fd = lattice__unix_listen(path, SOCK_STREAM);
    return fd < 0 || chmod(path, 0666) != 0 ? -1 : lattice__move_fd(&fd);
}

static bool enable(int fd, int level, int option)
{
    return setsockopt(fd, level, option, &(int){ 1 }, sizeof(int)) == 0;
}

static int listen_on_port(struct lattice__endpoint *endpoint)
{
    struct sockaddr *address = &endpoint->address.any;
    socklen_t size = sizeof(endpoint->address);
    OWNED(close) int fd = socket(address->sa_family, SOCK_STREAM | SOCKET_FLAGS, 0);
    if (fd < 0 || !enable(fd, SOL_SOCKET, SO_REUSEADDR) || bind(fd, address, size) != 0 ||
        listen(fd, SOMAXCONN) != 0 || getsockname(fd, address, &size) != 0)
        return -1;
    name_tcp_endpoint(endpoint);
    return lattice__move_fd(&fd);
}

lattice_status lattice__socket_listen(struct lattice__endpoint *endpoint, int *fd,
                                      lattice_error *error)
{
    const char *path = lattice__endpoint_get_path(endpoint);
    *fd = path ? listen_on_path(path) : listen_on_port(endpoint);
    if (*fd < 0)
        return lattice__fail_errno(
            error, errno, errno == EADDRINUSE ? "Stop what uses it, or choose another." : "",
            "cannot listen on %s", endpoint->text);
    return LATTICE_OK;
}

int lattice__socket_connect(const struct lattice__endpoint *endpoint)
{
    const char *path = lattice__endpoint_get_path(endpoint);
    if (path)
        return lattice__unix_connect(path, SOCK_STREAM);

    const struct sockaddr *address = &endpoint->address.any;
    OWNED(close) int fd = socket(address->sa_family, SOCK_STREAM | SOCKET_FLAGS, 0);
    if (fd < 0 || !enable(fd, IPPROTO_TCP, TCP_NODELAY) ||
        (connect(fd, address, sizeof(endpoint->address)) != 0 && errno != EINPROGRESS))
        return -1;
    return lattice__move_fd(&fd);
}

int lattice__socket_accept(int listener, bool is_tcp)
{
    int fd = accept4(listener, NULL, NULL, SOCKET_FLAGS);
    if (fd >= 0 && is_tcp)
        enable(fd, IPPROTO_TCP, TCP_NODELAY);
    return fd;
}

lattice_status lattice__socket_read_peer(int fd, struct lattice__arena *arena,
                                         struct lattice__peer *peer, lattice_error *error)
{
    struct ucred credentials;
    socklen_t size = sizeof(credentials), groups_size = 0;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0 ||
        (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &groups_size) != 0 && errno != ERANGE))
        return lattice__fail_errno(error, errno, "", "cannot tell who is calling");

    uint32_t *groups = lattice__arena_calloc(arena, groups_size, 1);
    if (!groups)
        return lattice__fail_nomem(error);
    if (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, groups, &groups_size) != 0)
        return lattice__fail_errno(error, errno, "", "cannot tell the caller's groups");
    *peer = (struct lattice__peer){ credentials.uid, credentials.gid, groups,
                                    groups_size / sizeof(*groups) };
    return LATTICE_OK;
}
