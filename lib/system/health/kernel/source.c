/* Watches the kernel's log.
 *
 * What it saves is text: "kernel-log 1", the boot's id, the kind of log and the position in it,
 * each on a line, and then the lines of the fatal faults and those of the scanner. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "core/kernel_log/kernel_log.h"
#include "system/health/kernel/faults.h"
#include "system/health/kernel/reader.h"
#include "system/os/clock.h"

#define FORMAT_NAME "kernel-log "
#define FORMAT FORMAT_NAME "1"

enum {
    PERIOD_MS = 1000,
    /* Harmless messages can be read again, so they need not each cost a write to the disk. */
    POSITION_PERIOD_MS = 10000,
};

static const struct lattice__kernel_check overrun_check = { "SysLogsOverrun", "Node" };

struct watch {
    const struct lattice__log_kind *kind;
    struct lattice__log_reader reader;
    struct lattice__logged_faults faults;
    bool knows_boot; /* The faults of earlier boots have been cleared. */
    bool has_news, restates_only_fresh;
    char position_to_save[LATTICE__LONGEST_LOG_POSITION];
    uint64_t position_due_ms;
};

static void on_finding(const lattice_kernel_finding *finding, void *state)
{
    struct watch *watch = state;
    watch->has_news = true;
    if (!finding->event)
        return;
    lattice_health_event event = *finding->event;
    event.node = ""; /* This one, whatever a file's line calls it. */
    event.time_ms = watch->reader.message_ms ? watch->reader.message_ms : lattice__wall_ms();
    lattice__logged_faults_add(&watch->faults, &event);
}

static void detach(struct watch *watch)
{
    if (watch->reader.own)
        watch->kind->detach(&watch->reader);
    lattice_free(MOVE(watch->reader.own));
    watch->reader.wake_fd = -1;
}

static void close_watch(void *state)
{
    struct watch *watch = state;
    detach(watch);
    lattice__logged_faults_clear(&watch->faults);
    lattice_kernel_log_free(watch->reader.scanner);
    lattice_free(watch);
}
DEFINE_OWNED(struct watch, close_watch)

static lattice_status open_watch(const struct lattice__source_context *context,
                                 const struct lattice__value *settings, void **state,
                                 uint64_t *period_ms, lattice_error *error)
{
    OWNED(close_watch) struct watch *watch = lattice__calloc(1, sizeof(*watch));
    if (!watch)
        return lattice__fail_nomem(error);
    watch->reader.context = watch->faults.context = context;
    watch->reader.wake_fd = -1;
    lattice_kernel_log_options options = { sizeof(options), on_finding, watch };
    TRY(lattice__log_reader_configure(&watch->reader, settings, options, &watch->kind, error));
    *period_ms = PERIOD_MS;
    *state = MOVE(watch);
    return LATTICE_OK;
}

static void save(const void *state, struct lattice__buffer *bytes)
{
    const struct watch *watch = state;
    lattice__buffer_format(bytes, FORMAT "\n%s\n%s\n%s\n",
                           watch->knows_boot ? watch->reader.context->boot_id : "-",
                           watch->kind->name, watch->position_to_save);
    lattice__logged_faults_save(&watch->faults, bytes);
    lattice__kernel_log_save(watch->reader.scanner, bytes);
}

static lattice_status fail_damaged(lattice_error *error)
{
    return lattice__fail(error, LATTICE_ERR_CORRUPT, "",
                         "the saved place in the kernel's log is damaged");
}

static lattice_status restore_boot(struct watch *watch, char *text, lattice_error *error)
{
    TRY(lattice__logged_faults_restore(&watch->faults, &text, error));
    if (!text || !lattice__kernel_log_restore(watch->reader.scanner, text, strlen(text)))
        return fail_damaged(error);
    return LATTICE_OK;
}

static lattice_status restore(void *state, const char *bytes, size_t size, lattice_error *error)
{
    struct watch *watch = state;
    OWNED(lattice_free) char *copy = lattice__memdup(bytes, size);
    if (!copy)
        return lattice__fail_nomem(error);
    char *rest = copy;
    const char *format = strsep(&rest, "\n"), *boot_id = strsep(&rest, "\n"),
               *kind = strsep(&rest, "\n"), *position = strsep(&rest, "\n");
    if (!rest || !lattice__text_starts_with(format, FORMAT_NAME))
        return fail_damaged(error);
    if (strcmp(format, FORMAT) != 0)
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "",
                             "a later release saved the place in the kernel's log");
    /* Also if the rest is damaged: what the log no longer has must not be declared healthy. */
    watch->knows_boot = strcmp(boot_id, watch->reader.context->boot_id) == 0;
    if (watch->knows_boot)
        TRY(restore_boot(watch, rest, error));
    if (strcmp(kind, watch->kind->name) == 0 && (watch->knows_boot || watch->kind->outlives_boot)) {
        snprintf(watch->reader.position, sizeof(watch->reader.position), "%s", position);
        memcpy(watch->position_to_save, watch->reader.position, sizeof(watch->position_to_save));
    }
    return LATTICE_OK;
}

