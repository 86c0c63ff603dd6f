#include "support/tree.h"

#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/test.h"
#include "system/hardware/attribute.h"
#include "system/os/file.h"

static struct lattice__path make_way(const char *path)
{
    struct lattice__path full = lattice__path_join(scratch_directory, path), parent = full;
    assert_ok(lattice__directory_make(dirname(parent.text), 0700, &last_error));
    return full;
}

static void write_file(const char *path, const char *text, const char *ending)
{
    FILE *file = fopen(make_way(path).text, "w");
    if (!file || fprintf(file, "%s%s", text, ending) < 0 || fclose(file) != 0)
        ck_abort_msg("cannot write %s", path);
}

void put(const char *line, const char *path, ...)
{
    char name[512];
    va_list arguments;
    va_start(arguments, path);
    vsnprintf(name, sizeof(name), path, arguments);
    va_end(arguments);
    write_file(name, line, "\n");
}

void put_link(const char *target, const char *path, ...)
{
    char name[512];
    va_list arguments;
    va_start(arguments, path);
    vsnprintf(name, sizeof(name), path, arguments);
    va_end(arguments);
    erase(name);
    ck_assert_int_eq(symlink(target, make_way(name).text), 0);
}

void move(const char *from, const char *to)
{
    ck_assert_int_eq(rename(make_way(from).text, make_way(to).text), 0);
}

void erase(const char *path)
{
    struct lattice__path full = lattice__path_join(scratch_directory, path);
    if (unlink(full.text) != 0)
        lattice__directory_remove(full.text);
}

void copy_tree(const char *from, const char *to)
{
    OWNED(closedir) DIR *listing = opendir(from);
    for (const char *name; (name = lattice__attribute_next(listing));)
        copy_tree(lattice__path_join(from, name).text, lattice__path_join(to, name).text);
    if (listing)
        return;
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    assert_ok(lattice__file_read(from, 1 << 20, &text, &last_error));
    write_file(to, text.data ? text.data : "", "");
}
