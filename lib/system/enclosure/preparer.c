#include "system/enclosure/preparer.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include <lattice/supervisor.h>

#include "base/error.h"
#include "base/text.h"
#include "system/enclosure/mounts.h"
#include "system/enclosure/site_scripts.h"
#include "system/os/file.h"
#include "system/os/packet.h"

enum {
    LARGEST_ORDER_BYTES = 64 << 20
};

/* No script or runtime may inherit it. -1 if it is not open. */
static int take(int fd)
{
    return fcntl(fd, F_SETFD, FD_CLOEXEC) == 0 ? fd : -1;
}

static lattice_status read_order(struct lattice__arena *arena, int fd,
                                 const ProtobufCMessageDescriptor *type, void *out,
                                 lattice_error *error)
{
    OWNED(close) int file = fd;
    return lattice__message_from_file(file, "the preparer's order", LARGEST_ORDER_BYTES, arena,
                                      type, out, error);
}

static lattice_status prepare(struct lattice__arena *arena, PB(Preparation) *result, int *container,
                              lattice_error *error)
{
    struct lattice__enclosure base = LATTICE__NO_ENCLOSURE;
    base.users = take(PREPARER_USERS_FD);
    base.mounts = take(PREPARER_MOUNTS_FD);
    PB(Setup) *setup;
    PB(Identity) *user;
    TRY(read_order(arena, PREPARER_SETUP_FD, PB_TYPE(setup), &setup, error));
    TRY(read_order(arena, PREPARER_USER_FD, PB_TYPE(identity), &user, error));
    TRY(lattice__prologue_run(setup->prologue, error));
    return lattice__setup_has_mounts(setup)
               ? lattice__mounts_make(arena, setup, user, &base, result, container, error)
               : LATTICE_OK;
}

void lattice_supervisor_prepare(void)
{
    int report = take(PREPARER_REPORT_FD), container = -1;
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGPIPE);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    umask(022);

    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(Preparation) result = PB_INIT(PREPARATION);
    lattice_error error;
    lattice_status status = prepare(&arena, &result, &container, &error);
    char failure[sizeof(error.message) + sizeof(error.hint)];
    if (status != LATTICE_OK) {
        lattice__text_format(failure, sizeof(failure), "%s%s%s", error.message,
                             *error.hint ? ". " : "", error.hint);
        result = (PB(Preparation))PB_INIT(PREPARATION);
        result.failure = failure;
        result.is_users_fault = status == LATTICE_ERR_INVALID;
    }
    lattice__preparer_report(report, &result, container);
}
