/* What one message says by itself, before the messages around it are considered.
 *
 * Users choose some of the text in the kernel's messages: a process's name, of 15 bytes, and longer
 * names of files and cgroups. Only a process's name ever starts a message. So each reader here
 * demands more than 15 exact bytes at the start, and where a name may stand in a driver's own
 * message, believes only what follows it. */
#ifndef LATTICE_CORE_KERNEL_LOG_NOTE_H
#define LATTICE_CORE_KERNEL_LOG_NOTE_H

#include <lattice/kernel_log.h>

#include "core/kernel_log/span.h"

enum {
    LONGEST_PROCESS_NAME = 15,
    XID_REGISTERS = 7,
    XID_FALLEN_OFF_BUS = 79,
    XID_SMOOTHING_ON = 162,
    XID_SMOOTHING_OFF = 163,
};

enum note_type {
    NOTE_HARMLESS, /* A driver's message that is no fault. */
    NOTE_FINDING,
    NOTE_GPU_UUID,
    NOTE_DRIVER_LOADED,
    NOTE_GPU_NAMED, /* The first line of several about a GPU. */
    NOTE_GPU_GONE,  /* Their last, if it has fallen off the bus. */
    NOTE_LOCKUP,
    NOTE_NIC_FRAME, /* In a stack trace. */
};

struct note {
    enum note_type type;
    uint32_t kind, action;
    uint64_t xid;
    struct span text, code, pci, uuid;
    const char *event_code; /* Where NVSentinel's is not `code`. */
    struct span unit;       /* Of NVLink 5. */
    struct span gpc, tpc, sm, nvswitch, link, interface;
    uint32_t registers[XID_REGISTERS], register_count;
    bool is_healthy, is_detail;
    bool may_go_on; /* A line break in a process's name may have cut off the verdict. */
};

/* Each is false, and leaves the zeroed `note` alone, unless `text` starts with such a message. */
bool lattice__kernel_read_nvidia(struct span text, struct note *note);
bool lattice__kernel_read_driver(struct span text, struct note *note);

/* Such as 0000:3b:00.0, or without the function. Empty if `text` starts with none. */
struct span lattice__kernel_take_pci(struct span *text);

/* Gives the codes that are words, in turn, and then false. `alias` may be NULL. */
bool lattice__kernel_named_code(size_t index, uint32_t *kind, const char **code,
                                const char **alias);

/* What stands before a message. */
struct prefix {
    struct span host;
    uint64_t uptime_us, count;
    bool is_quoted;    /* The message is inside another, or is not the kernel's. */
    bool is_continued; /* The line is indented as the rest of a message is. */
};

/* The last "TIME HOST kernel" that was read. In a storm the next line's differs only in digits, and
 * to walk it again would take most of the time. Zero it at first. */
struct syslog_head {
    char text[128];
    size_t size, host_offset, host_size;
};

/* Finds the first message that a reader knows. `line` has no colours. */
bool lattice__kernel_read_line(struct span line, struct syslog_head *head, struct prefix *prefix,
                               struct note *note);

static inline bool lattice__kernel_read_message(struct span text, struct note *note)
{
    return lattice__kernel_read_nvidia(text, note) || lattice__kernel_read_driver(text, note);
}

#endif
