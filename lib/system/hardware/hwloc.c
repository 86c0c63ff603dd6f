#include "system/hardware/hwloc.h"

#include <errno.h>
#include <fcntl.h>
#include <hwloc.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "base/span.h"
#include "system/os/clock.h"
#include "system/os/file.h"
#include "system/os/library.h"

// clang-format off
#define FUNCTIONS(X)                                                                     \
    X(init) X(load) X(set_flags) X(set_components) X(set_io_types_filter)                \
    X(set_cache_types_filter) X(export_xmlbuffer)
// clang-format on

#define MEMBER(name) __typeof__(hwloc_topology_##name) *(name);
struct hwloc {
    FUNCTIONS(MEMBER)
};

#define SYMBOL(name) { "hwloc_topology_" #name, offsetof(struct hwloc, name) },
static const struct lattice__symbol symbols[] = { FUNCTIONS(SYMBOL) };
static const struct lattice__library library = {
    "libhwloc.so.15",           symbols, ARRAY_LENGTH(symbols), .failure = "cannot use hwloc",
    .hint = "Install hwloc 2.",
};

static lattice_status export_layout(char **xml, lattice_error *error)
{
    /* GPUs are asked for apart, and what the kernel says of CPUs and PCI devices is enough. */
    static const char *const unwanted[] = { "x86", "cuda", "nvml",      "rsmi",
                                            "gl",  "pci",  "levelzero", "opencl" };
    struct hwloc hwloc;
    hwloc_topology_t topology;
    int size;
    setenv("HWLOC_PLUGINS_PATH", "/nonexistent", true);
    setenv("HWLOC_HIDE_ERRORS", "2", true);
    TRY(lattice__library_load(&library, &hwloc, error));
    if (hwloc.init(&topology) != 0)
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < ARRAY_LENGTH(unwanted); i++)
        hwloc.set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, unwanted[i]);
    if (hwloc.set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED) != 0 ||
        hwloc.set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_ALL) != 0 ||
        hwloc.set_cache_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE) != 0 ||
        hwloc.load(topology) != 0 || hwloc.export_xmlbuffer(topology, xml, &size, 0) != 0)
        return lattice__fail_errno(error, errno, "", "hwloc cannot describe this machine");
    return LATTICE_OK;
}

/* Writes a lattice_error, and then the XML if that is OK. */
static _Noreturn void answer(int fd)
{
    lattice_error result = { LATTICE_OK };
    char *xml = "";
    /* If it hangs, it must not keep its parent's locks and sockets. */
    dup2(fd, STDOUT_FILENO);
    closefrom(STDERR_FILENO + 1);
    result.status = export_layout(&xml, &result);
    const struct {
        const char *bytes;
        size_t size;
    } parts[] = { { (const char *)&result, sizeof(result) }, { xml, strlen(xml) } };
    for (size_t i = 0; i < ARRAY_LENGTH(parts); i++) {
        for (size_t done = 0; done < parts[i].size;) {
            ssize_t wrote = TEMP_FAILURE_RETRY(
                write(STDOUT_FILENO, parts[i].bytes + done, parts[i].size - done));
            if (wrote <= 0)
                _exit(EXIT_FAILURE);
            done += (size_t)wrote;
        }
    }
    _exit(EXIT_SUCCESS);
}

static lattice_status listen_to(int fd, uint64_t limit_ms, struct lattice__buffer *heard,
                                lattice_error *error)
{
    for (uint64_t until_ms = lattice__monotonic_ms() + limit_ms;;) {
        uint64_t now_ms = lattice__monotonic_ms();
        if (now_ms >= until_ms)
            return lattice__fail(error, LATTICE_ERR_TIMEOUT, "",
                                 "hwloc did not describe this machine within %s",
                                 lattice__span(limit_ms).text);
        if (poll(&(struct pollfd){ fd, POLLIN }, 1, (int)LESSER(until_ms - now_ms, 60000)) <= 0)
            continue;
        char bytes[4096];
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, bytes, sizeof(bytes)));
        if (got <= 0)
            return heard->failed ? lattice__fail_nomem(error) : LATTICE_OK;
        lattice__buffer_append(heard, bytes, (size_t)got);
    }
}

lattice_status lattice__layout_discover(struct lattice__arena *arena, uint64_t limit_ms,
                                        struct lattice__layout *layout, lattice_error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return lattice__fail_errno(error, errno, "", "cannot make a pipe for hwloc");
    OWNED(close) int from_child = ends[0];
    pid_t child = fork();
    if (child == 0)
        answer(ends[1]);
    int cause = errno;
    close(ends[1]);
    if (child < 0)
        return lattice__fail_errno(error, cause, "", "cannot start a process for hwloc");

    OWNED(lattice__buffer_clear) struct lattice__buffer heard = { 0 };
    lattice_status status = listen_to(from_child, limit_ms, &heard, error);
    if (status != LATTICE_OK)
        kill(child, SIGKILL);
    /* One that is stuck in the kernel may never end. */
    (void)TEMP_FAILURE_RETRY(waitpid(child, NULL, status == LATTICE_ERR_TIMEOUT ? WNOHANG : 0));
    TRY(status);
    lattice_error result;
    if (heard.size < sizeof(result))
        return lattice__fail(error, LATTICE_ERR_SYSTEM, "See whether lstopo works.",
                             "hwloc crashed while it looked at this machine");
    memcpy(&result, heard.data, sizeof(result));
    if (result.status != LATTICE_OK)
        return lattice__error_copy(error, &result);
    return lattice__layout_read(arena, heard.data + sizeof(result), heard.size - sizeof(result),
                                "hwloc's answer", layout, error);
}
