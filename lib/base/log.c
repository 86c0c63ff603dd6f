#include "base/log.h"

#include <stdarg.h>

#include "base/text.h"

void lattice__log(const struct lattice__log *log, lattice_log_level level, const char *format, ...)
{
    if (!log->write)
        return;
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    lattice__text_vformat(line, sizeof(line), format, arguments);
    va_end(arguments);
    log->write(level, line, log->userdata);
}
