/* Finds faults of GPUs, NVSwitches, NICs and PCIe in the kernel's messages. It does no I/O, and
 * allocates only when it is created. */
#ifndef LATTICE_KERNEL_LOG_H
#define LATTICE_KERNEL_LOG_H

#include <stddef.h>
#include <stdint.h>

#include <lattice/error.h>
#include <lattice/health_event.h>

#ifdef __cplusplus
extern "C" {
#endif

/** A scanner of one log. Use a handle from one thread at a time; handles share nothing. */
typedef struct lattice_kernel_log lattice_kernel_log;

typedef enum lattice_kernel_kind {
    LATTICE_KERNEL_XID = 1,
    LATTICE_KERNEL_SXID = 2,
    LATTICE_KERNEL_GPU_FALLEN_OFF_BUS = 3, /**< Unless an Xid 79 has just said so. */
    LATTICE_KERNEL_NIC_FATAL = 4,
    LATTICE_KERNEL_NIC_NONFATAL = 5,
    LATTICE_KERNEL_AER_FATAL = 6,
    LATTICE_KERNEL_AER_NONFATAL = 7,
    LATTICE_KERNEL_AER_CORRECTED = 8,
    LATTICE_KERNEL_AMDGPU = 9,
    LATTICE_KERNEL_GPU_RESET = 10, /**< The outcome of one. */
} lattice_kernel_kind;

/** Such as "nic_fatal"; NULL for a number that is no kind. @since 0.1 */
const char *lattice_kernel_kind_name(uint32_t kind);

/** No text is NULL, and all is UTF-8 without control characters. */
typedef struct lattice_kernel_finding {
    size_t size;
    const char *code;     /**< Such as "79" or "cmd_exec_timeout"; may be empty. */
    const char *pci;      /**< The address as it was printed; may be empty. */
    const char *gpu_uuid; /**< Empty unless the log has given it. */
    const char *host;     /**< Empty unless the line's prefix names one. */
    const char *text;     /**< The message, without its prefix. */
    /** What to tell a health engine. NULL for a line that only adds detail to the one before. */
    const lattice_health_event *event;
    uint64_t line;      /**< Where the message starts, from 1. */
    uint64_t count;     /**< More than 1 where syslog has folded repeats. */
    uint64_t uptime_us; /**< The kernel's timestamp; 0 if there is none. */
    uint32_t kind;      /**< A lattice_kernel_kind. */
    uint32_t action;    /**< A lattice_health_action. */
    uint32_t flags;     /**< LATTICE_HEALTH_FATAL, LATTICE_HEALTH_HEALTHY or neither. */
    uint32_t reserved;
} lattice_kernel_finding;

/** `finding` is lent for the call, which must not call the scanner. */
typedef void (*lattice_kernel_finding_fn)(const lattice_kernel_finding *finding, void *userdata);

/** A site's own verdict. Of those that fit a finding, the one with the longest name holds. */
typedef struct lattice_kernel_override {
    const char *name;    /**< A kind, or a kind and a code: "aer_corrected", "xid.63". */
    uint32_t action;     /**< Any but NONE makes the finding fatal. CUSTOM is refused. */
    uint32_t is_ignored; /**< 1 drops the finding instead. */
} lattice_kernel_override;

typedef enum lattice_kernel_log_flag {
    /** Takes a driver's words wherever they stand in a line, and whoever wrote them. */
    LATTICE_KERNEL_LOG_ANYWHERE = 1,
} lattice_kernel_log_flag;

typedef struct lattice_kernel_log_options {
    size_t size; /**< Set to sizeof(lattice_kernel_log_options). */
    lattice_kernel_finding_fn on_finding;
    void *userdata;
    const lattice_kernel_override *overrides;
    size_t override_count;
    uint64_t flags; /**< lattice_kernel_log_flag values. */
} lattice_kernel_log_options;

/** Copies `options`. The caller releases `*out` with lattice_kernel_log_free(). Fails with INVALID
 *  or NOMEM. @since 0.1 */
lattice_status lattice_kernel_log_new(const lattice_kernel_log_options *options,
                                      lattice_kernel_log **out, lattice_error *error);
/** Accepts NULL. @since 0.1 */
void lattice_kernel_log_free(lattice_kernel_log *log);

/** Takes the next bytes of a log's text, cut anywhere. Lines may have the prefixes of dmesg,
 *  syslog, the journal or /dev/kmsg. Only the first 16 KiB of a line are read. @since 0.1 */
void lattice_kernel_log_feed(lattice_kernel_log *log, const void *bytes, size_t size);
/** Reads a last line that has no line break. More may be fed afterwards. @since 0.1 */
void lattice_kernel_log_finish(lattice_kernel_log *log);

/** Takes one whole message, without a prefix, that the caller knows to be the kernel's. It counts
 *  as one line, and nothing inside it can pass for another message. @since 0.1 */
void lattice_kernel_log_add_message(lattice_kernel_log *log, const char *message, size_t size,
                                    uint64_t uptime_us);

/** How many lines have been read. @since 0.1 */
uint64_t lattice_kernel_log_get_line_count(const lattice_kernel_log *log);
/** How many lines had a fault's words, but gave no finding since they stood inside another message
 *  or were not the kernel's. `first_line` may be NULL. @since 0.1 */
uint64_t lattice_kernel_log_get_quoted_count(const lattice_kernel_log *log, uint64_t *first_line);

/** Gives one of the words that the scanner searches for, or NULL past the last. A line without any
 *  of them says nothing to it. @since 0.1 */
const char *lattice_kernel_log_keyword(size_t index);

#ifdef __cplusplus
}
#endif

#endif
