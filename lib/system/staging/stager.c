/* Takes an order, and keeps in touch with the agent on a thread of its own. */
#include "system/staging/stager.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <lattice/stager.h>

#include "base/text.h"
#include "system/enclosure/rights.h"
#include "system/os/clock.h"
#include "system/os/packet.h"
#include "system/staging/rules.h"

enum {
    LARGEST_ORDER_BYTES = 64 << 20,
    REPORT_PERIOD_MS = 250,
    LAST_WORDS_SECONDS = 10,
    BURST_US = 100000,
};

void lattice__stager_count(struct lattice__stager *stager, uint64_t bytes, uint64_t files)
{
    pthread_mutex_lock(&stager->mutex);
    stager->progress.staged_bytes += bytes;
    stager->progress.staged_files += files;
    *stager->trouble = '\0';
    pthread_mutex_unlock(&stager->mutex);
}

void lattice__stager_pace(struct lattice__stager *stager, uint64_t bytes)
{
    pthread_mutex_lock(&stager->mutex);
    uint64_t now_us = lattice__monotonic_us();
    if (stager->bytes_per_second)
        stager->paid_until_us = GREATER(stager->paid_until_us, now_us - BURST_US) +
                                bytes * 1000000 / stager->bytes_per_second;
    uint64_t due_us = stager->paid_until_us, rate = stager->bytes_per_second;
    /* In short naps, since the limit may be raised. */
    while (rate && stager->bytes_per_second == rate && now_us < due_us) {
        pthread_mutex_unlock(&stager->mutex);
        lattice__sleep_ms(LESSER(due_us - now_us, BURST_US) / 1000 + 1);
        pthread_mutex_lock(&stager->mutex);
        now_us = lattice__monotonic_us();
    }
    pthread_mutex_unlock(&stager->mutex);
    lattice__stager_count(stager, bytes, 0);
}

void lattice__stager_set_trouble(struct lattice__stager *stager, const char *text)
{
    pthread_mutex_lock(&stager->mutex);
    lattice__text_format(stager->trouble, sizeof(stager->trouble), "%s", text);
    pthread_mutex_unlock(&stager->mutex);
}

void lattice__stager_set_totals(struct lattice__stager *stager, uint64_t bytes, uint64_t files)
{
    pthread_mutex_lock(&stager->mutex);
    stager->progress.total_bytes = bytes;
    stager->progress.total_files = files;
    stager->is_measured = true;
    pthread_mutex_unlock(&stager->mutex);
}

void lattice__stager_send_batch(struct lattice__stager *stager, const PB(StageReport) *batch)
{
    pthread_mutex_lock(&stager->mutex);
    uint64_t seen = stager->steer_count;
    if (!lattice__packet_send(stager->socket, batch))
        _exit(EXIT_FAILURE);
    while (stager->steer_count == seen)
        pthread_cond_wait(&stager->steered, &stager->mutex);
    pthread_mutex_unlock(&stager->mutex);
}

static void send_report(struct lattice__stager *stager, PB(StageReport) report)
{
    pthread_mutex_lock(&stager->mutex);
    report.progress = stager->is_measured ? &stager->progress : NULL;
    if (!report.is_last)
        report.message = stager->trouble;
    lattice__packet_send(stager->socket, &report);
    pthread_mutex_unlock(&stager->mutex);
}

static bool take_steering(struct lattice__stager *stager)
{
    OWNED(lattice__message_free)
    PB(StageOrder) *order = lattice__packet_receive(stager->socket, PB_TYPE(stage_order));
    if (!order)
        return false;
    pthread_mutex_lock(&stager->mutex);
    if (stager->bytes_per_second != order->bytes_per_second)
        stager->paid_until_us = 0;
    stager->bytes_per_second = order->bytes_per_second;
    stager->steer_count++;
    pthread_cond_broadcast(&stager->steered);
    pthread_mutex_unlock(&stager->mutex);
    return true;
}

static void *keep_in_touch(void *userdata)
{
    struct lattice__stager *stager = userdata;
    PB(StageTask) task = stager->order->task;
    struct pollfd watched[] = { { stager->socket, POLLIN }, { stager->cancel_fd, POLLIN } };
    for (;;) {
        int ready = poll(watched, ARRAY_LENGTH(watched), REPORT_PERIOD_MS);
        if (ready > 0 && watched[1].revents)
            return NULL;
        if (ready > 0 && !take_steering(stager))
            break;
        if (task == PB_ENUM(STAGE_TASK, STAGE) || task == PB_ENUM(STAGE_TASK, UPLOAD))
            send_report(stager, (PB(StageReport))PB_INIT(STAGE_REPORT));
    }
    /* The rest can be cut off anywhere, but an upload has parts to withdraw. */
    if (task != PB_ENUM(STAGE_TASK, UPLOAD))
        _exit(EXIT_SUCCESS);
    eventfd_write(stager->cancel_fd, 1);
    alarm(LAST_WORDS_SECONDS);
    return NULL;
}

