/* Messages in Slurm's form. */
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>

#include "slurm.h"

static PRINTF_LIKE(2, 0) void print_message(const char *label, const char *format,
                                            va_list arguments)
{
    char line[2048];
    vsnprintf(line, sizeof(line), format, arguments);
    fflush(stdout);
    fprintf(stderr, "%s: %s", program_invocation_short_name, label);
    print_text(stderr, line);
    fputc('\n', stderr);
}

void tell(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_message("", format, arguments);
    va_end(arguments);
}

void complain(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_message("error: ", format, arguments);
    va_end(arguments);
}

void fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_message("error: ", format, arguments);
    va_end(arguments);
    exit(EXIT_FAILURE);
}

void complain_of(const char *context, const lattice_error *error)
{
    complain("%s%s%s", context ? context : "", context ? ": " : "", error->message);
    if (*error->hint)
        tell("hint: %s", error->hint);
}

/* Tools take the second word for the release whose options they may use. */
int print_version(void)
{
    puts("slurm-lattice " SLURM_RELEASE);
    return EXIT_SUCCESS;
}
