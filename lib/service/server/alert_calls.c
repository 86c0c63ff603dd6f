/* What callers ask of alerts: how the receivers fare, a test, and whether a job will get mail. */
#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "core/message/mail.h"
#include "service/server/alert_outlet.h"
#include "service/server/caller.h"

static PB(AlertReceiver) view_of(const struct lattice__outlet *outlet)
{
    const struct lattice__outlet_term *term = &outlet->term;
    struct lattice__book_counts counts = lattice__book_count(&outlet->book);
    uint64_t now_ms = lattice__monotonic_ms();
    PB(AlertReceiver) view = PB_INIT(ALERT_RECEIVER);
    view.name = (char *)outlet->name;
    view.type =
        (char *)lattice__receiver_types[outlet->receiver ? outlet->receiver->type : LATTICE__SMTP];
    view.status = (char *)(term->status ? term->status : "Untried");
    view.firing = counts.firing;
    view.waiting = counts.waiting + outlet->mail.bag.count;
    view.sent = term->sent;
    view.refused = term->refused;
    view.dropped = lattice__outlet_get_dropped(outlet);
    view.sent_time_ms = term->sent_time_ms;
    view.retry_time_ms = term->retry_ms > now_ms ? lattice__wall_ms() + term->retry_ms - now_ms : 0;
    view.problem = (char *)term->problem;
    view.problem_time_ms = term->problem_time_ms;
    return view;
}

lattice_status lattice__serve_list_alert_receivers(struct lattice__call *call, lattice_error *error)
{
    const struct lattice__alerts *alerts = server_of(call)->alerts;
    PB(ListAlertReceiversResponse) response = PB_INIT(LIST_ALERT_RECEIVERS_RESPONSE);
    response.n_receivers = alerts ? alerts->outlet_count : 0;
    response.receivers = lattice__arena_calloc(&call->arena, response.n_receivers, sizeof(void *));
    for (size_t i = 0; i < response.n_receivers && response.receivers; i++) {
        PB(AlertReceiver) view = view_of(&alerts->outlets[i]);
        response.receivers[i] = lattice__arena_memdup(&call->arena, &view, sizeof(view));
    }
    return lattice__reply_built(call, &response, error);
}

static lattice_status find_outlet(const struct lattice__alerts *alerts, const char *name,
                                  struct lattice__outlet **outlet, lattice_error *error)
{
    struct lattice__spelling spelling = { .word = name };
    for (size_t i = 0; alerts && i < alerts->outlet_count; i++) {
        *outlet = &alerts->outlets[i];
        if (strcmp((*outlet)->name, name) == 0)
            return LATTICE_OK;
        lattice__spelling_offer(&spelling, (*outlet)->name);
    }
    lattice__describe(error, LATTICE_ERR_NOT_FOUND,
                      alerts ? "`lattice alerts list` shows them."
                             : "Set alerts.file in the servers' configuration.",
                      "there is no receiver \"%.80s\"", name);
    if (spelling.nearest)
        lattice__error_set_hint(error, "Did you mean \"%s\"?", spelling.nearest);
    return LATTICE_ERR_NOT_FOUND;
}

struct trial {
    struct lattice__parcel parcel;
    struct lattice__call *call; /* NULL once its client has left. */
    PB(Alert) alert, *alerts[1];
    PB(Letter) letter;
};

static void free_trial(struct trial *trial)
{
    lattice__arena_clear(&trial->parcel.arena);
    lattice_free(trial);
}
DEFINE_OWNED(struct trial, free_trial)

static void forget_call(struct lattice__call *call)
{
    ((struct trial *)call->userdata)->call = NULL;
}

static void on_tried(struct lattice__work *work, const lattice_error *failure)
{
    OWNED(free_trial) struct trial *trial = CONTAINER_OF(work, struct trial, parcel.work);
    struct lattice__sending *sending = &trial->parcel.sending;
    if (!trial->call)
        return;
    trial->call->on_abandoned = NULL;
    if (failure) {
        lattice__call_end(trial->call, failure);
        return;
    }
    lattice__outlet_note(trial->parcel.outlet, sending);
    PB(TestAlertReceiverResponse) response = PB_INIT(TEST_ALERT_RECEIVER_RESPONSE);
    response.delivered = sending->delivery == LATTICE__DELIVERED;
    response.problem = sending->problem;
    lattice__call_reply(trial->call, &response);
}

