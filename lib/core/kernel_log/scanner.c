/* Relates each message to those before it. */
#include "core/kernel_log/scanner.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"

enum {
    /* How far apart the parts of one report may be, since other messages come between them. */
    MOST_LINES_OF_MESSAGE = 32,
    MOST_LINES_OF_TRACE = 150,
    MOST_LINES_OF_FALL = 1000,
    LONGEST_FALL_US = 300 * 1000 * 1000,
};

DEFINE_OWNED(lattice_kernel_log, lattice_kernel_log_free)

lattice_status lattice_kernel_log_new(const lattice_kernel_log_options *options,
                                      lattice_kernel_log **out, lattice_error *error)
{
    OWNED(lattice_kernel_log_free) lattice_kernel_log *log = lattice__calloc(1, sizeof(*log));
    if (!log)
        return lattice__fail_nomem(error);
    TRY(lattice__options_copy(&log->options, sizeof(log->options), options, error));
    if (!out || !log->options.on_finding)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "%s is NULL",
                             out ? "on_finding" : "out");
    if (log->options.flags & ~(uint64_t)LATTICE_KERNEL_LOG_ANYWHERE)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Zero what you do not use.",
                             "the options set a flag that this release does not know");
    TRY(lattice__kernel_copy_overrides(log, error));
    lattice__kernel_make_sieve(&log->sieve);
    *out = MOVE(log);
    return LATTICE_OK;
}

void lattice_kernel_log_free(lattice_kernel_log *log)
{
    if (!log)
        return;
    lattice__arena_clear(&log->arena);
    lattice_free(log);
}

uint64_t lattice_kernel_log_get_line_count(const lattice_kernel_log *log)
{
    return log->line_count;
}

uint64_t lattice_kernel_log_get_quoted_count(const lattice_kernel_log *log, uint64_t *first_line)
{
    if (first_line)
        *first_line = log->first_quoted_line;
    return log->quoted_count;
}

static bool is_within(uint64_t earlier_line, uint64_t line, uint64_t most)
{
    return earlier_line && line - earlier_line <= most;
}

static bool has_just_fallen(const struct device *gpu, uint64_t line, uint64_t uptime_us)
{
    if (gpu->fell_line && gpu->fell_us && uptime_us)
        return uptime_us - gpu->fell_us <= LONGEST_FALL_US;
    return is_within(gpu->fell_line, line, MOST_LINES_OF_FALL);
}

static void remember_xid(struct device *gpu, uint64_t line, uint64_t uptime_us, struct note *note)
{
    if (note->xid == XID_FALLEN_OFF_BUS) {
        gpu->fell_line = line;
        gpu->fell_us = uptime_us;
    }
    if (note->xid == XID_SMOOTHING_OFF) {
        gpu->has_smoothing_off = true;
    } else if (note->action != LATTICE_ACTION_NONE) {
        gpu->has_other_fault = true;
    } else if (note->xid == XID_SMOOTHING_ON) {
        /* A healthy event would clear the GPU's other faults too. */
        note->is_healthy = gpu->has_smoothing_off && !gpu->has_other_fault;
        gpu->has_smoothing_off = false;
    }
}

static void conclude(lattice_kernel_log *log, uint64_t line, const struct prefix *prefix,
                     struct note *note)
{
    if (!lattice__kernel_apply_overrides(log, note))
        return;
    struct device *gpu = NULL;
    if (note->kind == LATTICE_KERNEL_XID) {
        gpu = lattice__kernel_device(log, prefix->host, note->pci);
        remember_xid(gpu, line, prefix->uptime_us, note);
    } else if (note->kind == LATTICE_KERNEL_GPU_FALLEN_OFF_BUS) {
        gpu = lattice__kernel_device(log, prefix->host, note->pci);
        if (has_just_fallen(gpu, line, prefix->uptime_us))
            return;
    } else if (note->kind == LATTICE_KERNEL_GPU_RESET) {
        gpu = lattice__kernel_device_with_uuid(log, prefix->host, note->uuid);
        if (gpu) {
            gpu->has_other_fault = !note->is_healthy;
            gpu->has_smoothing_off &= !note->is_healthy;
            gpu->fell_line = note->is_healthy ? 0 : gpu->fell_line;
        }
    }
    lattice__kernel_report(log, line, prefix, note, gpu);
}

