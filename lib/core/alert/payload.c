#include "core/alert/payload.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "core/alert/digest.h"
#include "core/message/json.h"

enum {
    SLACK_SECTION_BYTES = 3000,
    PAGERDUTY_SUMMARY_BYTES = 1024,
    DETAILS_BYTES = 64 << 10,
    /* Alertmanager takes an alert for resolved once it has missed so many repeats. */
    MISSED_REPEATS = 10,
    PASSING_ALERT_MS = 15 * 60 * 1000,
};

/* `before` is the JSON up to the value. */
static void put_text(struct lattice__buffer *body, const char *before, const char *text)
{
    lattice__buffer_append_text(body, before);
    lattice__json_write_text(text, body);
}

static const char *severity_of(const PB(Alert) *alert)
{
    return lattice__alert_severities[alert->severity - LATTICE_HEALTH_INFO];
}

/* NULL when memory runs out. */
static const char *details_of(struct lattice__arena *arena, const struct lattice__digest *digest,
                              size_t most_bytes,
                              void (*append)(struct lattice__buffer *text, const char *line))
{
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    if (!arena->failed)
        lattice__digest_write(digest, most_bytes, append, &text);
    arena->failed |= text.failed;
    return arena->failed ? NULL : lattice__arena_strdup(arena, text.data);
}

void lattice__webhook_payload(const struct lattice__payload *payload, struct lattice__buffer *body)
{
    const struct lattice__alert_batch *batch = payload->batch;
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    struct lattice__digest digest = lattice__digest_of(&arena, payload->cluster, batch);
    if ((body->failed |= arena.failed))
        return;
    put_text(body, "{\"version\":1,\"cluster\":", payload->cluster);
    put_text(body, ",\"summary\":", digest.title);
    lattice__buffer_format(body, ",\"lost\":%" PRIu64 ",\"alerts\":[", batch->lost);
    for (size_t i = 0; i < batch->count; i++) {
        const PB(Alert) *alert = batch->alerts[i];
        put_text(body, i ? ",{\"key\":" : "{\"key\":", alert->key);
        put_text(body, ",\"status\":",
                 alert->end_ms  ? "resolved"
                 : alert->lasts ? "firing"
                                : "notice");
        put_text(body, ",\"kind\":", alert->kind);
        put_text(body, ",\"severity\":", severity_of(alert));
        put_text(body, ",\"node\":", alert->node);
        put_text(body, ",\"text\":", alert->text);
        put_text(body, ",\"ending\":", alert->ending);
        lattice__buffer_format(body,
                               ",\"allocation\":%" PRIu64 ",\"start_time_ms\":%" PRIu64
                               ",\"end_time_ms\":%" PRIu64 "}",
                               alert->job, alert->start_ms, alert->end_ms);
    }
    lattice__buffer_append_text(body, "]}");
}

static void append_for_slack(struct lattice__buffer *text, const char *line)
{
    for (; *line; line++) {
        if (strchr("&<>", *line))
            lattice__buffer_append_text(text, *line == '&'   ? "&amp;"
                                              : *line == '<' ? "&lt;"
                                                             : "&gt;");
        else
            lattice__buffer_append(text, line, 1);
    }
}

/* What nodes and users wrote is only in plain_text, where Slack looks for no markup or mention. */
void lattice__slack_payload(const struct lattice__payload *payload, struct lattice__buffer *body)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    struct lattice__digest digest = lattice__digest_of(&arena, payload->cluster, payload->batch);
    const char *sections[] = { digest.title,
                               details_of(&arena, &digest, SLACK_SECTION_BYTES, append_for_slack) };
    if ((body->failed |= arena.failed))
        return;
    put_text(body, "{\"mrkdwn\":false,\"text\":", digest.title);
    for (size_t i = 0; i < ARRAY_LENGTH(sections); i++) {
        lattice__buffer_append_text(body, i ? "}}," : ",\"blocks\":[");
        put_text(
            body,
            "{\"type\":\"section\",\"text\":{\"type\":\"plain_text\",\"emoji\":false,\"text\":",
            sections[i]);
    }
    lattice__buffer_append_text(body, "}}]}");
}

