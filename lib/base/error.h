#ifndef LATTICE_BASE_ERROR_H
#define LATTICE_BASE_ERROR_H

#include <lattice/error.h>

#include "base/macros.h"

void lattice__describe(lattice_error *error, lattice_status status, const char *hint,
                       const char *format, ...) PRINTF_LIKE(4, 5);
void lattice__describe_errno(lattice_error *error, int number, const char *hint, const char *format,
                             ...) PRINTF_LIKE(4, 5);

/* These describe a failure in `error`, which may be NULL, and yield its status. They are macros so
 * that compilers and analysers see which status that is. Control characters become '?'. */
#define lattice__fail(error, status, ...) (lattice__describe(error, status, __VA_ARGS__), (status))
#define lattice__fail_nomem(error) lattice__fail(error, LATTICE_ERR_NOMEM, "", "out of memory")
/* Yields SYSTEM, and ends the message with the text of the errno value `number`. */
#define lattice__fail_errno(error, number, ...) \
    (lattice__describe_errno(error, number, __VA_ARGS__), LATTICE_ERR_SYSTEM)

/* Puts "PLACE: " before the message of an error that is already described. */
void lattice__error_locate(lattice_error *error, const char *format, ...) PRINTF_LIKE(2, 3);
void lattice__error_set_hint(lattice_error *error, const char *format, ...) PRINTF_LIKE(2, 3);
/* Hands on a failure that was stored earlier, and returns its status. */
lattice_status lattice__error_copy(lattice_error *error, const lattice_error *cause);

/* The inverse of lattice_status_name(); `otherwise` for an unknown name. */
lattice_status lattice__status_from_name(const char *name, lattice_status otherwise);

#endif