static struct device *host_of(lattice_kernel_log *log, const struct prefix *prefix)
{
    return lattice__kernel_device(log, prefix->host, span_of(""));
}

static void finish_fall(lattice_kernel_log *log, uint64_t line, const struct prefix *given,
                        struct note *note)
{
    /* An indented line has no prefix, and so belongs to whichever host spoke last. */
    struct prefix prefix = *given;
    if (span_size(prefix.host) == 0)
        prefix.host = span_of(log->naming_host);
    struct device *host = host_of(log, &prefix);
    if (!is_within(host->named_line, line, MOST_LINES_OF_MESSAGE))
        return;
    char pci[PCI_CAPACITY], text[96];
    note->pci = span_of(memcpy(pci, host->named_pci, sizeof(pci)));
    stpcpy(stpcpy(stpcpy(text, "NVRM: The NVIDIA GPU "), pci), " has fallen off the bus");
    note->text = span_of(text);
    line = host->named_line;
    prefix.uptime_us = host->named_us;
    host->named_line = 0;
    conclude(log, line, &prefix, note);
}

static void finish_lockup(lattice_kernel_log *log, uint64_t line, const struct prefix *prefix,
                          struct note *note)
{
    struct device *host = host_of(log, prefix);
    if (!is_within(host->lockup_line, line, MOST_LINES_OF_TRACE))
        return;
    char text[160];
    char *frame = stpcpy(text, "soft lockup in ");
    span_copy(frame, sizeof(text) - (size_t)(frame - text), note->text);
    note->text = span_of(text);
    line = host->lockup_line;
    host->lockup_line = 0;
    conclude(log, line, prefix, note);
}

static bool is_believed(lattice_kernel_log *log, uint64_t line, const struct prefix *prefix,
                        const struct note *note)
{
    if (log->options.flags & LATTICE_KERNEL_LOG_ANYWHERE ||
        (!prefix->is_quoted && (!prefix->is_continued || note->type == NOTE_GPU_GONE)))
        return true;
    if ((note->type == NOTE_FINDING || note->type == NOTE_GPU_GONE) && log->quoted_count++ == 0)
        log->first_quoted_line = line;
    return false;
}

void lattice__kernel_consider(lattice_kernel_log *log, uint64_t line, const struct prefix *prefix,
                              struct note *note)
{
    if (!is_believed(log, line, prefix, note))
        return;
    struct device *device;
    switch (note->type) {
    case NOTE_HARMLESS:
        break;
    case NOTE_FINDING:
        conclude(log, line, prefix, note);
        break;
    case NOTE_GPU_UUID:
        device = lattice__kernel_device(log, prefix->host, note->pci);
        span_copy(device->uuid, sizeof(device->uuid), note->uuid);
        break;
    case NOTE_DRIVER_LOADED:
        lattice__kernel_forget_host(log, prefix->host);
        break;
    case NOTE_GPU_NAMED:
        device = host_of(log, prefix);
        device->named_line = line;
        device->named_us = prefix->uptime_us;
        span_copy(device->named_pci, sizeof(device->named_pci), note->pci);
        span_copy(log->naming_host, sizeof(log->naming_host), prefix->host);
        break;
    case NOTE_GPU_GONE:
        finish_fall(log, line, prefix, note);
        break;
    case NOTE_LOCKUP:
        host_of(log, prefix)->lockup_line = line;
        break;
    case NOTE_NIC_FRAME:
        finish_lockup(log, line, prefix, note);
        break;
    }
}

void lattice_kernel_log_add_message(lattice_kernel_log *log, const char *message, size_t size,
                                    uint64_t uptime_us)
{
    log->line_count++;
    if (size == 0)
        return;
    struct span text = { message, message + LESSER(size, LONGEST_LINE) };
    take_while(&text, is_blank);
    struct note note = { 0 };
    if (lattice__kernel_read_message(text, &note))
        lattice__kernel_consider(log, log->line_count, &(struct prefix){ .uptime_us = uptime_us },
                                 &note);
}