static lattice_status check_user(const PB(Identity) *user, lattice_error *error)
{
    if (!user || user->uid == (uid_t)-1 || user->gid == (gid_t)-1)
        return lattice__fail(error, LATTICE_ERR_DENIED, "Add the account.",
                             "the user has no account");
    if (getuid() != 0 && getuid() != user->uid)
        return lattice__fail(error, LATTICE_ERR_DENIED, "Run the agents as root.",
                             "the node's agent is not root, so it cannot act for user %s",
                             user->user);
    return LATTICE_OK;
}

static lattice_status carry_out(struct lattice__stager *stager, lattice_error *error)
{
    const PB(StageOrder) *order = stager->order;
    if (order->task == PB_ENUM(STAGE_TASK, SWEEP))
        return lattice__stager_sweep(stager, error);
    if (order->task == PB_ENUM(STAGE_TASK, INVENTORY))
        return lattice__stager_take_inventory(stager, error);

    TRY(check_user(order->identity, error));
    TRY(lattice__stager_read_site(stager, error));
    if (order->task != PB_ENUM(STAGE_TASK, LIST))
        TRY(lattice__store_make_home(stager, error));
    /* The real uid stays root's, so the user can neither stop this process nor read its keys. */
    lattice__rights_borrow(order->identity);
    switch (order->task) {
    case PB_ENUM(STAGE_TASK, STAGE):
        return lattice__stager_stage(stager, error);
    case PB_ENUM(STAGE_TASK, LIST):
        return lattice__stager_list(stager, error);
    case PB_ENUM(STAGE_TASK, UPLOAD):
        return lattice__stager_upload(stager, error);
    case PB_ENUM(STAGE_TASK, PREPARE):
        TRY(lattice__stager_find_copies(stager, error));
        return *order->output ? lattice__stager_open_output(stager, error) : LATTICE_OK;
    default:
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "Upgrade this node.",
                             "lattice-stager does not know task %d", order->task);
    }
}

static lattice_status serve(struct lattice__stager *stager, int order_fd, lattice_error *error)
{
    TRY(lattice__message_from_file(order_fd, "the order", LARGEST_ORDER_BYTES, &stager->arena,
                                   PB_TYPE(stage_order), &stager->order, error));
    if (!stager->order->site || stager->order->site->version != LATTICE__STAGER_VERSION)
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "Start the agent again.",
                             "lattice-stager is of another release than its agent");
    stager->bytes_per_second = stager->order->bytes_per_second;
    stager->cancel_fd = eventfd(0, EFD_CLOEXEC);
    if (stager->cancel_fd < 0)
        return lattice__fail_errno(error, errno, "", "cannot make an eventfd");
    pthread_t thread;
    int cause = pthread_create(&thread, NULL, keep_in_touch, stager);
    if (cause)
        return lattice__fail_errno(error, cause, "", "cannot start a thread");
    lattice_status status = carry_out(stager, error);
    lattice__rights_return(stager->order->identity);
    eventfd_write(stager->cancel_fd, 1);
    pthread_join(thread, NULL);
    return status;
}

lattice_status lattice_stager_serve(int order_fd, int report_fd, lattice_error *error)
{
    struct lattice__stager stager = {
        .socket = report_fd,
        .cancel_fd = -1,
        .result = PB_INIT(STAGE_REPORT),
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .steered = PTHREAD_COND_INITIALIZER,
        .progress = PB_INIT(STAGING_STATUS),
    };
    struct stat file;
    if (fstat(report_fd, &file) != 0 || !S_ISSOCK(file.st_mode))
        return lattice__fail(error, LATTICE_ERR_INVALID, "lattice-agent starts this program.",
                             "there is no agent to report to");
    umask(022);
    lattice_error failure;
    lattice_status status = serve(&stager, order_fd, &failure);
    if (status != LATTICE_OK) {
        stager.result.status = (char *)lattice_status_name(status);
        stager.result.message = failure.message;
        stager.result.hint = failure.hint;
    }
    stager.result.is_last = true;
    send_report(&stager, stager.result);
    lattice__close_at_exit(&stager.cancel_fd);
    lattice__arena_clear(&stager.arena);
    return LATTICE_OK;
}
