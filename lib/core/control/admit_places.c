/* The paths, URLs and names in what a job asks for. */
#include <ctype.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "core/control/admit_workload.h"

lattice_status lattice__check_name(const char *what, const char *name, lattice_error *error)
{
    size_t size = strlen(name);
    if (!isalnum((unsigned char)*name) || name[strspn(name, LATTICE__NAME_CHARACTERS)] ||
        size > LATTICE__LONGEST_PLAIN_NAME)
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Use up to 63 letters, digits, '.', '-' and '_', starting with a "
                             "letter or a digit.",
                             "\"%.80s\" cannot name %s", name, what);
    return LATTICE_OK;
}

lattice_status lattice__check_count(const char *what, size_t count, lattice_error *error)
{
    if (count > LATTICE__MOST_ITEMS)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "Give fewer.",
                             "the job has %zu %s, and the limit is %d", count, what,
                             LATTICE__MOST_ITEMS);
    return LATTICE_OK;
}

/* The replacement of the placeholder that starts `text`, or NULL. */
static const char *find_placeholder(const struct lattice__places *places, const char *text)
{
    const char *project = *places->spec->project ? places->spec->project : "default";
    return lattice__text_starts_with(text, "{user}")      ? places->user
           : lattice__text_starts_with(text, "{tenant}")  ? places->spec->tenant
           : lattice__text_starts_with(text, "{project}") ? project
                                                          : NULL;
}

static bool climbs(const char *path)
{
    return strstr(path, "/../") || lattice__text_ends_with(path, "/..");
}

/* Afterwards `*text` is a copy in the arena. */
static lattice_status expand(const struct lattice__places *places, const char *what, char **text,
                             lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer whole = { 0 };
    for (const char *at = *text; *at && whole.size <= LATTICE__LONGEST_PATH; at++) {
        if (iscntrl((unsigned char)*at))
            return lattice__fail(error, LATTICE_ERR_INVALID, "Take it out.",
                                 "%s \"%.80s\" has a control character", what, *text);
        const char *value = find_placeholder(places, at);
        lattice__buffer_append(&whole, value ? value : at, value ? strlen(value) : 1);
        at = value ? strchr(at, '}') : at;
    }
    if (whole.size > LATTICE__LONGEST_PATH)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "Shorten it.",
                             "%s is longer than the limit of %d bytes", what,
                             LATTICE__LONGEST_PATH);
    char *copy = lattice__arena_memdup(places->arena, whole.size ? whole.data : "", whole.size);
    if (whole.failed || !copy)
        return lattice__fail_nomem(error);
    *text = copy;
    if (climbs(copy))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Write it in full, without \"..\".",
                             "%s \"%.80s\" has \"..\" in it", what, copy);
    return LATTICE_OK;
}

/* Drops ".", and the slashes that are repeated or last, so that equal paths compare equal. */
static void tidy(char *path)
{
    char *to = path;
    for (const char *from = path; *(from += strspn(from, "/"));) {
        size_t size = strcspn(from, "/");
        if (size != 1 || *from != '.') {
            *to++ = '/';
            memmove(to, from, size);
            to += size;
        }
        from += size;
    }
    to[to == path] = '\0';
}

lattice_status lattice__settle_path(const struct lattice__places *places, const char *what,
                                    char **path, lattice_error *error)
{
    if (**path != '/')
        return lattice__fail(error, LATTICE_ERR_INVALID, "Start it with '/'.",
                             "%s \"%.80s\" is not an absolute path", what, *path);
    TRY(expand(places, what, path, error));
    tidy(*path);
    return LATTICE_OK;
}

lattice_status lattice__settle_s3_url(const struct lattice__places *places, const char *what,
                                      char **url, lattice_error *error)
{
    TRY(expand(places, what, url, error));
    const char *bucket = lattice__text_starts_with(*url, "s3://") ? *url + strlen("s3://") : "";
    size_t size = strspn(bucket, LATTICE__NAME_CHARACTERS);
    if (!isalnum((unsigned char)*bucket) || size > LATTICE__LONGEST_PLAIN_NAME ||
        (bucket[size] && bucket[size] != '/'))
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Write s3://BUCKET/PREFIX. A bucket's name has up to 63 letters, "
                             "digits, '.', '-' and '_'.",
                             "%s \"%.80s\" is not a place in S3", what, *url);
    return LATTICE_OK;
}

/* On a node, root's programs read these, and would trust what a user had put there. In a container
 * they are the user's own. */
static const struct system_directory {
    const char *path;
    enum {
        OPEN,
        ITSELF,
        WITH_CONTENTS
    } on_node, in_container;
} system_directories[] = {
    { "/", ITSELF, ITSELF },
    { "/proc", WITH_CONTENTS, WITH_CONTENTS },
    { "/sys", WITH_CONTENTS, WITH_CONTENTS },
    { "/dev", WITH_CONTENTS, ITSELF },
    { "/etc", WITH_CONTENTS, ITSELF },
    { "/bin", WITH_CONTENTS },
    { "/boot", WITH_CONTENTS },
    { "/lib", WITH_CONTENTS },
    { "/lib32", WITH_CONTENTS },
    { "/lib64", WITH_CONTENTS },
    { "/libx32", WITH_CONTENTS },
    { "/run", WITH_CONTENTS },
    { "/sbin", WITH_CONTENTS },
    { "/usr", WITH_CONTENTS },
    { "/var", ITSELF },
    { "/var/lib", WITH_CONTENTS },
    { "/var/run", WITH_CONTENTS },
    { "/var/spool", WITH_CONTENTS },
};

lattice_status lattice__settle_target(struct lattice__places *places, bool is_in_container,
                                      char **target, lattice_error *error)
{
    TRY(lattice__settle_path(places, "the mount's target", target, error));
    for (size_t i = 0; i < ARRAY_LENGTH(system_directories); i++) {
        const struct system_directory *each = &system_directories[i];
        int barred = (int)(is_in_container ? each->in_container : each->on_node);
        if ((barred == ITSELF && strcmp(*target, each->path) == 0) ||
            (barred == WITH_CONTENTS && lattice__path_is_within(*target, each->path)))
            return lattice__fail(error, LATTICE_ERR_INVALID, "Choose a target such as /data.",
                                 "nothing can be mounted at \"%.80s\": %s belongs to the system",
                                 *target, each->path);
    }
    for (size_t i = 0; i < places->target_count; i++) {
        if (strcmp(places->targets[i], *target) == 0)
            return lattice__fail(error, LATTICE_ERR_INVALID, "Give each a target of its own.",
                                 "two mounts have the target \"%.80s\"", *target);
    }
    places->targets[places->target_count++] = *target;
    return LATTICE_OK;
}
