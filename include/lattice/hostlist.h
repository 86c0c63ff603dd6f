/* Many node names in few characters: "n[01-04,07],login1". Safe to call from any thread. */
#ifndef LATTICE_HOSTLIST_H
#define LATTICE_HOSTLIST_H

#include <stddef.h>

#include <lattice/error.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Gives the names of `text` in the order written, repeats included, and then NULL. The array and
 *  its names are one block: release `*names` with lattice_free(). Empty text has no names. Fails
 *  with INVALID, NOMEM, or LIMIT past 1,000,000 names, 255 bytes in one or 64 MiB in all.
 *  @since 0.1 */
lattice_status lattice_hostlist_expand(const char *text, char ***names, size_t *count,
                                       lattice_error *error);

/** Checks `text` as lattice_hostlist_expand() does, and counts its names without making them.
 *  @since 0.1 */
lattice_status lattice_hostlist_count(const char *text, size_t *count, lattice_error *error);

/** Gives a list that expands to exactly these names, in this order. Release `*text` with
 *  lattice_free(). Fails with NOMEM, or with INVALID for a name that is empty, is too long, or has
 *  a comma, a bracket, a blank or a control character. @since 0.1 */
lattice_status lattice_hostlist_compress(const char *const *names, size_t count, char **text,
                                         lattice_error *error);

#ifdef __cplusplus
}
#endif

#endif