static void put_trigger(const struct lattice__payload *payload, const PB(Alert) *gravest,
                        struct lattice__buffer *body)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    struct lattice__digest digest = lattice__digest_of(&arena, payload->cluster, payload->batch);
    const char *details = details_of(&arena, &digest, DETAILS_BYTES, lattice__buffer_append_text);
    if ((body->failed |= arena.failed))
        return;
    char summary[PAGERDUTY_SUMMARY_BYTES + 1];
    lattice__text_format(summary, sizeof(summary), "%s: %s", digest.title, gravest->text);
    put_text(body, ",\"client\":\"Lattice\",\"payload\":{\"summary\":", summary);
    put_text(body, ",\"source\":", *digest.nodes ? digest.nodes : payload->cluster);
    put_text(body, ",\"severity\":", severity_of(gravest));
    put_text(body, ",\"timestamp\":", lattice__timestamp(gravest->start_ms).text);
    put_text(body, ",\"group\":", payload->cluster);
    put_text(body, ",\"class\":", gravest->kind);
    put_text(body, ",\"custom_details\":{\"alerts\":", details);
    lattice__buffer_append_text(body, "}}");
}

void lattice__pagerduty_payload(const struct lattice__payload *payload,
                                struct lattice__buffer *body)
{
    const struct lattice__alert_batch *batch = payload->batch;
    const PB(Alert) *gravest = NULL;
    bool has_news = false;
    for (size_t i = 0; i < batch->count; i++) {
        const PB(Alert) *alert = batch->alerts[i];
        if (!alert->end_ms && (!gravest || alert->severity > gravest->severity))
            gravest = alert;
        has_news |= !alert->end_ms && alert->phase == PB_ENUM(ALERT_PHASE, SEALED);
    }
    /* Another trigger would open again an incident that somebody has closed. */
    if (gravest && !has_news)
        return;
    put_text(body, "{\"routing_key\":", payload->routing_key);
    put_text(body, ",\"event_action\":", gravest ? "trigger" : "resolve");
    lattice__buffer_format(body, ",\"dedup_key\":\"lattice/%s/%" PRIu64 "\"", payload->cluster,
                           batch->alerts[0]->batch);
    if (gravest)
        put_trigger(payload, gravest, body);
    lattice__buffer_append_text(body, "}");
}

static void put_for_alertmanager(const struct lattice__payload *payload, const PB(Alert) *alert,
                                 struct lattice__buffer *body)
{
    uint64_t life_ms = alert->lasts ? MISSED_REPEATS * payload->repeat_ms : PASSING_ALERT_MS;
    /* The leader that stamped it may have had a faster clock. */
    uint64_t now_ms = payload->batch->time_ms;
    uint64_t end_ms = alert->end_ms ? LESSER(alert->end_ms, now_ms) : now_ms + life_ms;
    lattice__buffer_format(body, "{\"labels\":{\"alertname\":\"lattice_%s\"", alert->kind);
    put_text(body, ",\"cluster\":", payload->cluster);
    put_text(body, ",\"severity\":", severity_of(alert));
    put_text(body, ",\"key\":", alert->key);
    if (*alert->node)
        put_text(body, ",\"node\":", alert->node);
    put_text(body, "},\"annotations\":{\"summary\":", alert->text);
    if (*alert->ending)
        put_text(body, ",\"ending\":", alert->ending);
    put_text(body, "},\"startsAt\":", lattice__timestamp(LESSER(alert->start_ms, now_ms)).text);
    put_text(body, ",\"endsAt\":", lattice__timestamp(end_ms).text);
    lattice__buffer_append_text(body, "}");
}

void lattice__alertmanager_payload(const struct lattice__payload *payload,
                                   struct lattice__buffer *body)
{
    const struct lattice__alert_batch *batch = payload->batch;
    for (size_t i = 0; i < batch->count; i++) {
        lattice__buffer_append_text(body, i ? "," : "[");
        put_for_alertmanager(payload, batch->alerts[i], body);
    }
    if (batch->lost) {
        char text[sizeof(LATTICE__LOSS_FORMAT) + 20];
        lattice__text_format(text, sizeof(text), LATTICE__LOSS_FORMAT, batch->lost);
        PB(Alert) loss = PB_INIT(ALERT);
        loss.key = loss.kind = "lost";
        loss.severity = LATTICE_HEALTH_WARNING;
        loss.text = text;
        loss.start_ms = batch->time_ms;
        lattice__buffer_append_text(body, ",");
        put_for_alertmanager(payload, &loss, body);
    }
    lattice__buffer_append_text(body, "]");
}

PB(Letter) lattice__letter_of_alerts(struct lattice__arena *arena,
                                     const struct lattice__payload *payload)
{
    struct lattice__digest digest = lattice__digest_of(arena, payload->cluster, payload->batch);
    PB(Letter) letter = PB_INIT(LETTER);
    letter.time_ms = payload->batch->time_ms;
    letter.id = lattice__arena_format(arena, "alerts.%" PRIu64 ".%" PRIu64,
                                      payload->batch->alerts[0]->batch, letter.time_ms);
    letter.subject = (char *)digest.title;
    letter.body = (char *)details_of(arena, &digest, DETAILS_BYTES, lattice__buffer_append_text);
    return letter;
}
