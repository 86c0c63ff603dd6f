/* Host lists, for which scontrol needs no server. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include <lattice/hostlist.h>

#include "report.h"

static char **expand(const char *hostlist, size_t *count)
{
    char **names;
    lattice_error error;
    if (lattice_hostlist_expand(hostlist, &names, count, &error) != LATTICE_OK) {
        complain_of("Invalid hostlist", &error);
        exit(EXIT_FAILURE);
    }
    return names;
}

int show_hostnames(struct cli *cli, const char *hostlist)
{
    (void)cli;
    hostlist = hostlist ? hostlist : getenv("SLURM_JOB_NODELIST");
    hostlist = hostlist ? hostlist : getenv("SLURM_NODELIST");
    if (!hostlist) {
        complain("host list is empty");
        return EXIT_SUCCESS;
    }
    size_t count;
    char **names = expand(hostlist, &count);
    for (size_t i = 0; i < count; i++) {
        print_text(stdout, names[i]);
        putchar('\n');
    }
    lattice_free(names);
    return EXIT_SUCCESS;
}

static int compare_names(const void *a, const void *b)
{
    return strverscmp(*(char *const *)a, *(char *const *)b);
}

/* A path names a file of them. */
static int print_hostlist(const char *hostlist, bool sorts)
{
    if (!hostlist)
        return refuse("invalid encode argument");
    char *contents = NULL;
    size_t count = 0;
    if (*hostlist == '/') {
        FILE *file = fopen(hostlist, "r");
        if (!file || getdelim(&contents, &count, '\0', file) < 0)
            fail("Can not read %s: %s", hostlist,
                 file && feof(file) ? "it is empty" : strerror(errno));
        fclose(file);
    }
    char **names = expand(contents ? contents : hostlist, &count), *text;
    if (sorts)
        qsort(names, count, sizeof(*names), compare_names);
    lattice_error error;
    if (lattice_hostlist_compress((const char *const *)names, count, &text, &error) != LATTICE_OK)
        fail("%s", error.message);
    print_text(stdout, text);
    putchar('\n');
    lattice_free(text);
    lattice_free(names);
    free(contents);
    return EXIT_SUCCESS;
}

int show_hostlist(struct cli *cli, const char *hostlist)
{
    (void)cli;
    return print_hostlist(hostlist, false);
}

int show_sorted_hostlist(struct cli *cli, const char *hostlist)
{
    (void)cli;
    return print_hostlist(hostlist, true);
}
