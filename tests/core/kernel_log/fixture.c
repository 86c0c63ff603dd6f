#include "fixture.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/macros.h"
#include "base/text.h"

struct seen seen;

#define APPEND(text, ...) append(text, sizeof(text), __VA_ARGS__)
static PRINTF_LIKE(3, 4) void append(char *text, size_t capacity, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + strlen(text), capacity - strlen(text), format, arguments);
    va_end(arguments);
}

static void describe_event(struct seen_finding *copy, const lattice_health_event *event)
{
    APPEND(copy->event, "%s %s", event->check, event->code_count ? event->codes[0] : "-");
    for (size_t i = 0; i < event->entity_count; i++)
        APPEND(copy->event, " %s=%s", event->entities[i].key, event->entities[i].value);
    APPEND(copy->event, "%s%s", event->flags & LATTICE_HEALTH_FATAL ? " fatal" : "",
           event->flags & LATTICE_HEALTH_HEALTHY ? " healthy" : "");
}

static void on_finding(const lattice_kernel_finding *finding, void *userdata)
{
    (void)userdata;
    struct seen_finding *copy = &seen.findings[seen.count % MOST_SEEN];
    *copy = (struct seen_finding){ .line = finding->line,
                                   .count = finding->count,
                                   .action = finding->action,
                                   .is_fatal = finding->flags & LATTICE_HEALTH_FATAL };
    APPEND(copy->kind, "%s", lattice_kernel_kind_name(finding->kind));
    APPEND(copy->code, "%s", finding->code);
    APPEND(copy->pci, "%s", finding->pci);
    APPEND(copy->host, "%s", finding->host);
    APPEND(copy->text, "%s", finding->text);
    if (finding->event)
        describe_event(copy, finding->event);
    if (!lattice__text_is_utf8(copy->text, strlen(copy->text)) || strpbrk(copy->text, "\033\r\n\t"))
        ck_abort_msg("the text of line %zu is not safe to print", (size_t)finding->line);
    APPEND(seen.summary, "%s%s %s %s %s", seen.count++ ? "; " : "", copy->kind,
           *copy->code ? copy->code : "-", *copy->pci ? copy->pci : "-",
           lattice_health_action_name(finding->action));
}

lattice_kernel_log *new_scanner(lattice_kernel_log_options options)
{
    seen.summary[0] = '\0';
    seen.count = 0;
    options.size = sizeof(options);
    options.on_finding = on_finding;
    lattice_kernel_log *log = NULL;
    assert_ok(lattice_kernel_log_new(&options, &log, &last_error));
    return log;
}

const char *finish_scanner(lattice_kernel_log *log)
{
    lattice_kernel_log_finish(log);
    seen.line_count = lattice_kernel_log_get_line_count(log);
    seen.quoted_count = lattice_kernel_log_get_quoted_count(log, NULL);
    lattice_kernel_log_free(log);
    return seen.summary;
}

const char *scan_in_chunks(const char *text, size_t size, size_t chunk_size)
{
    lattice_kernel_log *log = new_scanner((lattice_kernel_log_options){ 0 });
    /* At the end of an allocation, so that a sanitizer sees a read past it. */
    char *room = malloc(chunk_size);
    for (size_t at = 0; room && at < size; at += chunk_size) {
        size_t part = LESSER(chunk_size, size - at);
        lattice_kernel_log_feed(log, memcpy(room + chunk_size - part, text + at, part), part);
    }
    free(room);
    return finish_scanner(log);
}

const char *scan(const char *text)
{
    char by_bytes[sizeof(seen.summary)];
    memcpy(by_bytes, scan_in_chunks(text, strlen(text), 1), sizeof(by_bytes));
    uint64_t line_count = seen.line_count;
    scan_in_chunks(text, strlen(text), strlen(text) + 1);
    if (strcmp(by_bytes, seen.summary) != 0 || line_count != seen.line_count)
        ck_abort_msg("single bytes give \"%s\", but the whole \"%s\"", by_bytes, seen.summary);
    return seen.summary;
}
