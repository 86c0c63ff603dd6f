#include "system/quorum/survey.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/text.h"

#define ASIDE "damaged-"

struct listing {
    struct dirent **names;
    int count;
};

static void free_listing_at_exit(struct listing *listing)
{
    for (int i = 0; i < listing->count; i++)
        free(listing->names[i]);
    free(listing->names);
}

static lattice_status list(const char *directory, struct listing *listing, lattice_error *error)
{
    listing->count = scandir(directory, &listing->names, NULL, versionsort);
    return listing->count < 0 ? lattice__fail_errno(error, errno, "", "cannot read %s", directory)
                              : LATTICE_OK;
}

/* Whether `text` is `count` numbers with dashes between. */
static bool read_numbers(const char *text, uint64_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if ((i > 0 && *text++ != '-') || !lattice__text_scan_number(&text, &numbers[i]))
            return false;
    }
    return *text == '\0';
}

static bool has_contents(const char *directory, const char *name, const char *suffix)
{
    char whole_name[2 * NAME_MAX];
    snprintf(whole_name, sizeof(whole_name), "%s%s", name, suffix);
    struct stat file;
    return stat(lattice__path_join(directory, whole_name).text, &file) == 0 && file.st_size > 0;
}

/* Closed segments are FIRST-LAST, and snapshots are snapshot-TERM-INDEX-TIME. */
lattice_status lattice__survey_take(const char *directory, struct lattice__survey *survey,
                                    lattice_error *error)
{
    static const char snapshot[] = "snapshot-";
    OWNED(free_listing) struct listing listing = { 0 };
    TRY(list(directory, &listing, error));
    *survey = (struct lattice__survey){ 0 };
    uint64_t first = 0, last = 0, numbers[3]; /* Of the last unbroken run of segments. */
    for (int i = 0; i < listing.count; i++) {
        const char *name = listing.names[i]->d_name;
        survey->has_term |= lattice__text_starts_with(name, "metadata");
        if (read_numbers(name, numbers, 2)) {
            survey->has_entries = true;
            first = numbers[0] == last + 1 && first ? first : numbers[0];
            last = numbers[1];
        } else if (lattice__text_starts_with(name, snapshot) &&
                   read_numbers(name + strlen(snapshot), numbers, 3)) {
            survey->snapshot_count++;
            survey->previous_index = survey->newest_index;
            survey->newest_index = numbers[1];
            snprintf(survey->newest_name, sizeof(survey->newest_name), "%s", name);
        }
    }
    survey->is_newest_whole = survey->snapshot_count &&
                              has_contents(directory, survey->newest_name, "") &&
                              has_contents(directory, survey->newest_name, ".meta");
    survey->covers_newest = survey->snapshot_count > 1 && first <= survey->previous_index + 1 &&
                            last >= survey->newest_index;
    return LATTICE_OK;
}

static lattice_status move(const char *directory, const char *name,
                           const struct lattice__path *place, lattice_error *error)
{
    if (rename(lattice__path_join(directory, name).text,
               lattice__path_join(place->text, name).text) != 0 &&
        errno != ENOENT)
        return lattice__fail_errno(error, errno, "", "cannot move %s out of %s", name, directory);
    return LATTICE_OK;
}

static lattice_status sync_moves(const char *directory, lattice_error *error)
{
    return lattice__sync(directory)
               ? LATTICE_OK
               : lattice__fail_errno(error, errno, "", "cannot sync %s", directory);
}

static bool is_data(const char *name)
{
    return *name != '.' && !lattice__text_starts_with(name, ASIDE) && strcmp(name, "lock") != 0 &&
           strcmp(name, "shared") != 0;
}

lattice_status lattice__set_aside(const char *directory, const char *prefix,
                                  struct lattice__path *place, lattice_error *error)
{
    OWNED(free_listing) struct listing listing = { 0 };
    TRY(list(directory, &listing, error));
    *place = lattice__path_join(directory, ASIDE "XXXXXX");
    if (!mkdtemp(place->text))
        return lattice__fail_errno(error, errno, "", "cannot make a directory in %s", directory);
    /* In this order, a crash leaves no part of a log under its old Raft id, and the next start goes
     * on with the rest. */
    bool is_all = !*prefix;
    if (is_all) {
        TRY(move(directory, "identity", place, error));
        TRY(sync_moves(directory, error));
    }
    for (int i = 0; i < listing.count; i++) {
        const char *name = listing.names[i]->d_name;
        if (is_data(name) && lattice__text_starts_with(name, prefix))
            TRY(move(directory, name, place, error));
    }
    if (is_all) {
        TRY(sync_moves(directory, error));
        TRY(move(directory, "shared", place, error));
    }
    return sync_moves(directory, error);
}
