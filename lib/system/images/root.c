#include "system/images/root.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "system/os/listing.h"

enum {
    MOST_LINKS = 40,
    DEEPEST = 128,
    DIRECTORY_BYTES = 4096,
};

struct walk {
    struct lattice__root *root;
    const char *name;
    struct lattice__path *path; /* So far. It has no link in it. */
    struct lattice__path rest;
    const char *next;
    int depth, links;
    bool is_added;
};

static lattice_status fail_for_name(const struct walk *walk, lattice_error *error)
{
    return lattice__fail(error, LATTICE_ERR_INVALID, "Build the image again.",
                         "the path to %.100s is too long, or has a loop or a file in it",
                         walk->name);
}

static void go_up(struct walk *walk)
{
    if (walk->depth) {
        *strrchr(walk->path->text, '/') = '\0';
        walk->depth--;
    }
}

static lattice_status note_added(struct walk *walk, lattice_error *error)
{
    struct lattice__root *root = walk->root;
    if (!walk->is_added || lattice__map_get_name(&root->added, walk->path->text))
        return LATTICE_OK;
    char *path = lattice__arena_strdup(&root->arena, walk->path->text);
    return path && lattice__map_put_name(&root->added, path, path) ? LATTICE_OK
                                                                   : lattice__fail_nomem(error);
}

static lattice_status follow_link(struct walk *walk, lattice_error *error)
{
    struct lattice__path target = { "" };
    if (++walk->links > MOST_LINKS ||
        readlink(walk->path->text, target.text, sizeof(target.text) - 1) <= 0)
        return fail_for_name(walk, error);
    do
        go_up(walk);
    while (*target.text == '/' && walk->depth);
    walk->rest = lattice__path_join(target.text, walk->next);
    walk->next = walk->rest.text;
    return *walk->next ? LATTICE_OK : fail_for_name(walk, error);
}

static lattice_status pass_through(struct walk *walk, lattice_error *error)
{
    struct stat file;
    bool exists = lstat(walk->path->text, &file) == 0;
    if (exists && S_ISLNK(file.st_mode))
        return follow_link(walk, error);
    if (exists && S_ISDIR(file.st_mode))
        return note_added(walk, error);
    if (!walk->is_added)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "Build the image again.",
                             "a layer links to %.100s, which it lacks", walk->name);
    if (exists)
        return fail_for_name(walk, error);
    TRY(walk->root->charge(walk->root, DIRECTORY_BYTES, error));
    if (mkdir(walk->path->text, 0755) != 0)
        return lattice__fail_errno(error, errno, "", "cannot unpack %.100s", walk->name);
    return note_added(walk, error);
}

lattice_status lattice__root_resolve(struct lattice__root *root, const char *name, bool is_added,
                                     struct lattice__path *path, lattice_error *error)
{
    struct walk walk = { root, name, path, .next = name, .is_added = is_added };
    snprintf(path->text, sizeof(path->text), "%s", root->path);
    while (*walk.next) {
        const char *part = walk.next;
        size_t size = strcspn(part, "/"), used = strlen(path->text);
        walk.next += size + strspn(part + size, "/");
        if (size == 2 && strncmp(part, "..", size) == 0) {
            go_up(&walk);
        } else if (size > 1 || (size == 1 && *part != '.')) {
            if (size > NAME_MAX || used + size + 2 > sizeof(path->text) || ++walk.depth > DEEPEST)
                return fail_for_name(&walk, error);
            snprintf(path->text + used, size + 2, "/%.*s", (int)size, part);
            TRY(*walk.next ? pass_through(&walk, error) : note_added(&walk, error));
        }
    }
    return LATTICE_OK;
}

void lattice__root_hide(struct lattice__root *root, const char *path, bool keeps_itself)
{
    struct stat file;
    if (!keeps_itself && !lattice__map_get_name(&root->added, path)) {
        lattice__directory_remove(path);
        return;
    }
    DIR *listing = lstat(path, &file) == 0 && S_ISDIR(file.st_mode) ? opendir(path) : NULL;
    if (!listing)
        return;
    for (const char *name; (name = lattice__listing_next(listing));)
        lattice__root_hide(root, lattice__path_join(path, name).text, false);
    closedir(listing);
}