static lattice_health_event event_of(const struct lattice__kernel_check *check, const char *message)
{
    return (lattice_health_event){
        .size = sizeof(lattice_health_event),
        .node = "",
        .agent = LATTICE__KERNEL_AGENT,
        .component = check->component,
        .check = check->name,
        .message = message,
        .id = "",
        .custom_action = "",
        .count = 1,
        .strategy = LATTICE_STRATEGY_EXECUTE_REMEDIATION,
    };
}

static void clear_checks(const struct lattice__source_context *context, const char *why,
                         uint64_t time_ms)
{
    for (size_t i = 0;; i++) {
        const struct lattice__kernel_check *check = lattice__kernel_check_at(i);
        lattice_health_event event = event_of(check ? check : &overrun_check, why);
        event.flags = LATTICE_HEALTH_HEALTHY;
        event.time_ms = time_ms;
        context->emit(&event, context->userdata);
        if (!check)
            return;
    }
}

static void clear_earlier_boots(struct watch *watch)
{
    /* At the time of the boot, so that it comes before every fault of this one. */
    clear_checks(watch->reader.context, "a new boot, with a new kernel log",
                 lattice__wall_ms() - lattice__monotonic_ms());
    watch->knows_boot = watch->has_news = true;
}

static void withdraw(const struct lattice__source_context *context)
{
    clear_checks(context, "the kernel's log is no longer watched", lattice__wall_ms());
}

static void report_loss(struct watch *watch)
{
    static const char *const code = "MESSAGES_LOST";
    lattice_health_event event = event_of(
        &overrun_check, "the kernel overwrote messages before they were read; raise log_buf_len");
    event.codes = &code;
    event.code_count = 1;
    event.count = watch->reader.lost_count;
    event.time_ms = lattice__wall_ms();
    lattice__logged_faults_add(&watch->faults, &event);
    watch->reader.lost_count = 0;
    watch->has_news = true;
}

static lattice_status read_log(struct watch *watch, lattice_error *error)
{
    if (!watch->reader.own)
        TRY(watch->kind->attach(&watch->reader, error));
    if (!watch->knows_boot)
        clear_earlier_boots(watch);
    return watch->kind->read(&watch->reader, error);
}

static lattice_status poll_log(void *state, uint64_t monotonic_ms, lattice_error *error)
{
    struct watch *watch = state;
    watch->has_news = watch->restates_only_fresh = false;
    lattice__logged_faults_begin_poll(&watch->faults, monotonic_ms);
    lattice_status status = read_log(watch, error);
    if (status != LATTICE_OK)
        detach(watch);
    if (watch->reader.lost_count)
        report_loss(watch);
    lattice__logged_faults_end_poll(&watch->faults);
    if (watch->has_news || monotonic_ms >= watch->position_due_ms) {
        memcpy(watch->position_to_save, watch->reader.position, sizeof(watch->position_to_save));
        watch->position_due_ms = monotonic_ms + POSITION_PERIOD_MS;
    }
    return status;
}

/* A message says that something happened, and not that it still holds. Those that were reported
 * earlier may since have been repaired or dismissed, so they fail no job, and after a repair they
 * are forgotten. */
static lattice_status check(void *state, const lattice_health_check_request *request,
                            lattice_error *error)
{
    struct watch *watch = state;
    lattice_status status = poll_log(state, lattice__monotonic_ms(), error);
    watch->restates_only_fresh = request->occasion == LATTICE_OCCASION_PREFLIGHT;
    if (request->occasion == LATTICE_OCCASION_VERIFY)
        lattice__logged_faults_keep_fresh(&watch->faults);
    return status;
}

static int get_fd(const void *state)
{
    return ((const struct watch *)state)->reader.wake_fd;
}

static const char *get_caveat(const void *state)
{
    return ((const struct watch *)state)->reader.caveat;
}

static void restate(void *state)
{
    const struct watch *watch = state;
    const struct lattice__source_context *context = watch->reader.context;
    lattice__logged_faults_restate(&watch->faults, watch->restates_only_fresh);
    if (!context->note)
        return;
    char count[24];
    snprintf(count, sizeof(count), "%" PRIu64,
             lattice_kernel_log_get_line_count(watch->reader.scanner));
    context->note("from", watch->kind->name, context->userdata);
    context->note("messages read", count, context->userdata);
}

const struct lattice__source lattice__kernel_source = {
    .name = "kernel",
    .open = open_watch,
    .restore = restore,
    .poll = poll_log,
    .get_fd = get_fd,
    .save = save,
    .restate = restate,
    .close = close_watch,
    .check = check,
    .get_caveat = get_caveat,
    .withdraw = withdraw,
};