static lattice_status write_alert(struct trial *trial, const char *severity, char *text,
                                  lattice_error *error)
{
    PB(Alert) *alert = trial->alerts[0] = &trial->alert;
    *alert = (PB(Alert))PB_INIT(ALERT);
    alert->severity = *severity ? lattice__alert_severity_named(severity) : LATTICE_HEALTH_INFO;
    if (!alert->severity)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Use info, warning or critical.",
                             "\"%.80s\" is no severity", severity);
    alert->start_ms = lattice__wall_ms();
    alert->batch = 10 * alert->start_ms; /* Clear of those of real alerts. */
    alert->key = lattice__arena_format(&trial->parcel.arena, "test/#%" PRIu64, alert->start_ms);
    alert->kind = "test";
    alert->text = text;
    alert->phase = PB_ENUM(ALERT_PHASE, SEALED);
    trial->parcel.batch = (struct lattice__alert_batch){ trial->alerts, 1 };
    return LATTICE_OK;
}

static lattice_status write_letter(struct trial *trial, const char *to, char *text,
                                   lattice_error *error)
{
    const struct lattice__mail_rules *rules = trial->parcel.outlet->mail.rules;
    struct lattice__arena *arena = &trial->parcel.arena;
    struct lattice__recipient address;
    TRY(lattice__mail_users_check(to, error));
    if (!lattice__recipient_next(rules, &to, &address) || !address.is_allowed || *to)
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Give one address, in a domain that job_mail allows.",
                             "the test cannot go there");
    PB(Letter) *letter = &trial->letter;
    *letter = (PB(Letter))PB_INIT(LETTER);
    letter->time_ms = lattice__wall_ms();
    letter->id = lattice__arena_format(arena, "test.%" PRIu64, letter->time_ms);
    letter->to = lattice__arena_strdup(arena, address.text);
    letter->subject = lattice__arena_format(arena, "[%s] Mail about jobs", rules->cluster);
    letter->body = text;
    trial->parcel.letter = letter;
    return LATTICE_OK;
}

lattice_status lattice__serve_test_alert_receiver(struct lattice__call *call, lattice_error *error)
{
    const PB(TestAlertReceiverRequest) *request = call->request;
    const char *user = claims_of(call)->subject;
    struct lattice__outlet *outlet;
    TRY(find_outlet(server_of(call)->alerts, request->name, &outlet, error));
    if (outlet->receiver && *request->to)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Leave it out.",
                             "only a test of " LATTICE__JOB_MAIL " takes an address");
    OWNED(free_trial) struct trial *trial = lattice__calloc(1, sizeof(*trial));
    if (!trial)
        return lattice__fail_nomem(error);
    trial->parcel.outlet = outlet;
    trial->call = call;
    char *text =
        lattice__arena_format(&trial->parcel.arena, "A test by %s. Nothing is wrong.", user);
    TRY(outlet->receiver ? write_alert(trial, request->severity, text, error)
                         : write_letter(trial, *request->to ? request->to : user, text, error));
    if (trial->parcel.arena.failed)
        return lattice__fail_nomem(error);
    call->userdata = trial;
    call->on_abandoned = forget_call;
    lattice__parcel_send(&trial->parcel, on_tried);
    trial = NULL;
    return LATTICE_OK;
}

void lattice__alerts_warn_of_mail(const struct lattice__server *server,
                                  struct lattice__admission *admission,
                                  const PB(AllocationSpec) *spec)
{
    if (!*spec->mail_type)
        return;
    if (!server->alerts || !server->alerts->receivers.sends_job_mail) {
        lattice__admission_warn(admission, "no mail will be sent: this cluster %s",
                                server->alerts && server->alerts->receivers.smtp.from
                                    ? "sends none about jobs"
                                    : "has no mail server");
        return;
    }
    const char *rest = *spec->mail_user ? spec->mail_user : admission->owner->user;
    struct lattice__recipient address;
    while (lattice__recipient_next(&server->alerts->receivers.job_mail, &rest, &address)) {
        if (!address.is_allowed)
            lattice__admission_warn(admission,
                                    "no mail will be sent to %.100s: this cluster does not allow "
                                    "that address; one at %.100s will do",
                                    address.text, server->alerts->receivers.job_mail.domain);
    }
}
