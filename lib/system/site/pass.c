#include "system/site/pass.h"

#include <string.h>

#include "base/error.h"
#include "base/text.h"

enum {
    LONGEST_REMARK_BYTES = 400,
    FULL_TEXT_BYTES = 600,
};

PRINTF_LIKE(4, 0)
static void append(struct lattice__pass *pass, const char **text, const char *start,
                   const char *format, va_list arguments)
{
    char remark[LONGEST_REMARK_BYTES];
    lattice__text_vformat(remark, sizeof(remark), format, arguments);
    bool is_full = strlen(*text) >= FULL_TEXT_BYTES;
    if (is_full && lattice__text_ends_with(*text, "; ..."))
        return;
    const char *longer = is_full ? lattice__arena_format(pass->arena, "%s; ...", *text)
                                 : lattice__arena_format(pass->arena, "%s%s%s%s", *text,
                                                         **text ? "; " : "", start, remark);
    if (longer)
        *text = longer;
}

void lattice__pass_say(struct lattice__pass *pass, struct lattice__subject *subject,
                       const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    append(pass, &subject->report.detail, "", format, arguments);
    va_end(arguments);
}

void lattice__pass_did(struct lattice__pass *pass, struct lattice__subject *subject,
                       const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    append(pass, &subject->report.actions, "", format, arguments);
    va_end(arguments);
}

bool lattice__pass_may(struct lattice__pass *pass, struct lattice__subject *subject,
                       const char *format, ...)
{
    if (!pass->settings->shown.is_dry_run)
        return true;
    va_list arguments;
    va_start(arguments, format);
    append(pass, &subject->report.detail, "would ", format, arguments);
    va_end(arguments);
    return false;
}

lattice_status lattice__pass_tolerate(struct lattice__pass *pass, struct lattice__subject *subject,
                                      lattice_status status, const lattice_error *cause,
                                      lattice_error *error)
{
    if (status == LATTICE_ERR_STATE)
        lattice__pass_say(pass, subject, "%s", cause->message);
    else if (status != LATTICE_OK)
        return lattice__error_copy(error, cause);
    return LATTICE_OK;
}

void lattice__pass_settle(struct lattice__pass *pass, struct lattice__subject *subject)
{
    subject->report.is_repairable = subject->is_ours_to_repair && !subject->report.job_count &&
                                    !pass->settings->shown.is_dry_run;
}
