/* How every liblattice call reports failure, and how it logs. */
#ifndef LATTICE_ERROR_H
#define LATTICE_ERROR_H

#ifdef __cplusplus
extern "C" {
#endif

typedef enum lattice_status {
    LATTICE_OK = 0,
    LATTICE_ERR_NOMEM = 1,           /**< Out of memory. */
    LATTICE_ERR_INVALID = 2,         /**< An argument or an input is malformed. */
    LATTICE_ERR_STATE = 3,           /**< The request does not fit the object's present state. */
    LATTICE_ERR_NOT_FOUND = 4,       /**< No such thing, or none that the caller may see. */
    LATTICE_ERR_EXISTS = 5,          /**< The name or id is taken. */
    LATTICE_ERR_UNAUTHENTICATED = 6, /**< The caller is unknown. */
    LATTICE_ERR_DENIED = 7,          /**< The caller is known, and not allowed. */
    LATTICE_ERR_LIMIT = 8,           /**< A limit or a quota would be passed. */
    LATTICE_ERR_UNAVAILABLE = 9,     /**< A peer cannot be reached; trying again may work. */
    LATTICE_ERR_TIMEOUT = 10,        /**< The time allowed ran out. */
    LATTICE_ERR_SYSTEM = 11,         /**< The operating system refused. */
    LATTICE_ERR_CORRUPT = 12,        /**< Stored or received data is damaged. */
    LATTICE_ERR_UNSUPPORTED = 13,    /**< An unknown method, or a version newer than this one. */
    LATTICE_ERR_CANCELLED = 14,      /**< The caller or a shutdown ended the call. */
} lattice_status;

/** Owned by the caller, optional, written only on failure. Its layout never changes. */
typedef struct lattice_error {
    lattice_status status; /**< Branch on this, never on the text. */
    char message[256];     /**< What failed, naming the value at fault. */
    char hint[256];        /**< What to do about it; may be empty. */
} lattice_error;

/** The status in lower case, such as "not_found". @since 0.1 */
const char *lattice_status_name(lattice_status status);

/** Releases text or bytes that a call gave to the caller. Accepts NULL. @since 0.1 */
void lattice_free(void *memory);

/** The release of the library in use, such as "0.1.0". @since 0.1 */
const char *lattice_version(void);

typedef enum lattice_log_level {
    LATTICE_LOG_DEBUG = 1,
    LATTICE_LOG_INFO = 2,
    LATTICE_LOG_WARNING = 3,
    LATTICE_LOG_ERROR = 4,
} lattice_log_level;

/** Receives one line, without a newline or control characters. Must not call the library. */
typedef void (*lattice_log_fn)(lattice_log_level level, const char *message, void *userdata);

#ifdef __cplusplus
}
#endif

#endif
